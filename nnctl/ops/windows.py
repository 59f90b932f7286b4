"""Windows that slide over (batch, *spatial axes, channels), and convolution."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnctl.ops.arrays import Array, Shape
from nnctl.ops.dispatch import primitive


class Window(NamedTuple):
    """A window along one axis of `length` values, with padding before and after them."""

    length: int
    size: int
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1  # from one of its values to the next

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def padded_length(self) -> int:
        return self.before + self.length + self.after

    @property
    def output_size(self) -> int:
        return (self.padded_length - self.span) // self.stride + 1


Windows = Sequence[Window]  # one for each spatial axis


def interior(padded: Array, windows: Windows) -> Array:
    return padded[:, *(slice(window.before, window.before + window.length) for window in windows)]


def patches_of(padded: Array, windows: Windows) -> Array:
    """A view as (batch, *output size, *window size, channels)."""
    axes = tuple(range(1, len(windows) + 1))
    every_patch = sliding_window_view(padded, tuple(window.span for window in windows), axes)
    positions = (slice(None, None, window.stride) for window in windows)
    taps = (slice(None, None, window.dilation) for window in windows)
    patches = every_patch[:, *positions, :, *taps]
    return np.moveaxis(patches, len(windows) + 1, -1)


def padded_shape(x: Array, windows: Windows) -> Shape:
    """With the batch and the channels of `x`."""
    return len(x), *(window.padded_length for window in windows), x.shape[-1]


def unfold(x: Array, windows: Windows, fill: float = 0.0) -> Array:
    """The patch under each position of the window (im2col), with `fill` as padding."""
    if not any(window.before or window.after for window in windows):
        return patches_of(x, windows)
    padded = np.full_like(x, fill, shape=padded_shape(x, windows))
    interior(padded, windows)[...] = x
    return patches_of(padded, windows)


@primitive
def fold(patches: Array, windows: Windows) -> Array:
    """The transpose of `unfold` (col2im): each input position gets the sum of its places in the patches."""
    padded = np.zeros_like(patches, shape=padded_shape(patches, windows))
    for tap in np.ndindex(*(window.size for window in windows)):
        offsets = (index * window.dilation for index, window in zip(tap, windows, strict=True))
        reached = [
            slice(offset, offset + window.output_size * window.stride, window.stride)
            for offset, window in zip(offsets, windows, strict=True)
        ]
        padded[:, *reached] += patches[..., *tap, :]
    return interior(padded, windows)


@primitive
def convolve(x: Array, weight: Array, windows: Windows) -> Array:
    """Cross-correlation with a weight of (*window size, channels, filters)."""
    return np.tensordot(unfold(x, windows), weight, axes=weight.ndim - 1)


@primitive
def convolve_backward(dy: Array, x: Array, weight: Array, windows: Windows) -> tuple[Array, Array]:
    """The gradients of `convolve` with respect to `x` and to `weight`."""
    positions = tuple(range(dy.ndim - 1))
    d_weight = np.tensordot(unfold(x, windows), dy, axes=(positions, positions))
    d_patches = np.tensordot(dy, weight, axes=(-1, -1))
    return fold(d_patches, windows), d_weight
