import math
from typing import Literal

import numpy as np
from pydantic import Field

from nnctl.nn.context import Backward, Context, Gradients, InputBackward, Params, filled
from nnctl.nn.geometry import Extent, Padding, onnx_attributes, output_size, window_axes, window_size, windows_over
from nnctl.nn.layers.base import Node
from nnctl.nn.layers.sliding import SlidingLayer
from nnctl.nn.masks import export_filled
from nnctl.nn.onnx_graph import FLOAT, Graph
from nnctl.ops.arrays import Array, Shape
from nnctl.ops.windows import Windows, fold, unfold


class _Pool(SlidingLayer):
    size: Extent = 2
    stride: Extent | None = Field(default=None, description="The size, unless given.")
    padding: Padding = "valid"

    test_case = (7, 6, 2), {"size": [3, 2], "stride": 2, "padding": "same"}

    def windows(self, shape: Shape, *, masked: bool = False) -> Windows:
        return windows_over(shape, self.size, self.stride or self.size, self.padding, masked=masked)

    def output_shape(self, shape: Shape) -> Shape:
        if any(window.before >= window.size for window in self.windows(shape)):
            raise ValueError(f"its padding of {self.padding} must be less than its size of {self.size}")
        return *output_size(self.windows(shape)), shape[-1]

    def patch_values(self, node: Node) -> int:
        return math.prod(node.output_shape) * math.prod(window_size(self.windows(node.input_shape)))

    def _pooled(self, graph: Graph, operator: str, x: str, node: Node) -> str:
        return graph(operator, x, **onnx_attributes(self.windows(node.input_shape, masked=bool(graph.mask))))


def first_maximum(x: Array, axes: Shape) -> tuple[Array, InputBackward]:
    """Over the axes that come just before the channels. On a tie, the first takes the gradient."""
    y = x.max(axis=axes, keepdims=True)
    sizes = x.shape[axes[0] : -1]
    count = math.prod(sizes)
    places = np.arange(count, dtype=np.min_scalar_type(count)).reshape(*sizes, 1)
    argmax = np.where(x == y, places, count).min(axis=axes, keepdims=True)
    return np.squeeze(y, axes), lambda dy: np.expand_dims(dy, axes) * (argmax == places)


class MaxPool(_Pool):
    """The largest value of each window of an image or a sequence. On a tie, the first takes the gradient."""

    type: Literal["max_pool"] = "max_pool"

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        windows = self.windows(x.shape[1:], masked=context.mask is not None)
        patches = unfold(filled(x, context.mask, -math.inf), windows, fill=-math.inf)
        y, y_backward = first_maximum(patches, window_axes(windows))
        return y, lambda dy: (fold(y_backward(dy), windows), {})

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return self._pooled(graph, "MaxPool", export_filled(graph, x, graph.mask, -math.inf), node)


class AvgPool(_Pool):
    """The mean of each window of an image or a sequence. Padding does not count."""

    type: Literal["avg_pool"] = "avg_pool"

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        windows = self.windows(x.shape[1:], masked=context.mask is not None)
        axes = window_axes(windows)
        patches = unfold(x, windows)
        counted = np.ones((1, *x.shape[1:-1]), bool) if context.mask is None else context.mask
        share = 1 / np.maximum(unfold(counted[..., None].astype(x.dtype), windows).sum(axis=axes), 1)

        def backward(dy: Array) -> tuple[Array, Gradients]:
            return fold(np.broadcast_to(np.expand_dims(dy * share, axes), patches.shape), windows), {}

        return patches.sum(axis=axes) * share, backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        y = self._pooled(graph, "AveragePool", x, node)
        if not graph.mask:
            return y
        return graph("Div", y, self._pooled(graph, "AveragePool", graph("Cast", graph.mask, to=FLOAT), node))
