import math
from typing import Literal

import numpy as np

from nnctl.nn.context import Backward, Context, Gradients, Params
from nnctl.nn.geometry import spatial_axes
from nnctl.nn.layers.base import Layer, Node
from nnctl.nn.onnx_graph import Graph
from nnctl.ops.arrays import Array, Shape


class GlobalAvgPool(Layer):
    """The mean of each channel over a whole image or sequence."""

    type: Literal["global_avg_pool"] = "global_avg_pool"
    reads_feature_maps = True
    test_case = (3, 4, 2), {}

    def output_shape(self, shape: Shape) -> Shape:
        spatial_axes(shape)
        return shape[-1:]

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        axes = tuple(range(1, x.ndim - 1))

        def backward(dy: Array) -> tuple[Array, Gradients]:
            return np.broadcast_to(np.expand_dims(dy / math.prod(x.shape[1:-1]), axes), x.shape), {}

        return x.mean(axis=axes), backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return graph("Flatten", graph("GlobalAveragePool", x))
