"""How arrays lie in memory.

Data arrives with rows first and features in height, width, channel order. Inside a network the
rows come last: flat features are (features, rows) and maps are (height, channels, width, rows).
A signal is a map of height 1.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

CACHE_LINE = 64
BLOCK = 65536  # values that, with their gradient and state, stay in a core's cache


def aligned(shape: Shape, dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def view(array: Array, *shape: int) -> Array:
    """A reshape that never copies: a planned step would not refresh the copy."""
    return np.reshape(array, shape, copy=False)


def sliding(matrices: Array, count: int, step: int) -> Array:
    """Every `step`-th run of `count` consecutive matrices, each run stacked into one matrix, without a copy."""
    stack, rows, columns = matrices.shape
    runs = sliding_window_view(view(matrices, stack * rows, columns), count * rows, axis=0)
    return runs[:: step * rows].swapaxes(1, 2)


def describe_shape(shape: Shape) -> str:
    return " x ".join(map(str, shape)) or "1"


def is_rows_first(array: Array) -> bool:
    """Whether (features, rows) is really the transposed view of one row after another."""
    return array.ndim == 2 and min(array.shape) > 1 and array.strides[0] < array.strides[1]


def in_short_runs(array: Array) -> bool:
    """Whether maps lie in memory in pieces no longer than their last axis, and that is short."""
    run = array.shape[-1] if array.ndim > 3 and array.strides[-1] == array.itemsize else 0
    return 0 < run < 256 and array.strides[-2] != run * array.itemsize


def rows_first(array: Array) -> Array:
    """A network's array as the data has it: (rows, features) or (rows, height, width, channels)."""
    return array.T if array.ndim == 2 else array.transpose(3, 0, 2, 1)


def by_channel(array: Array) -> Array:
    """(height, channels, the rest), which a (channels, 1) column broadcasts over. Flat features are channels."""
    return array[None] if array.ndim == 2 else view(array, *array.shape[:2], -1)


def same_values(one: Shape, other: Shape) -> bool:
    """Whether rows of these shapes can stand for each other: equal but for axes of 1, or one of them flat."""
    first, second = ([size for size in shape if size > 1] for shape in (one, other))
    return first == second or (math.prod(one) == math.prod(other) and min(len(first), len(second)) == 1)


def blocks(stop: int, start: int = 0, most: float = math.inf) -> list[slice]:
    """A range in blocks, or in multiples of them if there would be more than `most`."""
    size = BLOCK * max(1, math.ceil((stop - start) / BLOCK / most))
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def even_shares(total: int, parts: int, multiple: int = 1) -> list[slice]:
    """Up to `parts` consecutive, non-empty ranges of nearly equal length."""
    units = -(-total // multiple)
    parts = min(parts, units)
    edges = [min(total, -(-units * part // parts) * multiple) for part in range(parts)]
    return [slice(start, stop) for start, stop in zip(edges, [*edges[1:], total][:parts], strict=True)]
