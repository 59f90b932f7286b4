"""Batches for a GPU, which either holds all the rows and gathers them itself, or is sent them as it goes."""

import math
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from nnctl.data.augmentation import Augmentation
from nnctl.data.batches import Batches, is_plain
from nnctl.data.rows import Rows
from nnctl.data.streaming import prefetched
from nnctl.data.transforms import InputTransform, TargetTransform
from nnctl.ops.arrays import Array, Batch
from nnctl.ops.rows import take_rows


class PrefetchedBatches(Batches):
    """A thread gathers the next stack while the card works on this one."""

    stack_bytes = 1 << 25

    def stacks(self, number: int = 0) -> Iterator[Batch]:
        return prefetched(stack.map(np.copy) for stack in super().stacks(number))


class ResidentBatches(Batches):
    """In place of its values, each row of a batch has its number, and then any `choices` of augmentation."""

    stack_bytes = sys.maxsize  # the host gathers nothing

    def __init__(self, rows: Rows, encoder: InputTransform, *arguments: Any, **options: Any) -> None:
        options["as_stored"] = True
        super().__init__(rows, encoder, *arguments, **options)
        self._rescale, self.rescaling = self.rescaling, None  # it must come before the moves, whose padding is 0

    @staticmethod
    def fit(rows: Rows, encoder: InputTransform, head: TargetTransform, itemsize: int, card_bytes: int) -> bool:
        """Whether the rows take at most half of the card, and their targets at most half of the host's allowance."""
        stored = rows.x.dtype
        inputs = rows.x.shape[0] * math.prod(encoder.shape) * (stored.itemsize if is_plain(stored) else itemsize)
        targets = 0 if rows.y is None else rows.x.shape[0] * math.prod(head.shape) * itemsize
        is_one_block = isinstance(rows.x, np.ndarray) and rows.x.flags.c_contiguous  # unlike overlapping windows
        return is_one_block and rows.count > 0 and inputs + targets <= card_bytes // 2 and targets <= rows.memory // 2

    @cached_property
    def _inputs(self) -> Array:
        return np.ascontiguousarray(self._transforms[0](self.rows.x[:]))

    @cached_property
    def _targets(self) -> Array | None:
        if self.rows.y is None:
            return None
        kept = slice(None) if self.rows.keep is None else self.rows.keep  # the others may be of no class
        ready = self._transforms[1](self.rows.y[:][kept])
        targets = np.zeros((self.rows.x.shape[0], ready.shape[1]), ready.dtype)
        targets[kept] = ready
        return targets

    def stacks(self, number: int = 0) -> Iterator[Batch]:
        *_, order = next(self._drawn(number))
        for shape in self._stack_shapes():
            taken, order = np.split(order, [math.prod(shape)])
            numbers = taken.reshape(shape)
            yield self._batch(numbers[..., None], None, numbers)

    def gather(self, augmentation: Augmentation | None, rows: Array) -> Batch:
        """A batch's values, ready for the network. This is part of the compiled step."""
        numbers = rows[:, 0].astype(np.int64)
        x = take_rows(numbers, self._inputs)
        x = self._rescale(x) if self._rescale else x
        x = augmentation.changed(x, rows[:, 1:]) if augmentation else x
        return Batch(x, None if self._targets is None else take_rows(numbers, self._targets))
