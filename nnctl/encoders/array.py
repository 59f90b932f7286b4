"""Rows of plain numbers, in any shape."""

from dataclasses import replace
from typing import Self

import numpy as np

from nnctl.data.outliers import InputRange
from nnctl.data.scaling import Scaling, Statistics
from nnctl.data.settings import Normalize
from nnctl.data.tables.encoding import Encoding
from nnctl.encoders.base import InputEncoder
from nnctl.ops.arrays import Array, Shape


class ArrayEncoder(InputEncoder):
    @classmethod
    def takes(cls, shape: Shape, encoding: Encoding | None) -> bool:
        return encoding is None

    def _constant(self, inputs: Statistics, normalize: Normalize) -> Array:
        is_fitted = normalize in ("auto", "standard", "minmax")  # a scale that the user states is kept whole
        return inputs.is_constant() if is_fitted else np.zeros(1, bool)

    def fit(self, inputs: Statistics, scaling: Scaling) -> Self:
        return replace(super().fit(inputs, scaling), input_range=InputRange.fit(inputs))
