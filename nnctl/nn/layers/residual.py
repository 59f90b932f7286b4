from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field

from nnctl.nn.context import Backward, Context, Params
from nnctl.nn.layers.base import AnyLayer, Layer, Node, ParametricLayer, export_through
from nnctl.nn.onnx_graph import Graph
from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array, Shape, describe_shape


def shape_after(layers: Sequence[Layer], shape: Shape) -> Shape:
    for layer in layers:
        shape = layer.output_shape(shape)
    return shape


class Residual(ParametricLayer):
    """shortcut(x) + layers(x), and then the activation."""

    type: Literal["residual"] = "residual"
    layers: list[AnyLayer] = Field(min_length=1)
    shortcut: Annotated[list[AnyLayer], Field(min_length=1)] | None = Field(
        default=None, description="Layers that bring x to the shape that the others give. Default: x itself."
    )

    test_case = (
        (3, 3, 2),
        {"layers": [{"type": "conv2d", "filters": 2, "kernel": 3, "padding": 1, "activation": "tanh"}]},
    )

    @property
    def branches(self) -> dict[str, list[Layer]]:
        return {"layers": self.layers, "shortcut": self.shortcut or []}

    def sized(self, outputs: Shape) -> Self:
        branches = {key: branch for key, branch in self.branches.items() if branch}
        return self.replace(**{key: [*branch[:-1], branch[-1].sized(outputs)] for key, branch in branches.items()})

    def output_shape(self, shape: Shape) -> Shape:
        result, skipped = (shape_after(branch, shape) for branch in self.branches.values())
        if result == skipped:
            return result
        problem = f"its layers turn {describe_shape(shape)} into {describe_shape(result)}, which cannot be added to"
        if self.shortcut:
            raise ValueError(f"{problem} the shortcut's {describe_shape(skipped)}; give both the same stride and width")
        raise ValueError(
            f"{problem} it; keep the size with `padding: same` and end with as many units or filters as came in, "
            "or add a `shortcut` of layers that give the same shape"
        )

    def own_parameters(self, node: Node) -> list[Parameter]:
        return []

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        branch, branch_backward = context.run_branch("layers", x)
        skipped, shortcut_backward = context.run_branch("shortcut", x)
        return skipped + branch, lambda dy: (shortcut_backward(dy) + branch_backward(dy), {})

    def export(self, graph: Graph, x: str, node: Node) -> str:
        mask = graph.mask
        skipped = export_through(graph, x, node.branches["shortcut"])
        graph.mask = mask
        return graph("Add", skipped, export_through(graph, x, node.branches["layers"]))
