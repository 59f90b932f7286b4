"""Batches of network-ready values. Rows stay in their stored type until they are drawn."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnctl.data.rows import Block, Rows, ranges
from nnctl.data.streaming import ShuffleBuffer, prefetched
from nnctl.data.transforms import InputTransform, TargetTransform, Transform
from nnctl.ops.arrays import Array, Batch, aligned, flat_rows
from nnctl.system.ranks import ALONE, World


def _length(share: slice) -> int:
    return int(share.stop - share.start)


def _stacked(values: Array, shape: tuple[int, int]) -> Array:
    return values.reshape(*shape, values.shape[1])


def _gather(values: Array, rows: Array, out: Array) -> None:
    if values.flags.c_contiguous:
        values.take(rows, 0, out, "clip")  # "raise" would copy
    else:  # overlapping windows, all of which `take` would copy first
        out[...] = values[rows]


def is_plain(dtype: np.dtype[Any]) -> bool:
    """Whether compiled code can read it: in this machine's byte order, and neither half nor long double."""
    return dtype.isnative and dtype.char not in "eg"


class Batches:
    """With a `seed`, each epoch has its own shuffle; without one, rows come in the order of the file.

    With `no_lone_row`, a last batch of one row joins the batch before it. Inputs that come `as_stored` may
    still need `rescaling`. In a `world` of several ranks, each gets its share of every batch: of the same batches as
    one process would draw if the rows are in memory, and otherwise from a stretch of the file that it alone reads.
    """

    stack_bytes = 1 << 21  # small batches are gathered many at a time, up to this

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
        most_in_a_stack: int = 1024,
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
        dtype = np.dtype(dtype)
        self._ready_bytes = (inputs + outputs) * dtype.itemsize  # of a row
        rescaling = encoder.scaling.rescaling(inputs, rows.x.dtype, dtype)
        self.rescaling = rescaling if as_stored and is_plain(rows.x.dtype) else None
        self._transforms: list[Transform] = [flat_rows if self.rescaling else rescaling]
        if rows.y is not None:
            self._transforms.append(head.transform(rows.y.dtype, dtype))
        row_bytes = inputs * rows.x.dtype.itemsize + outputs * dtype.itemsize
        fitting = self.stack_bytes // (self.batch_rows * (row_bytes if self.rescaling else 4 * self._ready_bytes))
        self._stack_size = max(1, min(fitting, most_in_a_stack, self.per_epoch))
        self._capacity = self._stack_size * _length(self._share) + 1 + spare
        self._dtype = dtype
        self._numbers = np.empty(self._capacity, int)
        streams = seed is not None and not rows.in_memory and rows.count > 0
        self.shuffle_buffer = ShuffleBuffer(rows, len(head.classes or ())) if streams else None

    @cached_property
    def _staging(self) -> list[Array]:
        arrays = (each for each in (self.rows.x, self.rows.y) if each is not None)
        return [aligned((self._capacity, *each.shape[1:]), each.dtype) for each in arrays]

    def _stack_shapes(self) -> list[tuple[int, int]]:
        usual = self.per_epoch - (self.last_rows != self.batch_rows)
        shapes = [
            (min(self._stack_size, usual - first), _length(self._share)) for first in range(0, usual, self._stack_size)
        ]
        return shapes + [(1, _length(self._last_share))] * (self.per_epoch - usual)

    def stacks(self, number: int = 0) -> Iterator[Batch]:
        """An epoch in stacks of equal batches, (batches, rows, values). Each is valid until the next is asked for."""
        drawn, order = self._drawn(number), np.empty(0, int)
        for shape in self._stack_shapes():
            filled, wanted = 0, math.prod(shape)
            while filled < wanted:
                if not len(order):
                    block, numbers, order = next(drawn)
                taken, order = order[: wanted - filled], order[wanted - filled :]
                for buffer, values in zip(self._staging, block, strict=False):
                    assert values is not None
                    _gather(values, taken, buffer[filled : filled + len(taken)])
                self._numbers[filled : filled + len(taken)] = taken if numbers is None else numbers[taken]
                filled += len(taken)
            yield self._ready(filled).map(partial(_stacked, shape=shape))

    def _ready(self, count: int) -> Batch:
        x, *y = (transform(buffer[:count]) for transform, buffer in zip(self._transforms, self._staging, strict=True))
        return self._batch(x, y[0] if y else None, self._numbers[:count])

    def _batch(self, x: Array, y: Array | None, numbers: Array) -> Batch:
        rows = self.rows
        weights = None if rows.weights is None else rows.weights[numbers, None].astype(self._dtype)
        return Batch(x, y, weights, None if rows.folds is None else rows.folds[numbers, None])

    def epoch(self, number: int = 0) -> Iterator[Batch]:
        """Every row once. A batch is valid until the next is asked for."""
        for stack in self.stacks(number):
            yield from map(stack.at, range(len(stack.x)))

    def reusable(self) -> Callable[[], Iterable[Batch]]:
        """For going through the same batches many times: they are kept ready, if memory allows."""
        if not self.rows.in_memory or self.rows.count * self._ready_bytes > self.rows.memory // 2:
            return self.epoch
        return cache(lambda: [batch.map(np.copy) for batch in self.epoch()])

    def _drawn(self, epoch: int) -> Iterator[tuple[Block, Array | None, Array]]:
        """Blocks in memory, each with its rows' numbers unless it has all rows, and the order in which to take them."""
        rows = self.rows
        random = np.random.default_rng([self.seed or 0, epoch, 1])
        if rows.in_memory:
            order = rows.numbers()
            if self.seed is not None:
                random.shuffle(order)
            if self._world.size > 1:
                usual = order[: -self.last_rows].reshape(-1, self.batch_rows)
                last = order[-self.last_rows :]
                order = np.append(usual[:, self._share], last[self._last_share])
            yield (rows.x[:], None if rows.y is None else rows.y[:]), None, order
        elif self.shuffle_buffer:
            for block, numbers in prefetched(
                self.shuffle_buffer.epoch(random.spawn(self._world.size)[self._world.rank])
            ):
                yield block, numbers, random.permutation(len(numbers))
        else:
            spans = (span for span in ranges(rows.x, rows.memory) if len(rows.numbers(span)))
            for block, numbers in prefetched((rows.read(span), rows.numbers(span)) for span in spans):
                yield block, numbers, np.arange(len(numbers))
