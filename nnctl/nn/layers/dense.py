import math
from typing import Literal, Self

import numpy as np
from pydantic import Field

from nnctl.nn.context import Backward, Context, Gradients, Params, sum_per_channel
from nnctl.nn.layers.base import Node, WeightedLayer
from nnctl.nn.onnx_graph import Graph, channels_first, channels_last, reshaped
from nnctl.nn.parameters import Parameter
from nnctl.nn.randomness import dropout_mask
from nnctl.ops.arrays import Array, Shape, flat_rows
from nnctl.settings import Count, Fraction, Switch


def linear(params: Params, x: Array, prefix: str = "") -> tuple[Array, Backward]:
    """x W + b along the last axis, with the parameters `weight` and `bias` that have this prefix."""
    weight, bias = getattr(params, f"{prefix}weight"), getattr(params, f"{prefix}bias")

    def backward(dy: Array) -> tuple[Array, Gradients]:
        positions = tuple(range(x.ndim - 1))
        dx = dy @ weight.T
        d_weight = np.tensordot(x, dy, axes=(positions, positions))
        return dx, {f"{prefix}weight": d_weight, f"{prefix}bias": sum_per_channel(dy)}

    return x @ weight + bias, backward


class Dense(WeightedLayer):
    """y = x W + b, on the input flattened in height, width, channel order."""

    type: Literal["dense"] = "dense"
    units: Count | None = Field(default=None, description="For the last layer, taken from the data when left out.")
    dropconnect: Fraction = Field(default=0.0, description="The share of weights dropped at each training step.")
    flatten: Switch = Field(default=True, description="If false, it acts on each step or pixel, along the last axis.")

    test_case = (3, 2, 2), {"units": 3}

    @property
    def reads_feature_maps(self) -> bool:  # type: ignore[override]
        return not self.flatten

    @property
    def reads_sequences(self) -> bool | None:  # type: ignore[override]
        return None if self.flatten else True

    @property
    def is_random(self) -> bool:
        return self.dropconnect > 0

    def sized(self, outputs: Shape) -> Self:
        return self.replace(units=self.units or (math.prod(outputs) if self.flatten else outputs[-1]))

    def output_shape(self, shape: Shape) -> Shape:
        if self.units is None:
            raise ValueError("it needs `units`; only the last layer takes them from the data")
        return (self.units,) if self.flatten else (*shape[:-1], self.units)

    def own_parameters(self, node: Node) -> list[Parameter]:
        inputs = math.prod(node.input_shape) if self.flatten else node.input_shape[-1]
        return self.weight_and_bias(inputs, node.output_shape[-1])

    def flops(self, node: Node) -> int:
        return 2 * node.parameters[0].size * math.prod(node.output_shape[:-1])

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        def dropped(weight: Array) -> Array:
            if not (context.training and self.dropconnect):
                return weight
            kept: Array = weight * dropout_mask(context.random.shared(weight.shape), self.dropconnect)
            return kept / (1 - self.dropconnect)

        kept = Params(weight=dropped(params.weight), bias=params.bias)
        y, linear_backward = linear(kept, flat_rows(x) if self.flatten else x)

        def backward(dy: Array) -> tuple[Array, Gradients]:
            dx, gradients = linear_backward(dy)
            return dx.reshape(x.shape), gradients | {"weight": dropped(gradients["weight"])}

        return y, backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        weight, bias = node.parameters[:2]
        if self.flatten:
            return graph("Gemm", reshaped(graph, x, node.input_shape, weight.shape[:1]), weight, bias)
        y = graph("Add", graph("MatMul", channels_last(graph, x, node.input_shape), weight), bias)
        return channels_first(graph, y, node.output_shape)
