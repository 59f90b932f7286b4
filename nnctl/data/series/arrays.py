"""Lazy arrays over the steps of series. None of them stores a window."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnctl.data.lazy_arrays import LazyArray, chunk_rows
from nnctl.data.rows import ranges
from nnctl.ops.arrays import Array, flat_rows

MEMORY = 1 << 26  # for a pass over the steps


def has_a_value(x: LazyArray) -> Array:
    """Marks the steps that are not NaN in every channel."""
    return np.concatenate([~np.isnan(x[rows]).all(axis=1) for rows in ranges(x, MEMORY)])


class Channels:
    """Some columns of several arrays, side by side."""

    def __init__(self, arrays: Sequence[LazyArray], columns: Sequence[int], name: object) -> None:
        self._arrays = arrays
        self._columns = list(columns)
        self._name = str(name)
        self.shape = (arrays[0].shape[0], len(columns))
        self.dtype = np.result_type(np.float32, *(array.dtype for array in arrays))
        self.chunk_rows = max(map(chunk_rows, arrays))

    def __str__(self) -> str:
        return self._name

    def __getitem__(self, rows: slice) -> Array:
        values = np.hstack([flat_rows(array[rows]) for array in self._arrays], dtype=self.dtype)
        return values.take(self._columns, axis=1)


class Unrolled:
    """(rows · length, channels), from rows of `length` steps each."""

    def __init__(self, rows: LazyArray) -> None:
        self._rows = rows
        self._length = rows.shape[1]
        self.shape = (rows.shape[0] * self._length, math.prod(rows.shape[2:]))
        self.dtype = rows.dtype

    def __str__(self) -> str:
        return f"the steps of {self._rows}"

    def __getitem__(self, steps: slice) -> Array:
        start, stop, _ = steps.indices(self.shape[0])
        first = start // self._length
        values = self._rows[first : -(-stop // self._length)].reshape(-1, self.shape[1])
        return values[start - first * self._length : stop - first * self._length]


class Windows:
    """(count, length, channels): each row holds the steps from one of `starts` on. A range of rows is a view."""

    def __init__(self, steps: LazyArray, starts: range, length: int, place: Callable[[int], str]) -> None:
        self._steps = steps
        self._starts = starts
        self.place = place
        self.shape = (len(starts), length, steps.shape[1])
        self.dtype = steps.dtype

    def __str__(self) -> str:
        return str(self._steps)

    def __getitem__(self, rows: slice) -> Array:
        starts, length = self._starts[rows], self.shape[1]
        if not starts:
            return np.empty((0, *self.shape[1:]), self.dtype)
        steps = self._steps[starts[0] : starts[-1] + length]
        return sliding_window_view(steps, length, axis=0)[:: starts.step].swapaxes(1, 2)


class Padded:
    """(series, length, channels + 1). Each repeats its last step, and the further channel is 1 for its real ones."""

    def __init__(self, steps: LazyArray, bounds: Array, length: int, place: Callable[[int], str]) -> None:
        self._steps = steps
        self._bounds = bounds
        self.place = place
        self.shape = (len(bounds) - 1, length, steps.shape[1] + 1)
        self.dtype = steps.dtype

    def __str__(self) -> str:
        return str(self._steps)

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        bounds = self._bounds[start : stop + 1]
        values = self._steps[bounds[0] : bounds[-1]]
        ends = bounds[1:, None] - bounds[0]
        steps = bounds[:-1, None] - bounds[0] + np.arange(self.shape[1])
        return np.concatenate([values[np.minimum(steps, ends - 1)], (steps < ends)[..., None]], axis=2)
