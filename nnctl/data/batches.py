"""Batches of network-ready values. Rows stay in their stored type until they are drawn."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import DTypeLike

from nnctl.core.arrays import Array, aligned
from nnctl.core.step.rounds import Batch
from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.rows import Block, Rows
from nnctl.data.streaming import ShuffleBuffer, prefetched
from nnctl.data.transforms import InputTransform, TargetTransform, Transform
from nnctl.system.ranks import ALONE, World

GATHER_VALUES = 1 << 16  # small batches are gathered and scaled many at a time, up to this


def _length(share: slice) -> int:
    return int(share.stop - share.start)


class _StagingBuffer:
    """Raw rows of one array as they are gathered, and their values after a `transform`, if there is one."""

    def __init__(self, array: LazyArray, ready: Array, transform: Transform | None) -> None:
        self.raw = np.empty((len(ready), *array.shape[1:]), array.dtype)
        self._ready = ready
        self._transform = transform
        self.ready_bytes = ready[0].nbytes

    def ready(self, rows: int) -> Array:
        if not self._transform:
            return self.raw.reshape(self._ready.shape)[:rows]
        self._transform(self.raw[:rows], self._ready[:rows])
        return self._ready[:rows]


class Batches:
    """With a `seed`, each epoch has its own shuffle; without one, rows come in the order of the file.

    With `no_lone_row`, a last batch of one row joins the batch before it. Inputs that come `as_stored` still
    need `rescaling`. In a `world` of several ranks, each gets its share of every batch: of the same batches as one
    process would draw if the rows are in memory, and otherwise from a stretch of the file that it alone reads.
    """

    def __init__(
        self,
        rows: Rows,
        encoder: InputTransform,
        head: TargetTransform,
        batch_rows: int,
        dtype: DTypeLike,
        seed: int | None = None,
        *,
        no_lone_row: bool = False,
        as_stored: bool = False,
        world: World = ALONE,
    ) -> None:
        self.seed = seed
        self.batch_rows = max(1, min(batch_rows, rows.count))
        self._world = world
        spare = int(no_lone_row and rows.count % self.batch_rows == 1)
        self.per_epoch = -(-(rows.count - spare) // self.batch_rows)
        self.last_rows = rows.count - (self.per_epoch - 1) * self.batch_rows
        self._share = world.share(self.batch_rows)
        self._last_share = world.share(self.last_rows)
        if world.size > 1 and not rows.in_memory:
            whole = self.per_epoch - 1
            usual = self._share
            last = self._last_share
            rows = rows.part(slice(whole * usual.start + last.start, whole * usual.stop + last.stop))
        self.rows = rows
        inputs, outputs = math.prod(encoder.shape), math.prod(head.shape)
        self._at_once = max(1, GATHER_VALUES // (self.batch_rows * (inputs + outputs)))
        capacity = self._at_once * _length(self._share) + 1 + spare
        dtype = np.dtype(dtype)
        rescaling = encoder.scaling.rescaling(inputs, rows.x.dtype, dtype)
        self.rescaling = rescaling if as_stored else None
        self._staging = [_StagingBuffer(rows.x, aligned((capacity, inputs), dtype), None if as_stored else rescaling)]
        if rows.y is not None:
            transform = head.transform(rows.y.dtype, dtype)
            self._staging.append(_StagingBuffer(rows.y, aligned((capacity, outputs), dtype), transform))
        streams = seed is not None and not rows.in_memory and rows.count > 0
        self.shuffle_buffer = ShuffleBuffer(rows, len(head.classes or ())) if streams else None

    def epoch(self, number: int = 0) -> Iterator[Batch]:
        """Every row once. A batch is valid until the next is asked for."""
        drawn, order = self._drawn(number), np.empty(0, int)
        for first in range(0, self.per_epoch, self._at_once):
            sizes = [_length(self._share)] * min(self._at_once, self.per_epoch - first)
            if first + len(sizes) == self.per_epoch:
                sizes[-1] = _length(self._last_share)
            filled, wanted = 0, sum(sizes)
            while filled < wanted:
                if not len(order):
                    block, order = next(drawn)
                taken, order = order[: wanted - filled], order[wanted - filled :]
                for buffer, values in zip(self._staging, block, strict=False):
                    assert values is not None
                    values.take(taken, 0, buffer.raw[filled : filled + len(taken)], "clip")  # "raise" would copy
                filled += len(taken)
            x, *y = (buffer.ready(filled) for buffer in self._staging)
            for start, stop in pairwise(accumulate(sizes, initial=0)):
                yield x[start:stop], y[0][start:stop] if y else None

    def reusable(self) -> Callable[[], Iterable[Batch]]:
        """For going through the same batches many times: they are kept ready, if memory allows."""
        row_bytes = sum(buffer.ready_bytes for buffer in self._staging)
        if not self.rows.in_memory or self.rows.count * row_bytes > self.rows.memory // 2:
            return self.epoch
        return cache(lambda: [(x.copy(), None if y is None else y.copy()) for x, y in self.epoch()])

    def _drawn(self, epoch: int) -> Iterator[tuple[Block, Array]]:
        """Blocks in memory, each with the order in which to take its rows."""
        rows = self.rows
        random = np.random.default_rng([self.seed or 0, epoch, 1])
        if rows.in_memory:
            order = np.arange(rows.count) if rows.keep is None else np.flatnonzero(rows.keep)
            if self.seed is not None:
                random.shuffle(order)
            if self._world.size > 1:
                usual = order[: -self.last_rows].reshape(-1, self.batch_rows)
                last = order[-self.last_rows :]
                order = np.append(usual[:, self._share], last[self._last_share])
            yield (rows.x[:], None if rows.y is None else rows.y[:]), order
        elif self.shuffle_buffer:
            for block in prefetched(self.shuffle_buffer.epoch(random.spawn(self._world.size)[self._world.rank])):
                yield block, random.permutation(len(block[0]))
        else:
            for block in prefetched(rows.blocks()):
                yield block, np.arange(len(block[0]))
