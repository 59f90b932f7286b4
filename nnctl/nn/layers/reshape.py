import math
from typing import Literal

from pydantic import Field

from nnctl.nn.context import Backward, Context, Mask, Params
from nnctl.nn.layers.base import Layer, Node
from nnctl.nn.onnx_graph import Graph, reshaped
from nnctl.ops.arrays import Array, Shape, describe_shape
from nnctl.settings import Count


class _Rearrangement(Layer):
    reads_feature_maps = False
    rearranges = True

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        return x.reshape(len(x), *self.output_shape(x.shape[1:])), lambda dy: (dy.reshape(x.shape), {})

    def output_mask(self, x: Array, mask: Mask) -> Mask:
        return None

    def export_mask(self, graph: Graph, x: str, node: Node, mask: str | None) -> str | None:
        return None

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return reshaped(graph, x, node.input_shape, node.output_shape)


class Reshape(_Rearrangement):
    """The same values, in height, width, channel order, as another shape."""

    type: Literal["reshape"] = "reshape"
    shape: list[Count] = Field(
        min_length=1, max_length=3, description="[height, width, channels] or [length, channels]."
    )

    test_case = (2, 3, 2), {"shape": [4, 1, 3]}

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
    test_case = (2, 3, 2), {}

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)
