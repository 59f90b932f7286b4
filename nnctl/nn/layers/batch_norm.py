from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from nnctl.file_settings import PretrainedWeights
from nnctl.nn.context import Backward, Context, Gradients, Params, sum_per_channel
from nnctl.nn.layers.base import Node, ParametricLayer
from nnctl.nn.onnx_graph import Graph
from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array
from nnctl.settings import Positive


class BatchNorm(ParametricLayer):
    """scale · (x − mean) / √(variance + eps) + bias, for each unit or channel.

    Training takes the mean and variance of the whole batch; afterwards, or when frozen, their running averages.
    """

    type: Literal["batch_norm"] = "batch_norm"
    momentum: Annotated[float, Field(gt=0, le=1, description="Each batch's share in the running averages.")] = 0.1
    eps: Positive = 1e-5
    init: PretrainedWeights | None = None

    reads_feature_maps = True
    test_case = (3, 2, 2), {}

    def own_parameters(self, node: Node) -> list[Parameter]:
        shape = node.output_shape[-1:]
        running = [
            Parameter("running_mean", shape, 0.0, "statistic"),
            Parameter("running_variance", shape, 1.0, "statistic"),
        ]
        return [Parameter("scale", shape, 1.0), Parameter("bias", shape), *running]

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        if context.training and not context.frozen:
            return self._with_batch_statistics(params, x, context)
        gain = params.scale / np.sqrt(params.running_variance + self.eps)
        return (x - params.running_mean) * gain + params.bias, lambda dy: (dy * gain, {})

    def _with_batch_statistics(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        count = context.values_per_channel(x)
        mean = context.mean_per_channel(x)
        variance = context.mean_per_channel((x - mean) ** 2)
        unbiased_variance = variance * (count / (count - (count > 1)))
        params.running_mean += self.momentum * (mean - params.running_mean)
        params.running_variance += self.momentum * (unbiased_variance - params.running_variance)
        inverse_std = 1 / np.sqrt(variance + self.eps)

        def x_hat() -> Array:  # computed for each use, which is quicker than storing it
            centred: Array = x - mean
            return centred * inverse_std

        def backward(dy: Array) -> tuple[Array, Gradients]:
            d_scale = sum_per_channel(dy * x_hat())
            d_bias = sum_per_channel(dy)
            mean_dy = context.allreduce(d_bias) / count
            mean_dy_x_hat = context.allreduce(d_scale) / count
            dx = params.scale * inverse_std * (dy - mean_dy - x_hat() * mean_dy_x_hat)
            return dx, {"scale": d_scale, "bias": d_bias}

        return params.scale * x_hat() + params.bias, backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return graph("BatchNormalization", x, *node.parameters[:4], epsilon=self.eps)
