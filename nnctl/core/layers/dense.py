import math
from dataclasses import replace
from typing import Literal, Self

from pydantic import Field

from nnctl.core.arrays import Array, Shape
from nnctl.core.graph import Graph, reshaped
from nnctl.core.layers.base import Node, Weighted
from nnctl.core.parameters import Tensor
from nnctl.core.planning.plan import Backward, Plan
from nnctl.core.planning.randomness import drop_mask
from nnctl.settings import Count, Fraction

WIDE = 64  # outputs from which transposing the targets costs more than working in their order


class Dense(Weighted):
    """Z = A W + b, on the input flattened in height, width, channel order."""

    type: Literal["dense"] = "dense"
    units: Count | None = Field(default=None, description="For the last layer, taken from the data when left out.")
    dropconnect: Fraction = Field(default=0.0, description="The share of weights dropped at each training step.")

    reads_maps = False
    specimen = (3, 2, 2), {"units": 3}

    @property
    def is_random(self) -> bool:
        return self.dropconnect > 0

    def sized(self, outputs: Shape) -> Self:
        return self.replace(units=self.units or math.prod(outputs))

    def output_shape(self, shape: Shape) -> Shape:
        if self.units is None:
            raise ValueError("it needs `units`; only the last layer takes them from the data")
        return (self.units,)

    def own_tensors(self, node: Node) -> list[Tensor]:
        return self.weight_and_bias(math.prod(node.input_shape), *node.output_shape)

    def flops(self, node: Node) -> int:
        return 2 * node.tensors[0].size

    def forward(self, plan: Plan, x: Array, node: Node) -> tuple[Array, Backward]:
        # The bias follows the weight in memory: it is the last row of w, (inputs + 1, units).
        inputs, units = node.tensors[0].shape
        stacked = replace(node.tensors[0], shape=(inputs + 1, units))
        w, a = stacked.of(plan.values), plan.with_ones(plan.reshape(x, (inputs,)))
        if dropping := plan.training and self.dropconnect > 0:
            mask = drop_mask(plan, node.name, w[:-1], self.dropconnect, per_row=False)
            w = plan.copy(w)
            plan.multiply(w[:-1], mask, out=w[:-1])
        z = plan.array((units, plan.rows), rows_first=True) if node.is_output and units >= WIDE else None
        z = plan.matmul(w.T, a, out=plan.features(units) if z is None else z)

        def backward(dz: Array) -> Array:
            if stacked.trainable:
                dw = plan.matmul(a, dz.T, out=stacked.of(plan.gradients))
                if dropping:
                    plan.multiply(dw[:-1], mask, out=dw[:-1])
            return plan.reshape(plan.matmul(w[:-1], dz), node.input_shape) if node.propagates else dz

        return z, backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        weight, bias = node.tensors[:2]
        return graph("Gemm", reshaped(graph, x, node.input_shape, weight.shape[:1]), weight, bias)
