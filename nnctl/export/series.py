"""The inputs of a model of series: each is (rows, steps), where a table's would be (rows)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from nnctl.encoders.series import SeriesEncoder
from nnctl.export.builder import Builder
from nnctl.export.tables import table_inputs
from nnctl.ops.arrays import Array


class SeriesBuilder(Builder):
    def __init__(self, values: Array, encoder: SeriesEncoder) -> None:
        super().__init__(values)
        self._encoder = encoder

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int]) -> str:
        """With a row for each step."""
        return self("Reshape", super().input(name, dtype, [self._encoder.shape[0], *shape]), [-1, *shape])

    def steps(self) -> str:
        """(rows · steps, channels), not yet scaled."""
        encoder = self._encoder
        precision = encoder.onnx_precision
        if encoder.encoding:
            x = table_inputs(self, encoder.encoding, precision)
        else:
            x = self.input("x", precision, [encoder.channel_count])
        if not encoder.padded:
            return x
        mask = self("Unsqueeze", self.input("mask", np.bool_, ()), [1])
        return self("Concat", x, self.cast(mask, precision), axis=1)
