import math
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from nnctl.nn.context import Backward, Context, Gradients, Params
from nnctl.nn.geometry import Extent, Padding, onnx_attributes, output_size, window_axes, window_size, windows_over
from nnctl.nn.layers.base import Layer, Node
from nnctl.nn.onnx_graph import Graph
from nnctl.ops.arrays import Array, Shape
from nnctl.ops.windows import Windows, fold, unfold


class _Pool(Layer):
    size: Extent = 2
    stride: Extent | None = Field(default=None, description="The size, unless given.")
    padding: Padding = "valid"

    onnx_operator: ClassVar[str]
    reads_feature_maps = True
    test_case = (7, 6, 2), {"size": [3, 2], "stride": 2, "padding": "same"}

    def _windows(self, shape: Shape) -> Windows:
        return windows_over(shape, self.size, self.stride or self.size, self.padding)

    def output_shape(self, shape: Shape) -> Shape:
        if any(window.before >= window.size for window in self._windows(shape)):
            raise ValueError(f"its padding of {self.padding} must be less than its size of {self.size}")
        return *output_size(self._windows(shape)), shape[-1]

    def patch_values(self, node: Node) -> int:
        return math.prod(node.output_shape) * math.prod(window_size(self._windows(node.input_shape)))

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return graph(self.onnx_operator, x, **onnx_attributes(self._windows(node.input_shape)))


class MaxPool(_Pool):
    """The largest value of each window of an image or a sequence. On a tie, the first takes the gradient."""

    type: Literal["max_pool"] = "max_pool"
    onnx_operator = "MaxPool"

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        windows = self._windows(x.shape[1:])
        axes = window_axes(windows)
        patches = unfold(x, windows, fill=-math.inf)
        y = patches.max(axis=axes, keepdims=True)

        count = math.prod(window_size(windows))
        places = np.arange(count, dtype=np.min_scalar_type(count)).reshape(*window_size(windows), 1)
        argmax = np.where(patches == y, places, count).min(axis=axes, keepdims=True)

        def backward(dy: Array) -> tuple[Array, Gradients]:
            return fold(np.expand_dims(dy, axes) * (argmax == places), windows), {}

        return np.squeeze(y, axes), backward


class AvgPool(_Pool):
    """The mean of each window of an image or a sequence. Padding does not count."""

    type: Literal["avg_pool"] = "avg_pool"
    onnx_operator = "AveragePool"

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        windows = self._windows(x.shape[1:])
        axes = window_axes(windows)
        patches = unfold(x, windows)
        share = 1 / unfold(np.ones((1, *x.shape[1:-1], 1), x.dtype), windows).sum(axis=axes)

        def backward(dy: Array) -> tuple[Array, Gradients]:
            return fold(np.broadcast_to(np.expand_dims(dy * share, axes), patches.shape), windows), {}

        return patches.sum(axis=axes) * share, backward
