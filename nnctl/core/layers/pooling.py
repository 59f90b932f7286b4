"""Pooling and upsampling. A window is reduced down its height, then across its width, on whole arrays."""

import math
from abc import abstractmethod
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from nnctl.core.arrays import Array, Shape, in_short_runs, view
from nnctl.core.graph import Graph
from nnctl.core.layers.base import Layer, Node, Stage
from nnctl.core.maps.windows import (
    HEIGHT,
    WIDTH,
    Extent,
    Padding,
    Slide,
    along,
    map_axes,
    onnx_window,
    per_axis,
    slid_shape,
    slides,
)
from nnctl.core.planning.plan import Backward, Plan, in_reverse


def _resized(plan: Plan, like: Array, axis: int, length: int) -> Array:
    return plan.array((*like.shape[:axis], length, *like.shape[axis + 1 :]))


def _taps(padded: Array, axis: int, slide: Slide) -> list[Array]:
    """For each place in the window, its values at all stops."""
    reach = (slide.stops - 1) * slide.stride + 1
    return [along(padded, axis, slice(offset, offset + reach, slide.stride)) for offset in range(slide.window)]


def _padded_taps(plan: Plan, x: Array, axis: int, slide: Slide, fill: float) -> list[Array]:
    if slide.padded > slide.length:
        padded = _resized(plan, x, axis, slide.padded)
        padded.fill(fill)
        plan.copy(x, along(padded, axis, slice(slide.before, slide.before + slide.length)))
        x = padded
    return _taps(x, axis, slide)


class _Spread:
    """The transpose of `_padded_taps`: values given for each place in the window, added up where they belong."""

    def __init__(self, plan: Plan, like: Array, axis: int, slide: Slide) -> None:
        self._plan, self._axis, self._slide = plan, axis, slide
        self._padded = _resized(plan, like, axis, slide.padded)
        self._taps = _taps(self._padded, axis, slide)
        self._tiles = slide.stride == slide.window  # then each value is written once, with no sum
        self._scratch = None if self._tiles and not in_short_runs(self._taps[0]) else plan.scratch(like, "spread")
        untouched = slice(slide.stops * slide.stride if self._tiles else 0, None)
        plan.call(along(self._padded, axis, untouched).fill, 0)

    def room(self, offset: int) -> Array:
        """Where to compute the values for `put`, to spare it a copy."""
        return self._taps[offset] if self._scratch is None else self._scratch

    def put(self, offset: int, values: Array) -> None:
        tap = self._taps[offset]
        if not self._tiles:
            self._plan.accumulate(tap, values)
        elif values is not tap:
            self._plan.copy(values, tap)

    def total(self) -> Array:
        inner = along(self._padded, self._axis, slice(self._slide.before, self._slide.before + self._slide.length))
        return inner if inner.flags.c_contiguous else self._plan.copy(inner)


def _sum_windows(plan: Plan, x: Array, axis: int, slide: Slide) -> Array:
    total, *others = _padded_taps(plan, x, axis, slide, 0)
    y = plan.like(total)
    total = plan.copy(total, y) if in_short_runs(total) or not others else total
    for tap in others:
        total = plan.add(total, plan.compact(tap), out=y)
    return y


def _repeat_over_windows(plan: Plan, y: Array, axis: int, slide: Slide) -> Array:
    spread = _Spread(plan, y, axis, slide)
    for offset in range(slide.window):
        spread.put(offset, y)
    return spread.total()


def _moving(down: Slide, across: Slide) -> list[tuple[int, Slide]]:
    """The axes to work along: the height only if anything happens there."""
    return [(HEIGHT, down)] * (down != Slide(down.length)) + [(WIDTH, across)]


