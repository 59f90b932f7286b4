from typing import Literal

from pydantic import Field

from nnctl.nn.context import Backward, Context, Params
from nnctl.nn.layers.base import AnyLayer, Layer, Node, ParametricLayer, export_through
from nnctl.nn.onnx_graph import Graph
from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array, Shape, describe_shape


class Residual(ParametricLayer):
    """x + layers(x), and then the activation."""

    type: Literal["residual"] = "residual"
    layers: list[AnyLayer] = Field(min_length=1)

    test_case = (
        (3, 3, 2),
        {"layers": [{"type": "conv2d", "filters": 2, "kernel": 3, "padding": 1, "activation": "tanh"}]},
    )

    @property
    def inner(self) -> list[Layer]:
        return self.layers

    def output_shape(self, shape: Shape) -> Shape:
        result = shape
        for layer in self.layers:
            result = layer.output_shape(result)
        if result != shape:
            raise ValueError(
                f"its layers turn {describe_shape(shape)} into {describe_shape(result)}, which cannot be added to it; "
                "keep the size with `padding: same`, and end with as many units or filters as came in"
            )
        return shape

    def own_parameters(self, node: Node) -> list[Parameter]:
        return []

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        branch, branch_backward = context.run_inner(x)
        return x + branch, lambda dy: (dy + branch_backward(dy), {})

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return graph("Add", x, export_through(graph, x, node.children))
