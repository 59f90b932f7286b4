"""What every encoder does: fit itself to the training rows, say how further ones are read, and export."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.outliers import InputRange
from nnctl.data.rows import Rows
from nnctl.data.scaling import IDENTITY, Scaling, Statistics, fit_scaling
from nnctl.data.settings import ImageSettings, Normalize
from nnctl.data.tables.encoding import Encoding
from nnctl.errors import InputError
from nnctl.nn.activations import UNBOUNDED, Bounds
from nnctl.nn.onnx_graph import Graph
from nnctl.ops.arrays import Array, Shape, same_values

SAFE_OFFSET = 1000  # in deviations; float32 keeps too little of a column that lies further from zero


@dataclass(frozen=True, kw_only=True)
class InputEncoder(ABC):
    shape: Shape  # of a row as the network takes it
    stored_shape: Shape = ()  # of a row as the training file had it
    scaling: Scaling = IDENTITY
    encoding: Encoding | None = None  # of a table's columns, before they are scaled
    input_range: InputRange | None = None  # of the training rows, where far values are not clipped

    @classmethod
    @abstractmethod
    def takes(cls, shape: Shape, encoding: Encoding | None) -> bool: ...

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def spatial_shape(self) -> Shape:
        """Of the values at the end of a row that may be an image. Only in a table are those not all."""
        return self.shape

    def check_inputs(self, x: LazyArray) -> None:
        if not same_values(x.shape[1:], self.shape):
            raise InputError(f"{x} has rows of shape {x.shape[1:]}, but the model takes {self.shape}")

    def statistics(self, rows: Rows) -> Statistics:
        return Statistics(lambda: (x for x, _ in rows.blocks()), self.shape, rows.x.dtype)

    def fit_scaling(self, inputs: Statistics, normalize: Normalize, reconstructed_in: Bounds | None) -> Scaling:
        """`reconstructed_in` is the range of the output that must reproduce the inputs, if one must."""
        scaling = self._restricted(fit_scaling(inputs, normalize, reconstructed_in or UNBOUNDED))
        if reconstructed_in:  # then a change in a constant input is an anomaly
            return scaling
        return scaling.ignoring(self._constant(inputs, normalize))

    def _restricted(self, scaling: Scaling) -> Scaling:
        """To the inputs that need scaling."""
        return scaling

    @abstractmethod
    def _constant(self, inputs: Statistics, normalize: Normalize) -> Array:
        """Marks the columns or channels that the network is to ignore."""

    def fit(self, inputs: Statistics, scaling: Scaling) -> Self:
        """`scaling` is from `fit_scaling`, or from a source run."""
        if inputs.dtype == np.float64 and max(map(abs, inputs.range_after(scaling))) > float(np.finfo(np.float32).max):
            raise InputError("the inputs are too large to compute with; set `normalize: auto`", ("data", "normalize"))
        return replace(self, scaling=scaling)

    def image_settings(self, reader_version: int) -> ImageSettings | None:
        """How to read image files, for a run whose config does not say."""
        return None

    @property
    def onnx_precision(self) -> type:
        return (
            np.float64
            if np.abs(np.multiply(self.scaling.offset, self.scaling.factor)).max() > SAFE_OFFSET
            else np.float32
        )

    def export(self, graph: Graph, x: str, *, channels_first: bool) -> str:
        """From encoded rows to scaled (rows, values), channels last."""
        if channels_first:
            channels = self.shape[-1]
            x = graph("Transpose", graph("Reshape", x, [-1, channels, self.size // channels]), perm=[0, 2, 1])
        x = graph("Reshape", x, [-1, self.size])
        for operator, numbers in (("Sub", self.scaling.offset), ("Mul", self.scaling.factor)):
            x = graph(operator, x, np.resize(numbers, self.size if len(numbers) > 1 else 1).astype(self.onnx_precision))
        return x

    def stored(self) -> dict[str, Any]:
        """Its fields of `Preprocessing`."""
        return {
            "input_shape": self.shape,
            "stored_shape": self.stored_shape,
            "inputs": self.scaling,
            "encoding": self.encoding,
            "input_range": self.input_range,
        }
