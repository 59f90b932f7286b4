from typing import Literal

from pydantic import Field

from nnctl.core.arrays import Array, Shape, describe_shape
from nnctl.core.graph import Graph
from nnctl.core.layers.base import AnyLayer, Layer, Learning, Node
from nnctl.core.layers.sequence import export_through, forward_through
from nnctl.core.parameters import Tensor
from nnctl.core.planning.plan import Backward, Plan


class Residual(Learning):
    """x + layers(x), and then the activation."""

    type: Literal["residual"] = "residual"
    layers: list[AnyLayer] = Field(min_length=1)

    specimen = (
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

    def own_tensors(self, node: Node) -> list[Tensor]:
        return []

    def forward(self, plan: Plan, x: Array, node: Node) -> tuple[Array, Backward]:
        branch, branch_backward = forward_through(plan, x, node.children)

        def backward(dy: Array) -> Array:
            if not node.propagates:
                return branch_backward(dy)
            return plan.add(dy, branch_backward(plan.copy(dy)), out=dy)

        return plan.add(branch, x, out=plan.features(len(x)) if x.ndim == 2 else None), backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return graph("Add", x, export_through(graph, x, node.children))
