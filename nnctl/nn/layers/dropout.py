from typing import Literal

from nnctl.nn.context import Backward, Context, Params
from nnctl.nn.layers.base import Layer, Node
from nnctl.nn.onnx_graph import Graph
from nnctl.nn.randomness import dropout_mask
from nnctl.ops.arrays import Array
from nnctl.settings import Fraction


class Dropout(Layer):
    """In training, zeroes the share `rate` of its inputs and scales the rest by 1 / (1 − rate)."""

    type: Literal["dropout"] = "dropout"
    rate: Fraction = 0.5

    @property
    def is_random(self) -> bool:
        return self.rate > 0

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        if not (context.training and self.rate):
            return x, lambda dy: (dy, {})
        stays = dropout_mask(context.random.per_row(x.shape), self.rate)
        return x * stays / (1 - self.rate), lambda dy: (dy * stays / (1 - self.rate), {})

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return x
