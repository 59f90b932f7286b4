"""Batches of network-ready values. Rows stay in their stored type until they are drawn."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from nnctl.core.arrays import Array, aligned
from nnctl.core.rounds import Batch
from nnctl.data.columns import Column
from nnctl.data.preprocessing import Preprocessing
from nnctl.data.rows import Block, Rows
from nnctl.data.streaming import Pools, prefetched

GATHER_VALUES = 1 << 16  # small batches are gathered and scaled many at a time, up to this


class _Tray:
    """Raw rows of one column as they are gathered, and their transformed values."""

    def __init__(self, column: Column, ready: Array, transform: Callable[[Array, Array], None]) -> None:
        self.raw = np.empty((len(ready), *column.shape[1:]), column.dtype)
        self._ready, self._transform = ready, transform

    def serve(self, rows: int) -> Array:
        self._transform(self.raw[:rows], self._ready[:rows])
        return self._ready[:rows]


class Batches:
    """With a `seed`, each epoch has its own shuffle; without one, rows come in the order of the file."""

    def __init__(
        self, rows: Rows, preprocessing: Preprocessing, batch_rows: int, dtype: DTypeLike, seed: int | None = None
    ) -> None:
        self.rows, self.seed, self.batch_rows = rows, seed, min(batch_rows, rows.count)
        self.per_epoch = -(-rows.count // self.batch_rows)
        inputs, outputs, dtype = (
            math.prod(preprocessing.input_shape),
            math.prod(preprocessing.output_shape),
            np.dtype(dtype),
        )
        self._capacity = self.batch_rows * max(1, GATHER_VALUES // (self.batch_rows * (inputs + outputs)))
        transform = preprocessing.inputs.transformer(inputs, rows.x.dtype, dtype)
        self._trays = [_Tray(rows.x, aligned((self._capacity, inputs), dtype), transform)]
        if rows.y is not None:
            transform = preprocessing.target_transformer(rows.y.dtype, dtype)
            self._trays.append(_Tray(rows.y, aligned((self._capacity, outputs), dtype), transform))
        streams = seed is not None and not rows.in_memory
        self.pools = Pools(rows, len(preprocessing.classes or ())) if streams else None

    def epoch(self, number: int = 0) -> Iterator[Batch]:
        """Every row once. A batch is valid until the next is asked for."""
        filled = 0
        for block, order in self._drawn(number):
            while len(order):
                taken, order = order[: self._capacity - filled], order[self._capacity - filled :]
                for tray, values in zip(self._trays, block, strict=False):
                    assert values is not None
                    values.take(taken, 0, tray.raw[filled : filled + len(taken)], "clip")  # "raise" would copy
                filled = (filled + len(taken)) % self._capacity
                if not filled:
                    yield from self._serve(self._capacity)
        yield from self._serve(filled)

    def _drawn(self, epoch: int) -> Iterator[tuple[Block, Array]]:
        """Blocks in memory, each with the order in which to take its rows."""
        rows, random = self.rows, np.random.default_rng([self.seed or 0, epoch, 1])
        if rows.in_memory:
            order = np.arange(rows.count) if rows.keep is None else np.flatnonzero(rows.keep)
            if self.seed is not None:
                random.shuffle(order)
            yield (rows.x[:], None if rows.y is None else rows.y[:]), order
        elif self.pools:
            for block in prefetched(self.pools.epoch(random.spawn(1)[0])):
                yield block, random.permutation(len(block[0]))
        else:
            for block in prefetched(rows.blocks()):
                yield block, np.arange(len(block[0]))

    def _serve(self, rows: int) -> Iterator[Batch]:
        if not rows:
            return
        x, *y = (tray.serve(rows) for tray in self._trays)
        for start in range(0, rows, self.batch_rows):
            stop = start + self.batch_rows
            yield x[start:stop], y[0][start:stop] if y else None
