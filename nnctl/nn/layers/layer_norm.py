from typing import Literal

import numpy as np

from nnctl.file_settings import PretrainedWeights
from nnctl.nn.context import Backward, Context, Gradients, Params, sum_per_channel
from nnctl.nn.layers.base import Node, ParametricLayer
from nnctl.nn.onnx_graph import Graph, channels_first, channels_last
from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array
from nnctl.settings import Positive


class LayerNorm(ParametricLayer):
    """scale · (x − mean) / √(variance + eps) + bias, over the units of a row, or the channels of a step or a pixel."""

    type: Literal["layer_norm"] = "layer_norm"
    eps: Positive = 1e-5
    init: PretrainedWeights | None = None

    reads_feature_maps = True
    test_case = (3, 4), {}

    def own_parameters(self, node: Node) -> list[Parameter]:
        return [Parameter("scale", node.output_shape[-1:], 1.0), Parameter("bias", node.output_shape[-1:])]

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        centred = x - x.mean(axis=-1, keepdims=True)
        inverse_std = 1 / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + self.eps)
        x_hat = centred * inverse_std

        def backward(dy: Array) -> tuple[Array, Gradients]:
            d_hat = dy * params.scale
            mean_d_hat = d_hat.mean(axis=-1, keepdims=True)
            mean_d_hat_x_hat = (d_hat * x_hat).mean(axis=-1, keepdims=True)
            dx = inverse_std * (d_hat - mean_d_hat - x_hat * mean_d_hat_x_hat)
            return dx, {"scale": sum_per_channel(dy * x_hat), "bias": sum_per_channel(dy)}

        return params.scale * x_hat + params.bias, backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        x = channels_last(graph, x, node.input_shape)
        y = graph("LayerNormalization", x, *node.parameters[:2], epsilon=self.eps)
        return channels_first(graph, y, node.output_shape)
