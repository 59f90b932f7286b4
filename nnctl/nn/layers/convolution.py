import math
from collections.abc import Callable
from functools import partial
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from nnctl.nn.context import Backward, Context, Gradients, Params, sum_per_channel
from nnctl.nn.geometry import Extent, Padding, onnx_attributes, output_size, spatial_axes, window_size, windows_over
from nnctl.nn.layers.base import Node, WeightedLayer
from nnctl.nn.layers.sliding import SlidingLayer
from nnctl.nn.onnx_graph import Graph
from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array, Shape
from nnctl.ops.windows import Windows, convolve, convolve_backward
from nnctl.settings import Count, Positive

_InputAndWeightBackward = Callable[[Array], tuple[Array, Array]]


class Convolution(SlidingLayer, WeightedLayer):
    filters: Count | None = Field(default=None, description="For the last layer, taken from the data when left out.")
    kernel: Extent
    stride: Extent = 1
    padding: Padding = "valid"
    dilation: Extent = Field(default=1, description="The distance between the inputs that a kernel reads.")
    contrast: Positive | None = Field(
        default=None, description="Take each patch less its mean and over √(its variance + this number)."
    )

    axes: ClassVar[int]

    def windows(self, shape: Shape, *, masked: bool = False) -> Windows:
        spatial_axes(shape, self.axes)
        return windows_over(shape, self.kernel, self.stride, self.padding, self.dilation, masked=masked)

    def sized(self, outputs: Shape) -> Self:
        return self.replace(filters=self.filters or (1 if len(outputs) == self.axes > 1 else outputs[-1]))

    def output_shape(self, shape: Shape) -> Shape:
        if self.filters is None:
            raise ValueError("it needs `filters`; only the last layer takes them from the data")
        return *output_size(self.windows(shape)), self.filters

    def own_parameters(self, node: Node) -> list[Parameter]:
        kernel = window_size(self.windows(node.input_shape))
        return self.weight_and_bias(*kernel, node.input_shape[-1], node.output_shape[-1])

    def flops(self, node: Node) -> int:
        return 2 * node.parameters[0].size * math.prod(node.output_shape[:-1])

    def patch_values(self, node: Node) -> int:
        return math.prod(node.output_shape[:-1]) * math.prod(node.parameters[0].shape[:-1])

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        windows = self.windows(x.shape[1:], masked=context.mask is not None)
        convolution = partial(_contrast_normalized, eps=self.contrast) if self.contrast else _plain
        z, z_backward = convolution(x, params.weight, windows)

        def backward(dy: Array) -> tuple[Array, Gradients]:
            dx, d_weight = z_backward(dy)
            return dx, {"weight": d_weight, "bias": sum_per_channel(dy)}

        return z + params.bias, backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        weight = np.moveaxis(graph.value(node.parameters[0]), (-1, -2), (0, 1))
        bias = graph.value(node.parameters[1])
        windows = self.windows(node.input_shape, masked=bool(graph.mask))
        window = onnx_attributes(windows) | {"dilations": [each.dilation for each in windows]}
        if not self.contrast:
            return graph("Conv", x, weight, bias, **window)
        average = np.full_like(weight[:1], 1 / weight[0].size)
        mean, power = (graph("Conv", each, average, **window) for each in (x, graph("Mul", x, x)))
        variance = graph("Add", graph("Relu", graph("Sub", power, graph("Mul", mean, mean))), self.contrast)
        z = graph("Conv", x, weight - weight.mean(tuple(range(1, weight.ndim)), keepdims=True), **window)
        return graph("Add", graph("Div", z, graph("Sqrt", variance)), bias.reshape(-1, *[1] * self.axes))


def _plain(x: Array, weight: Array, windows: Windows) -> tuple[Array, _InputAndWeightBackward]:
    return convolve(x, weight, windows), lambda dy: convolve_backward(dy, x, weight, windows)


def _contrast_normalized(
    x: Array, weight: Array, windows: Windows, eps: float
) -> tuple[Array, _InputAndWeightBackward]:
    """Convolution of patches less their mean and over √(their variance + eps).

    Filters of zero mean take care of the first; the variance comes from averaging x and x² over each patch.
    """
    patch_axes = tuple(range(weight.ndim - 1))
    centred_weight = weight - weight.mean(axis=patch_axes)
    average = np.full((*weight.shape[:-1], 1), 1 / math.prod(weight.shape[:-1]), x.dtype)
    mean = convolve(x, average, windows)
    variance = np.maximum(convolve(x**2, average, windows) - mean**2, 0) + eps
    y = convolve(x, centred_weight, windows) / np.sqrt(variance)

    def backward(dy: Array) -> tuple[Array, Array]:
        dx, d_weight = convolve_backward(dy / np.sqrt(variance), x, centred_weight, windows)
        d_variance = -(dy * y).sum(axis=-1, keepdims=True) / (2 * variance)
        d_squares, _ = convolve_backward(d_variance, x, average, windows)
        through_mean, _ = convolve_backward(-2 * mean * d_variance, x, average, windows)
        return dx + 2 * x * d_squares + through_mean, d_weight - d_weight.mean(axis=patch_axes)

    return y, backward


class Conv2d(Convolution):
    """Cross-correlates an image with `filters` kernels, summing over its channels, and adds a bias to each."""

    type: Literal["conv2d"] = "conv2d"
    axes = 2
    reads_sequences = False
    test_case = (6, 5, 2), {"filters": 3, "kernel": [3, 2], "stride": [2, 1], "padding": "same"}


class Conv1d(Convolution):
    """The same for a sequence of length x channels. With `padding: causal`, no output sees a later step."""

    type: Literal["conv1d"] = "conv1d"
    axes = 1
    reads_sequences = True
    test_case = (9, 2), {"filters": 3, "kernel": 3, "stride": 2, "padding": 1}
