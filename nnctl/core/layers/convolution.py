"""Convolution as one batched matrix product.

The input is unfolded along its width only, to (height, kernel width · channels, output width · rows).
The window of an output row is then `kernel height` consecutive matrices, which is one contiguous matrix.
That takes k copies of the input where unfolding whole patches takes k² (Cho and Brand's idea).
"""

import math
from collections import defaultdict
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from nnctl.core.arrays import Array, Shape, by_channel, sliding, view
from nnctl.core.layers.base import Node, Stage, Weighted
from nnctl.core.parameters import Tensor
from nnctl.core.plan import Backward, Plan
from nnctl.core.windows import Extent, Padding, Slide, map_axes, slid_shape, slides
from nnctl.settings import Count


class _Convolution(Weighted):
    filters: Count | None = Field(default=None, description="For the last layer, taken from the data when left out.")
    kernel: Extent
    stride: Extent = 1
    padding: Padding = "valid"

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
        channels, filters = node.input_shape[-1], node.output_shape[-1]
        return [Tensor("weight", (*kernel, channels, filters), self.init, "weight"), Tensor("bias", (filters,))]

    def flops(self, node: Node) -> int:
        return 2 * node.tensors[0].size * math.prod(node.output_shape[:-1])

    def stages(self, node: Node) -> list[Stage]:
        product, *rest = super().stages(node)
        return [product, Stage(node, _add_bias, keeps_order=True), *rest]

    def forward(self, plan: Plan, x: Array, node: Node) -> tuple[Array, Backward]:
        weight, (down, across), filters = node.tensors[0], self._slides(node.input_shape), node.output_shape[-1]
        w = view(weight.of(plan.values), -1, filters)  # (patch, filters)
        unfolded = _unfold(plan, x, down, across)
        windows = sliding(unfolded, down.window, down.stride)  # (output height, patch, output width · rows)
        z = plan.matmul(w.T, windows)

        def backward(dz: Array) -> Array:
            dz = by_channel(dz)
            if weight.trainable:
                per_row = plan.matmul(windows, dz.mT, out=plan.scratch(np.broadcast_to(w, (len(dz), *w.shape))))
                plan.matmul(plan.ones(len(dz)), view(per_row, len(dz), -1), out=plan.gradients[weight.span])
            if not node.propagates:
                return dz
            # The unfolded input has done its work, so its gradient may take its place, unless that holds padding.
            room = plan.like(unfolded) if across.padded > across.length else unfolded
            d_unfolded = room[down.before : down.before + down.length]
            _unfolded_gradient(plan, view(w, down.window, -1, filters), dz, down, out=d_unfolded)
            return _fold(plan, view(d_unfolded, down.length, across.window, -1, across.stops, plan.rows), across)

        return view(z, down.stops, filters, across.stops, plan.rows), backward


def _add_bias(plan: Plan, z: Array, node: Node) -> tuple[Array, Backward]:
    bias = node.tensors[1]
    plan.add(by_channel(z), bias.of(plan.values)[:, None], out=by_channel(z))

    def backward(dz: Array) -> Array:
        if bias.trainable:
            plan.sum_per_channel(dz, out=bias.of(plan.gradients))
        return dz

    return z, backward


def _unfold(plan: Plan, x: Array, down: Slide, across: Slide) -> Array:
    """(padded height, kernel width · channels, output width · rows). Padding is never written, so it stays zero."""
    unfolded = plan.array((down.padded, across.window, x.shape[1], across.stops, plan.rows))
    for offset in range(across.window):
        stops, inputs = across.tap(offset)
        plan.copy(x[:, :, inputs], unfolded[down.before : down.before + down.length, offset, :, stops])
    return view(unfolded, down.padded, -1, across.stops * plan.rows)


def _unfolded_gradient(plan: Plan, w: Array, dz: Array, down: Slide, out: Array) -> None:
    """out[h] = Σ w[r] dz[i] over the kernel rows r and output rows i with i · stride + r = h + padding.

    Those i are consecutive, so the sum is one product. Input rows that meet the same r share one batched call.
    """
    # (kernel width · channels, kernel rows from the last, filters), for each remainder of r by the stride
    flipped = [plan.copy(w[phase :: down.stride][::-1].swapaxes(0, 1)) for phase in range(min(down.stride, len(w)))]
    groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for h in range(down.length):
        top = h + down.before
        groups[
            tuple(r for r in range(top % down.stride, len(w), down.stride) if 0 <= top - r < len(dz) * down.stride)
        ].append(h)
    for kernel_rows, rows in groups.items():
        if not kernel_rows:
            for h in rows:
                plan.call(out[h].fill, 0)
            continue
        taps, count = flipped[kernel_rows[0] % down.stride], len(kernel_rows)
        first_tap = taps.shape[1] - 1 - kernel_rows[-1] // down.stride
        first_output = (rows[0] + down.before - kernel_rows[-1]) // down.stride
        plan.matmul(
            view(taps[:, first_tap : first_tap + count], len(taps), -1),
            sliding(dz[first_output:], count, 1)[: len(rows)],
            out=out[rows[0] : rows[-1] + 1 : down.stride],
        )


def _fold(plan: Plan, d_unfolded: Array, across: Slide) -> Array:
    """The transpose of `_unfold`: each input column gathers from the copies that were made of it."""
    height, _, channels, _, rows = d_unfolded.shape
    dx = plan.array((height, channels, across.length, rows))
    plan.call(dx.fill, 0)
    for offset in range(across.window):
        stops, inputs = across.tap(offset)
        plan.accumulate(dx[:, :, inputs], d_unfolded[:, offset, :, stops])
    return dx


class Conv2d(_Convolution):
    """Cross-correlates an image with `filters` kernels, summing over its channels, and adds a bias to each."""

    type: Literal["conv2d"] = "conv2d"
    axes = 2
    specimen = (6, 5, 2), {"filters": 3, "kernel": [3, 2], "stride": [2, 1], "padding": "same"}


class Conv1d(_Convolution):
    """The same for a signal of length x channels."""

    type: Literal["conv1d"] = "conv1d"
    axes = 1
    specimen = (9, 2), {"filters": 3, "kernel": 3, "stride": 2, "padding": 1}
