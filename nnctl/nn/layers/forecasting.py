"""Layers for forecasts, whose columns are the first channels of their input."""

import math
from typing import Literal, Self

import numpy as np
from pydantic import Field

from nnctl.errors import InputError
from nnctl.nn.context import Backward, Context, Gradients, Mask, Params
from nnctl.nn.geometry import spatial_axes
from nnctl.nn.layers.base import AnyLayer, Layer, Node, WeightedLayer, export_through
from nnctl.nn.layers.residual import shape_after
from nnctl.nn.onnx_graph import Graph, reshaped
from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array, Shape, describe_shape
from nnctl.settings import Count, Positive, Switch


def _with_all_channels(dx: Array, x: Array) -> Array:
    """The gradient of the first channels, with zeros for the others."""
    others = x[..., dx.shape[-1] :]
    return np.concatenate([dx, np.zeros_like(others)], axis=-1) if others.shape[-1] else dx


def seasonal_weights(length: int, steps: int, season: int) -> Array:
    """(length, steps), which forecast the last season's mean, plus how far that phase usually lies from the mean."""
    past = np.arange(-length, 0)[:, None]
    seasons = length // season
    is_in_phase = (np.arange(steps) - past) % season == 0
    shape = (past >= -seasons * season) * (is_in_phase - 1 / season) / seasons
    return np.asarray((past >= -season) / season + shape)


class TimeDense(WeightedLayer):
    """One dense layer along time, which every channel shares: (length, channels) becomes (steps, channels)."""

    type: Literal["time_dense"] = "time_dense"
    steps: Count | None = Field(default=None, description="For the last layer, taken from the data when left out.")
    channels: Count | None = Field(default=None, description="Keep only so many, from the first. Default: all.")
    season: Count | None = Field(
        default=None, description="In steps. In place of `init`, start by repeating the input's mean season."
    )

    reads_feature_maps = True
    reads_sequences = True
    test_case = (5, 3), {"steps": 4, "channels": 2}

    def sized(self, outputs: Shape) -> Self:
        return self.replace(steps=self.steps or outputs[0], channels=self.channels or math.prod(outputs[1:]))

    def output_shape(self, shape: Shape) -> Shape:
        spatial_axes(shape, 1)
        if self.steps is None:
            raise ValueError("it needs `steps`; only the last layer takes them from the data")
        if (self.channels or 0) > shape[1]:
            raise ValueError(f"it cannot keep {self.channels} channels of {describe_shape(shape)}")
        if (self.season or 0) > shape[0]:
            raise ValueError(f"its {shape[0]} steps do not hold a season of {self.season}")
        return self.steps, self.channels or shape[1]

    def own_parameters(self, node: Node) -> list[Parameter]:
        weight, bias = self.weight_and_bias(node.input_shape[0], node.output_shape[0])
        if season := self.season:
            weight.initial = lambda random, shape: seasonal_weights(shape[0], shape[1], season)
        return [weight, bias]

    def flops(self, node: Node) -> int:
        return 2 * node.parameters[0].size * node.output_shape[1]

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        def by_channel(sequences: Array) -> Array:
            return sequences.mT.reshape(-1, sequences.shape[1])  # (rows · channels, steps)

        def by_row(lines: Array) -> Array:
            return lines.reshape(len(x), -1, lines.shape[1]).mT

        inputs = by_channel(x[..., : self.channels])

        def backward(dy: Array) -> tuple[Array, Gradients]:
            dy = by_channel(dy)
            dx = _with_all_channels(by_row(dy @ params.weight.T), x)
            return dx, {"weight": inputs.T @ dy, "bias": dy.sum(axis=0)}

        return by_row(inputs @ params.weight + params.bias), backward

    def output_mask(self, x: Array, mask: Mask) -> Mask:
        """Each new step draws on all the old ones."""
        return None

    def export_mask(self, graph: Graph, x: str, node: Node, mask: str | None) -> str | None:
        return None

    def export(self, graph: Graph, x: str, node: Node) -> str:
        weight, bias = node.parameters[:2]
        return graph("Add", graph("MatMul", graph("Slice", x, [0], [node.output_shape[1]], [1]), weight), bias)


