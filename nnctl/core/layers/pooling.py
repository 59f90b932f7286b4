"""Pooling. A window is reduced down its height, then across its width, on whole arrays."""

import math
from abc import abstractmethod
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from nnctl.core.arrays import Array, Shape, in_short_runs
from nnctl.core.graph import Graph
from nnctl.core.layers.base import Layer, Node, Stage
from nnctl.core.maps.taps import Spread, moving_axes, padded_taps, repeat_over_windows, sum_windows
from nnctl.core.maps.windows import (
    Extent,
    Padding,
    Slide,
    onnx_window,
    slid_shape,
    slides,
)
from nnctl.core.planning.plan import Backward, Plan, in_reverse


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
        for axis, slide in moving_axes(*self._slides(node.input_shape)):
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
        best, *others = padded_taps(plan, x, axis, slide, -math.inf)
        y, wins = plan.like(best), []
        best = plan.copy(best, y) if in_short_runs(best) or not others else best
        for tap in map(plan.compact, others):
            if plan.training:
                wins.append(plan.beats(tap, best))
            best = plan.maximum(best, tap, out=y)

        def backward(dy: Array) -> Array:
            # The last tap to beat those before it won: it takes the gradient, and leaves them none.
            spread, left = Spread(plan, dy, axis, slide), dy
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
        total = sum_windows(plan, x, axis, slide)
        y = plan.multiply(total, share, out=total)
        return y, lambda dy: repeat_over_windows(plan, plan.multiply(dy, share, out=dy), axis, slide)
