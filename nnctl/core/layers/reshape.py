import math
from typing import Literal

from pydantic import Field

from nnctl.core.arrays import Array, Shape, describe_shape
from nnctl.core.graph import Graph, reshaped
from nnctl.core.layers.base import Layer, Node
from nnctl.core.planning.plan import Backward, Plan
from nnctl.settings import Count


class _Rearrangement(Layer):
    reads_maps = False
    rearranges = True

    def forward(self, plan: Plan, x: Array, node: Node) -> tuple[Array, Backward]:
        return plan.reshape(x, node.output_shape), lambda dy: plan.reshape(dy, node.input_shape)

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return reshaped(graph, x, node.input_shape, node.output_shape)


class Reshape(_Rearrangement):
    """The same values, in height, width, channel order, as another shape."""

    type: Literal["reshape"] = "reshape"
    shape: list[Count] = Field(
        min_length=1, max_length=3, description="[height, width, channels] or [length, channels]."
    )

    specimen = (2, 3, 2), {"shape": [4, 1, 3]}

    def output_shape(self, shape: Shape) -> Shape:
        if math.prod(shape) != math.prod(self.shape):
            raise ValueError(
                f"{describe_shape(tuple(self.shape))} is {math.prod(self.shape)} values, "
                f"but its input of {describe_shape(shape)} has {math.prod(shape)}"
            )
        return tuple(self.shape)


class Flatten(_Rearrangement):
    """A row's values as one list. A dense layer does this by itself."""

    type: Literal["flatten"] = "flatten"
    specimen = (2, 3, 2), {}

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)
