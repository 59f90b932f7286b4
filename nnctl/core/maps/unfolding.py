"""Convolution as one batched matrix product, for any window and stride.

The input is unfolded along its width only, to (height, kernel width · channels, output width · rows).
The window of an output row is then `kernel height` consecutive matrices, which is one contiguous matrix.
That takes k copies of the input where unfolding whole patches takes k² (Cho and Brand's idea).
"""

from collections import defaultdict

import numpy as np

from nnctl.core.arrays import CACHE_LINE, Array, Shape, by_channel, sliding, view
from nnctl.core.maps.windows import Slide
from nnctl.core.planning.plan import Backward, Plan


def correlate(
    plan: Plan, x: Array, w: Array, slides: tuple[Slide, Slide], dw: Array | None, *, propagates: bool
) -> tuple[Array, Backward]:
    """Maps `x` with (patch, filters) weights. The backward pass fills `dw`, if given."""
    down, across = slides
    unfolded = _unfold(plan, x, down, across)
    windows = sliding(unfolded, down.window, down.stride)  # (output height, patch, output width · rows)
    z = plan.matmul(w.T, windows)

    def backward(dz: Array) -> Array:
        dz = by_channel(dz)
        if dw is not None:
            per_row = plan.matmul(windows, dz.mT, out=plan.room((len(dz), *w.shape)))
            plan.matmul(plan.ones(len(dz)), view(per_row, len(dz), -1), out=view(dw, -1))
        if not propagates:
            return dz
        # The unfolded input has done its work, so its gradient may take its place, unless that holds padding.
        room = _matrices(plan, unfolded.shape) if across.padded > across.length else unfolded
        d_unfolded = room[down.before : down.before + down.length]
        _unfolded_gradient(plan, view(w, down.window, -1, w.shape[1]), dz, down, out=d_unfolded)
        return _fold(plan, view(d_unfolded, down.length, across.window, -1, across.stops, plan.rows), across)

    return view(z, down.stops, -1, across.stops, plan.rows), backward


def correlate_normalised(
    plan: Plan, x: Array, w: Array, slides: tuple[Slide, Slide], dw: Array | None, eps: float, *, propagates: bool
) -> tuple[Array, Backward]:
    """The same on patches less their mean and over √(their variance + eps).

    Filters of zero mean take care of the first; the variance comes from averaging x and x² over each patch.
    """
    average = plan.constant(np.full((len(w), 1), 1 / len(w)))
    z, z_backward = correlate(plan, x, plan.subtract(w, plan.matmul(average.T, w)), slides, dw, propagates=propagates)
    mean, mean_backward = correlate(plan, x, average, slides, None, propagates=propagates)
    power, power_backward = correlate(plan, plan.square(x), average, slides, None, propagates=propagates)
    variance = plan.add(plan.maximum(plan.subtract(power, plan.square(mean)), 0), eps)
    gain = plan.reciprocal(plan.sqrt(variance))

    def backward(dy: Array) -> Array:
        dz = plan.multiply(dy, gain, out=dy)
        dx = z_backward(dz)
        if dw is not None:
            plan.subtract(dw, plan.matmul(average.T, dw), out=dw)
        if propagates:
            # pull = −2 · d variance = Σ filters dz · z / variance
            pull = plan.matmul(plan.ones(z.shape[1])[None], by_channel(plan.multiply(dz, z, out=z)))
            pull = plan.divide(view(pull, *variance.shape), variance)
            plan.add(dx, mean_backward(plan.multiply(pull, mean)), out=dx)
            plan.subtract(dx, plan.multiply(power_backward(pull), x), out=dx)
        return dx

    return plan.multiply(z, gain), backward


def _matrices(plan: Plan, shape: Shape) -> Array:
    """With a gap after rows whose length would make them all compete for the same few places in the cache."""
    gap = 0 if shape[-1] % 256 else CACHE_LINE // 4
    return plan.array((*shape[:-1], shape[-1] + gap))[..., : shape[-1]]


def _unfold(plan: Plan, x: Array, down: Slide, across: Slide) -> Array:
    """(padded height, kernel width · channels, output width · rows). Padding is never written, so it stays zero."""
    matrices = _matrices(plan, (down.padded, across.window * x.shape[1], across.stops * plan.rows))
    unfolded = view(matrices, down.padded, across.window, x.shape[1], across.stops, plan.rows)
    for offset in range(across.window):
        stops, inputs = across.tap(offset)
        plan.copy(x[:, :, inputs], unfolded[down.before : down.before + down.length, offset, :, stops])
    return matrices


def _unfolded_gradient(plan: Plan, w: Array, dz: Array, down: Slide, out: Array) -> None:
    """out[h] = Σ w[r] dz[i] over the kernel rows r and output rows i with i · stride + r = h + padding.

    Those i are consecutive, so the sum is one product. Input rows that meet the same r share one batched call.
    """
    # (kernel width · channels, kernel rows from the last, filters), for each remainder of r by the stride
    flipped = [plan.copy(w[phase :: down.stride][::-1].swapaxes(0, 1)) for phase in range(min(down.stride, len(w)))]
    groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for h in range(down.length):
        top = h + down.before
        met = (r for r in range(top % down.stride, len(w), down.stride) if 0 <= top - r < len(dz) * down.stride)
        groups[tuple(met)].append(h)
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
