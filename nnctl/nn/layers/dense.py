import math
from typing import Literal, Self

from pydantic import Field

from nnctl.nn.context import Backward, Context, Gradients, Params
from nnctl.nn.layers.base import Node, WeightedLayer
from nnctl.nn.onnx_graph import Graph, reshaped
from nnctl.nn.parameters import Parameter
from nnctl.nn.randomness import dropout_mask
from nnctl.ops.arrays import Array, Shape, flat_rows
from nnctl.settings import Count, Fraction


class Dense(WeightedLayer):
    """y = x W + b, on the input flattened in height, width, channel order."""

    type: Literal["dense"] = "dense"
    units: Count | None = Field(default=None, description="For the last layer, taken from the data when left out.")
    dropconnect: Fraction = Field(default=0.0, description="The share of weights dropped at each training step.")

    reads_feature_maps = False
    test_case = (3, 2, 2), {"units": 3}

    @property
    def is_random(self) -> bool:
        return self.dropconnect > 0

    def sized(self, outputs: Shape) -> Self:
        return self.replace(units=self.units or math.prod(outputs))

    def output_shape(self, shape: Shape) -> Shape:
        if self.units is None:
            raise ValueError("it needs `units`; only the last layer takes them from the data")
        return (self.units,)

    def own_parameters(self, node: Node) -> list[Parameter]:
        return self.weight_and_bias(math.prod(node.input_shape), *node.output_shape)

    def flops(self, node: Node) -> int:
        return 2 * node.parameters[0].size

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        def dropped(weight: Array) -> Array:
            if not (context.training and self.dropconnect):
                return weight
            kept: Array = weight * dropout_mask(context.random.shared(weight.shape), self.dropconnect)
            return kept / (1 - self.dropconnect)

        inputs = flat_rows(x)
        weight = dropped(params.weight)

        def backward(dy: Array) -> tuple[Array, Gradients]:
            dx = dy @ weight.T
            return dx.reshape(x.shape), {"weight": dropped(inputs.T @ dy), "bias": dy.sum(axis=0)}

        return inputs @ weight + params.bias, backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        weight, bias = node.parameters[:2]
        return graph("Gemm", reshaped(graph, x, node.input_shape, weight.shape[:1]), weight, bias)
