import math
from typing import Literal

from nnctl.core.arrays import Array
from nnctl.core.graph import Graph
from nnctl.core.layers.base import Layer, Node
from nnctl.core.planning.plan import Backward, Plan
from nnctl.core.planning.randomness import SPAN, random_bits
from nnctl.settings import Positive


class GaussianNoise(Layer):
    """In training, adds normal noise of the given deviation."""

    type: Literal["gaussian_noise"] = "gaussian_noise"
    deviation: Positive = 0.1

    @property
    def is_random(self) -> bool:
        return True

    def forward(self, plan: Plan, x: Array, node: Node) -> tuple[Array, Backward]:
        if not plan.training:
            return x, lambda dy: dy
        # Box and Muller: √(−2 ln u) cos(2π v) is normal, for u and v uniform in (0, 1].
        radius, angle = (plan.copy(random_bits(plan, f"{node.name} {part}", x)) for part in "uv")
        plan.log(plan.multiply(plan.add(radius, 1, out=radius), 1 / SPAN, out=radius), out=radius)
        plan.sqrt(plan.multiply(radius, -2 * self.deviation**2, out=radius), out=radius)
        plan.cos(plan.multiply(angle, 2 * math.pi / SPAN, out=angle), out=angle)
        return plan.add(x, plan.multiply(radius, angle, out=radius), out=radius), lambda dy: dy

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return x
