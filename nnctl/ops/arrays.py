"""Arrays and shapes. The batch is the first axis, and channels are the last."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

CACHE_LINE = 64


class Batch(NamedTuple):
    x: Array  # (rows, inputs)
    y: Array | None = None  # (rows, outputs), unless the inputs are the targets
    weights: Array | None = None  # (rows, 1), of each row's loss
    folds: Array | None = None  # (rows, 1): the member of an ensemble that does not train on each row

    def map(self, function: Callable[[Array], Array]) -> "Batch":
        return Batch(function(self.x), *(None if each is None else function(each) for each in self[1:]))

    def at(self, index: int | slice | None) -> "Batch":
        return self.map(lambda values: values[index])


def aligned(shape: Shape, dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def flat_rows(x: Array) -> Array:
    """(batch, values), also for a batch without rows, as an MPI rank may have."""
    return x.reshape(len(x), math.prod(x.shape[1:]))


def describe_shape(shape: Shape) -> str:
    return " x ".join(map(str, shape)) or "1"


def same_values(one: Shape, other: Shape) -> bool:
    """Whether rows of these shapes can stand for each other: equal but for axes of 1, or one of them flat."""
    first, second = ([size for size in shape if size > 1] for shape in (one, other))
    return first == second or (math.prod(one) == math.prod(other) and min(len(first), len(second)) == 1)


def even_shares(total: int, parts: int) -> list[slice]:
    """Up to `parts` consecutive, non-empty ranges of nearly equal length."""
    parts = min(parts, total)
    return [slice(-(-total * part // parts), -(-total * (part + 1) // parts)) for part in range(parts)]