class _Pool(Layer):
    size: Extent = 2
    stride: Extent | None = Field(default=None, description="The size, unless given.")
    padding: Padding = "valid"

    operator: ClassVar[str]  # in ONNX
    reads_maps = True
    specimen = (7, 6, 2), {"size": [3, 2], "stride": 2, "padding": "same"}

    def _slides(self, shape: Shape) -> tuple[Slide, Slide]:
        return slides(shape, self.size, self.stride or self.size, self.padding)

    def output_shape(self, shape: Shape) -> Shape:
        if any(slide.before >= slide.window for slide in self._slides(shape)):
            raise ValueError(f"its padding of {self.padding} must be less than its size of {self.size}")
        return slid_shape(shape, *self._slides(shape), shape[-1])

    def forward(self, plan: Plan, x: Array, node: Node) -> tuple[Array, Backward]:
        backwards = []
        for axis, slide in _moving(*self._slides(node.input_shape)):
            x, backward = self.reduce(plan, x, axis, slide)
            backwards.append(backward)
        return x, in_reverse(backwards)

    @abstractmethod
    def reduce(self, plan: Plan, x: Array, axis: int, slide: Slide) -> tuple[Array, Backward]: ...

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return graph(self.operator, x, **onnx_window(self._slides(node.input_shape), len(node.input_shape) - 1))


class MaxPool(_Pool):
    """The largest value of each window of an image or a signal. On a tie, one takes the gradient."""

    type: Literal["max_pool"] = "max_pool"
    operator = "MaxPool"

    def stages(self, node: Node) -> list[Stage]:
        return [Stage(node, self.forward, takes_maximum=True)]

    def reduce(self, plan: Plan, x: Array, axis: int, slide: Slide) -> tuple[Array, Backward]:
        best, *others = _padded_taps(plan, x, axis, slide, -math.inf)
        y, wins = plan.like(best), []
        best = plan.copy(best, y) if in_short_runs(best) or not others else best
        for tap in map(plan.compact, others):
            if plan.training:
                wins.append(plan.kink(plan.greater(tap, best)))
            best = plan.maximum(best, tap, out=y)

        def backward(dy: Array) -> Array:
            # The last tap to beat those before it won: it takes the gradient, and leaves them none.
            spread, left = _Spread(plan, dy, axis, slide), dy
            for offset in range(len(wins), 0, -1):
                taken = plan.copy(wins[offset - 1], spread.room(offset))
                plan.multiply(taken, left, out=taken)
                spread.put(offset, taken)
                left = plan.subtract(left, taken, out=spread.room(0) if offset == 1 else left)
            spread.put(0, left)
            return spread.total()

        return y, backward


class AvgPool(_Pool):
    """The mean of each window of an image or a signal. Padding does not count."""

    type: Literal["avg_pool"] = "avg_pool"
    operator = "AveragePool"

    def reduce(self, plan: Plan, x: Array, axis: int, slide: Slide) -> tuple[Array, Backward]:
        counts = np.zeros(slide.stops)
        for offset in range(slide.window):
            counts[slide.tap(offset)[0]] += 1
        share = plan.constant(1 / counts.reshape(-1, *[1] * (3 - axis))) if np.ptp(counts) else 1 / counts[0]
        total = _sum_windows(plan, x, axis, slide)
        y = plan.multiply(total, share, out=total)
        return y, lambda dy: _repeat_over_windows(plan, plan.multiply(dy, share, out=dy), axis, slide)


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
        y = plan.multiply(
            plan.matmul(plan.ones(width), columns, out=plan.array((channels, rows))), share, out=plan.features(channels)
        )
        return y, lambda dy: plan.copy(plan.multiply(dy, share, out=dy)[:, None], plan.like(x))

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return graph("Flatten", graph("GlobalAveragePool", x))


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
        moves = _moving(*slides(node.output_shape, self.size, self.size, "valid"))
        for axis, slide in reversed(moves):
            x = _repeat_over_windows(plan, x, axis, slide)

        def backward(dy: Array) -> Array:
            for axis, slide in moves:
                dy = _sum_windows(plan, dy, axis, slide)
            return dy

        return x, backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        scales = np.array([1, 1, *per_axis("size", self.size, len(node.input_shape) - 1)], np.float32)
        return graph("Resize", x, "", scales, mode="nearest")