class ReversibleNorm(Layer):
    """layers((x − centre) / deviation) · deviation + centre, with both taken from each window's own steps.

    After RevIN (Kim and others, 2022). The layers then see shapes, whatever level or scale a series has moved to.
    """

    type: Literal["reversible_norm"] = "reversible_norm"
    layers: list[AnyLayer] = Field(min_length=1)
    centre: Literal["mean", "last"] = Field(default="mean", description="Each channel's mean, or its last value.")
    scale: Switch = Field(default=True, description="Whether to divide by the deviation.")
    eps: Positive = Field(default=1e-5, description="Added to the variance.")
    shape: list[Count] | None = Field(
        default=None, min_length=2, max_length=2, description="[steps, channels] of its output. From the data."
    )

    reads_feature_maps = True
    reads_sequences = True
    test_case = (5, 3), {"layers": [{"type": "dense", "units": 8, "activation": "tanh"}], "shape": [4, 2]}

    @property
    def branches(self) -> dict[str, list[Layer]]:
        return {"layers": self.layers}

    def sized(self, outputs: Shape) -> Self:
        layers = [*self.layers[:-1], self.layers[-1].sized(outputs)]
        return self.replace(layers=layers, shape=self.shape or [outputs[0], math.prod(outputs[1:])])

    def output_shape(self, shape: Shape) -> Shape:
        spatial_axes(shape, 1)
        result = shape_after(self.layers, shape)
        wanted = tuple(self.shape or result)
        if len(wanted) != 2 or wanted[1] > shape[1] or result not in (wanted, (math.prod(wanted),)):
            raise ValueError(
                f"its layers give {describe_shape(result)}, which is not steps of the first channels of "
                f"{describe_shape(shape)}; end them with a time_dense or a dense layer that leaves its size open"
            )
        return wanted

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        if context.mask is not None:
            raise InputError("reversible_norm is for windows, not for padded sequences; remove it, or use layer_norm")
        length = x.shape[1]
        steps, channels = self.output_shape(x.shape[1:])
        share_of_centre = np.full(length, 1 / length) if self.centre == "mean" else np.arange(length) == length - 1
        centre = x.mean(axis=1, keepdims=True) if self.centre == "mean" else x[:, -1:]
        centred = x - x.mean(axis=1, keepdims=True)
        deviation = np.sqrt((centred**2).mean(axis=1, keepdims=True) + self.eps) if self.scale else np.ones_like(centre)
        normalized = (x - centre) / deviation
        inner, inner_backward = context.run_branch("layers", normalized)
        shapes = inner.reshape(len(x), steps, channels)

        def summed(gradient: Array) -> Array:
            return _with_all_channels(gradient.sum(axis=1, keepdims=True), centre)

        def backward(dy: Array) -> tuple[Array, Gradients]:
            dx = inner_backward((dy * deviation[..., :channels]).reshape(inner.shape)) / deviation
            d_centre = summed(dy) - summed(dx)
            d_deviation = summed(dy * shapes) - summed(dx * normalized)
            dx = dx + d_centre * share_of_centre[:, None].astype(x.dtype)
            return dx + d_deviation * centred / (length * deviation) if self.scale else dx, {}

        return shapes * deviation[..., :channels] + centre[..., :channels], backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        def own_channels(values: str) -> str:
            return graph("Slice", values, [0], [node.output_shape[1]], [1])

        mean = graph("ReduceMean", x, axes=[2])
        centre = mean if self.centre == "mean" else graph("Slice", x, [-1], [node.input_shape[0]], [2])
        centred = graph("Sub", x, mean)
        variance = graph("ReduceMean", graph("Mul", centred, centred), axes=[2])
        deviation = graph("Pow", graph("Add", variance, self.eps), 0.5 if self.scale else 0.0)
        inner = export_through(graph, graph("Div", graph("Sub", x, centre), deviation), node.children)
        shapes = reshaped(graph, inner, node.children[-1].output_shape, node.output_shape)
        return graph("Add", graph("Mul", shapes, own_channels(deviation)), own_channels(centre))
