import math
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from nnctl.core.arrays import Array, Shape, by_channel, view
from nnctl.core.graph import Graph
from nnctl.core.layers.base import Node, Stage, Weighted
from nnctl.core.maps.unfolding import correlate, correlate_normalised
from nnctl.core.maps.windows import Extent, Padding, Slide, map_axes, onnx_window, slid_shape, slides
from nnctl.core.maps.winograd import correlate_at_points, is_quicker
from nnctl.core.parameters import Tensor
from nnctl.core.planning.plan import Backward, Plan
from nnctl.settings import Count, Positive


class Convolution(Weighted):
    filters: Count | None = Field(default=None, description="For the last layer, taken from the data when left out.")
    kernel: Extent
    stride: Extent = 1
    padding: Padding = "valid"
    contrast: Positive | None = Field(
        default=None, description="Take each patch less its mean and over √(its variance + this number)."
    )

    axes: ClassVar[int]
    reads_maps = True

    def _slides(self, shape: Shape) -> tuple[Slide, Slide]:
        map_axes(shape, self.axes)
        return slides(shape, self.kernel, self.stride, self.padding)

    def sized(self, outputs: Shape) -> Self:
        return self.replace(filters=self.filters or (1 if len(outputs) == self.axes > 1 else outputs[-1]))

    def output_shape(self, shape: Shape) -> Shape:
        if self.filters is None:
            raise ValueError("it needs `filters`; only the last layer takes them from the data")
        return slid_shape(shape, *self._slides(shape), self.filters)

    def own_tensors(self, node: Node) -> list[Tensor]:
        kernel = [slide.window for slide in self._slides(node.input_shape)][-self.axes :]
        return self.weight_and_bias(*kernel, node.input_shape[-1], node.output_shape[-1])

    def flops(self, node: Node) -> int:
        return 2 * node.tensors[0].size * math.prod(node.output_shape[:-1])

    def stages(self, node: Node) -> list[Stage]:
        product, *rest = super().stages(node)
        return [product, Stage(node, _add_bias, keeps_order=True), *rest]

    def forward(self, plan: Plan, x: Array, node: Node) -> tuple[Array, Backward]:
        weight, moves, shape = node.tensors[0], self._slides(node.input_shape), (-1, node.output_shape[-1])
        w = view(weight.of(plan.values), *shape)
        dw = view(weight.of(plan.gradients), *shape) if plan.training and weight.trainable else None
        if self.contrast:
            return correlate_normalised(plan, x, w, moves, dw, self.contrast, propagates=node.propagates)
        is_worth_it = is_quicker(moves, node.input_shape[-1], node.output_shape[-1], plan.division.usual_rows)
        way = correlate_at_points if is_worth_it else correlate
        return way(plan, x, w, moves, dw, propagates=node.propagates)

    def export(self, graph: Graph, x: str, node: Node) -> str:
        weight, bias = np.moveaxis(graph.value(node.tensors[0]), (-1, -2), (0, 1)), graph.value(node.tensors[1])
        window = onnx_window(self._slides(node.input_shape), self.axes)
        if not self.contrast:
            return graph("Conv", x, weight, bias, **window)
        average = np.full_like(weight[:1], 1 / weight[0].size)
        mean, power = (graph("Conv", each, average, **window) for each in (x, graph("Mul", x, x)))
        variance = graph("Add", graph("Relu", graph("Sub", power, graph("Mul", mean, mean))), self.contrast)
        z = graph("Conv", x, weight - weight.mean(tuple(range(1, weight.ndim)), keepdims=True), **window)
        return graph("Add", graph("Div", z, graph("Sqrt", variance)), bias.reshape(-1, *[1] * self.axes))


def _add_bias(plan: Plan, z: Array, node: Node) -> tuple[Array, Backward]:
    bias = node.tensors[1]
    plan.add(by_channel(z), bias.of(plan.values)[:, None], out=by_channel(z))

    def backward(dz: Array) -> Array:
        if bias.trainable:
            plan.sum_per_channel(dz, out=bias.of(plan.gradients))
        return dz

    return z, backward


class Conv2d(Convolution):
    """Cross-correlates an image with `filters` kernels, summing over its channels, and adds a bias to each."""

    type: Literal["conv2d"] = "conv2d"
    axes = 2
    specimen = (6, 5, 2), {"filters": 3, "kernel": [3, 2], "stride": [2, 1], "padding": "same"}


class Conv1d(Convolution):
    """The same for a signal of length x channels."""

    type: Literal["conv1d"] = "conv1d"
    axes = 1
    specimen = (9, 2), {"filters": 3, "kernel": 3, "stride": 2, "padding": 1}
