import math
from typing import Literal

import numpy as np

from nnctl.nn.context import Backward, Context, Gradients, Params, filled
from nnctl.nn.geometry import spatial_axes
from nnctl.nn.layers.base import Layer, Node
from nnctl.nn.layers.pooling import first_maximum
from nnctl.nn.masks import export_filled
from nnctl.nn.onnx_graph import FLOAT, Graph
from nnctl.ops.arrays import Array, Shape


class _GlobalPool(Layer):
    reads_feature_maps = True
    test_case = (3, 4, 2), {}

    def output_shape(self, shape: Shape) -> Shape:
        spatial_axes(shape)
        return shape[-1:]


class GlobalAvgPool(_GlobalPool):
    """The mean of each channel over a whole image or sequence."""

    type: Literal["global_avg_pool"] = "global_avg_pool"

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        axes = tuple(range(1, x.ndim - 1))
        count: Array | int = math.prod(x.shape[1:-1])
        if context.mask is not None:
            count = np.maximum(context.mask.astype(x.dtype).sum(axis=1, keepdims=True), 1)

        def backward(dy: Array) -> tuple[Array, Gradients]:
            return np.broadcast_to(np.expand_dims(dy / count, axes), x.shape), {}

        return x.sum(axis=axes) / count, backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        if not graph.mask:
            return graph("Flatten", graph("GlobalAveragePool", x))
        count = graph("Max", graph("ReduceSum", graph("Cast", graph.mask, to=FLOAT), [2]), 1.0)
        return graph("Flatten", graph("Div", graph("ReduceSum", x, [2]), count))


class GlobalMaxPool(_GlobalPool):
    """The largest value of each channel over a whole image or sequence. On a tie, the first takes the gradient."""

    type: Literal["global_max_pool"] = "global_max_pool"

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        axes = tuple(range(1, x.ndim - 1))
        y, y_backward = first_maximum(filled(x, context.mask, -math.inf), axes)
        if context.mask is not None:  # a sequence without steps gives 0
            y = np.where(context.mask.max(axis=1, keepdims=True), y, 0)
        return y, lambda dy: (y_backward(dy), {})

    def export(self, graph: Graph, x: str, node: Node) -> str:
        y = graph("GlobalMaxPool", export_filled(graph, x, graph.mask, -math.inf))
        if graph.mask:
            has_steps = graph("Greater", graph("GlobalMaxPool", graph("Cast", graph.mask, to=FLOAT)), 0.0)
            y = graph("Where", has_steps, y, 0.0)
        return graph("Flatten", y)
