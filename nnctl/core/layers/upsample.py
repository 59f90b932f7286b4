from typing import Literal

import numpy as np

from nnctl.core.arrays import Array, Shape
from nnctl.core.graph import Graph
from nnctl.core.layers.base import Layer, Node
from nnctl.core.maps.taps import moving_axes, repeat_over_windows, sum_windows
from nnctl.core.maps.windows import (
    Extent,
    map_axes,
    per_axis,
    slides,
)
from nnctl.core.planning.plan import Backward, Plan


class Upsample(Layer):
    """Repeats each value of an image or a signal `size` times along each axis."""

    type: Literal["upsample"] = "upsample"
    size: Extent = 2

    reads_maps = True
    rearranges = True
    specimen = (2, 3, 2), {"size": [3, 2]}

    def output_shape(self, shape: Shape) -> Shape:
        factors = per_axis("size", self.size, map_axes(shape))
        return *(length * factor for length, factor in zip(shape, factors, strict=False)), shape[-1]

    def forward(self, plan: Plan, x: Array, node: Node) -> tuple[Array, Backward]:
        # The transpose of summing over windows of the output.
        moves = moving_axes(*slides(node.output_shape, self.size, self.size, "valid"))
        for axis, slide in reversed(moves):
            x = repeat_over_windows(plan, x, axis, slide)

        def backward(dy: Array) -> Array:
            for axis, slide in moves:
                dy = sum_windows(plan, dy, axis, slide)
            return dy

        return x, backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        scales = np.array([1, 1, *per_axis("size", self.size, len(node.input_shape) - 1)], np.float32)
        return graph("Resize", x, "", scales, mode="nearest")
