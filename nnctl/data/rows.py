"""The rows of one split."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nnctl.data.lazy_arrays import LazyArray, chunk_rows, row_bytes, stretch
from nnctl.ops.arrays import Array

BLOCK_BYTES = 4 << 20

Block = tuple[Array, Array | None]


def ranges(array: LazyArray, memory: int) -> Iterator[slice]:
    """Consecutive ranges that are quick to read: a few megabytes, or whole chunks if `memory` allows."""
    most = max(1, memory // 2 // row_bytes(array))
    rows = max(1, BLOCK_BYTES // max(row_bytes(array), 32))
    rows = min(most, rows + -rows % chunk_rows(array))
    if rows > chunk_rows(array):
        rows -= rows % chunk_rows(array)
    return (slice(start, min(start + rows, array.shape[0])) for start in range(0, array.shape[0], rows))


def spaced(blocks: Iterable[Any], total: int, count: int) -> Array:
    """Up to `count` of the blocks' `total` rows, evenly spread."""
    step = -(-total // max(count, 1))
    seen = 0
    picked = []
    for block in blocks:
        picked.append(block[-seen % step :: step].copy())
        seen += len(block)
    return np.concatenate(picked)


@dataclass(frozen=True)
class Rows:
    """The rows of `x` and `y` that `keep` marks, or all of them. Class labels are already indices."""

    x: LazyArray
    y: LazyArray | None
    keep: Array | None
    memory: int  # the bytes that reading them may take
    weights: Array | None = None  # for each row of x
    folds: Array | None = None  # for each row of x, the member of an ensemble that holds it out

    @cached_property
    def count(self) -> int:
        return self.x.shape[0] if self.keep is None else int(np.count_nonzero(self.keep))

    @property
    def in_memory(self) -> bool:
        return isinstance(self.x, np.ndarray)

    @property
    def kept_weights(self) -> Array | None:
        """Of the rows that `blocks` gives."""
        return self.weights if self.weights is None or self.keep is None else self.weights[self.keep]

    @cached_property
    def total_weight(self) -> float:
        return self.count if (weights := self.kept_weights) is None else float(weights.sum())

    def with_mean_weight_one(self) -> "Rows":
        """So that neither the learning rate nor float32 feels the weights' unit."""
        return self if self.weights is None else replace(self, weights=self.weights * (self.count / self.total_weight))

    def read(self, rows: slice) -> Block:
        return self._kept(self.x, rows), None if self.y is None else self._kept(self.y, rows)

    def _kept(self, array: LazyArray, rows: slice) -> Array:
        if self.keep is None:
            return array[rows]
        if marked := getattr(array, "marked", None):  # an array that computes its rows can skip the others
            return np.asarray(marked(rows, self.keep[rows]))
        return np.asarray(array[rows][self.keep[rows]])

    def numbers(self, rows: slice = slice(None)) -> Array:
        """Where in `x` the rows are that `read` gives."""
        numbers = np.arange(*rows.indices(self.x.shape[0]))
        return numbers if self.keep is None else numbers[self.keep[rows]]

    def part(self, share: slice) -> "Rows":
        """A range of these rows, which can be read without touching the others."""
        if share.stop - share.start == self.count:
            return self
        places = range(self.count + 1) if self.keep is None else np.append(np.flatnonzero(self.keep), len(self.keep))
        span = slice(int(places[share.start]), int(places[share.stop]))
        return Rows(
            stretch(self.x, span),
            None if self.y is None else stretch(self.y, span),
            None if self.keep is None else self.keep[span],
            self.memory,
            None if self.weights is None else self.weights[span],
            None if self.folds is None else self.folds[span],
        )

    def spaced(self, count: int) -> "Rows":
        """Up to `count` of the rows, evenly spread, in memory."""
        x, *y = (
            spaced((block[part] for block in self.blocks()), self.count, count)
            for part in range(1 + (self.y is not None))
        )
        weights = None if self.weights is None else spaced([self.kept_weights], self.count, count)
        return Rows(x, y[0] if y else None, None, self.memory, weights)

    def blocks(self) -> Iterator[Block]:
        """All the rows, in the order of the file."""
        for rows in ranges(self.x, self.memory):
            if self.keep is None or self.keep[rows].any():
                yield self.read(rows)
