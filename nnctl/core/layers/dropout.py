from typing import Literal

from nnctl.core.arrays import Array, is_rows_first
from nnctl.core.graph import Graph
from nnctl.core.layers.base import Layer, Node
from nnctl.core.planning.plan import Backward, Plan
from nnctl.core.planning.randomness import drop_mask
from nnctl.settings import Fraction


class Dropout(Layer):
    """In training, zeroes the share `rate` of its inputs and scales the rest by 1 / (1 − rate)."""

    type: Literal["dropout"] = "dropout"
    rate: Fraction = 0.5

    @property
    def is_random(self) -> bool:
        return self.rate > 0

    def forward(self, plan: Plan, x: Array, node: Node) -> tuple[Array, Backward]:
        if not (plan.training and self.rate):
            return x, lambda dy: dy
        mask = drop_mask(plan, node.name, x, self.rate)
        y = plan.features(len(x), rows_first=is_rows_first(x)) if x.ndim == 2 else None
        return plan.multiply(x, mask, out=y), lambda dy: plan.multiply(dy, mask, out=dy)

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return x
