from typing import Literal

from nnctl.core.arrays import Array, Shape, view
from nnctl.core.graph import Graph
from nnctl.core.layers.base import Layer, Node
from nnctl.core.maps.windows import (
    map_axes,
)
from nnctl.core.planning.plan import Backward, Plan


class GlobalAvgPool(Layer):
    """The mean of each channel over a whole image or signal."""

    type: Literal["global_avg_pool"] = "global_avg_pool"
    reads_maps = True
    specimen = (3, 4, 2), {}

    def output_shape(self, shape: Shape) -> Shape:
        map_axes(shape)
        return shape[-1:]

    def forward(self, plan: Plan, x: Array, node: Node) -> tuple[Array, Backward]:
        height, channels, width, rows = x.shape
        share = 1 / (height * width)
        columns = view(plan.matmul(plan.ones(height), view(x, height, -1)), channels, width, rows)
        sums = plan.matmul(plan.ones(width), columns, out=plan.array((channels, rows)))
        y = plan.multiply(sums, share, out=plan.features(channels))
        return y, lambda dy: plan.copy(plan.multiply(dy, share, out=dy)[:, None], plan.like(x))

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return graph("Flatten", graph("GlobalAveragePool", x))
