"""Shuffling rows that do not fit in memory.

The file is cut into blocks of whole chunks. Each fill of the shuffle buffer takes one random block from every
stretch of the file, so that even a class-sorted file gives it all classes in proportion; its rows are then
shuffled. A thread fills one buffer while training draws from the other.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import numpy as np

from nnctl.data.lazy_arrays import LazyArray, Spooled, chunk_rows, row_bytes
from nnctl.data.rows import Block, Rows, ranges
from nnctl.ops.arrays import Array

T = TypeVar("T")

BLOCKS_PER_FILL = 256
FEWEST_BLOCKS = 32
BLOCKS_PER_CLASS = 4
INDEX_BYTES = 16  # of a row's number, and of its place in the shuffle


def prefetched(items: Iterator[T]) -> Iterator[T]:
    """Makes the next item while this one is in use. One thread is enough: h5py serialises its calls."""
    with ThreadPoolExecutor(1) as reader:
        upcoming = reader.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            upcoming = reader.submit(next, items, None)
            yield item


def _spooled(array: LazyArray, memory: int) -> LazyArray:
    return Spooled(array[rows] for rows in ranges(array, memory)) if chunk_rows(array) > 1 else array


class ShuffleBuffer:
    def __init__(self, rows: Rows, classes: int) -> None:
        # Two buffers, and a little for the block in flight.
        capacity = max(1, int(0.48 * rows.memory) // (row_bytes(rows.x) + row_bytes(rows.y) + INDEX_BYTES))
        blocks = max(FEWEST_BLOCKS, BLOCKS_PER_CLASS * classes)
        self.spools = max(chunk_rows(rows.x), chunk_rows(rows.y) // 64) > max(1, capacity // blocks)
        if self.spools:  # chunks this tall would leave too few blocks in a buffer to mix the classes
            y = None if rows.y is None else _spooled(rows.y, rows.memory)
            rows = replace(rows, x=_spooled(rows.x, rows.memory), y=y)
        chunk = chunk_rows(rows.x)
        self.block_rows = max(chunk, capacity // max(BLOCKS_PER_FILL, blocks) // chunk * chunk)
        self._rows = rows
        self._blocks = -(-rows.x.shape[0] // self.block_rows)
        self._fills = -(-self._blocks // (capacity // self.block_rows))
        size = -(-self._blocks // self._fills) * self.block_rows
        self._buffers = [
            [np.empty((size, *array.shape[1:]), array.dtype) for array in (rows.x, rows.y) if array is not None]
            for _ in range(2)
        ]

    def epoch(self, random: "np.random.Generator") -> Iterator[tuple[Block, Array]]:
        """Every row once, with its number. A buffer is overwritten when the one after the next is asked for."""
        stretches = -(-self._blocks // self._fills)
        grid = random.permuted(np.arange(stretches * self._fills).reshape(stretches, -1), axis=1)
        for index, blocks in enumerate(grid.T):
            buffers, filled = self._buffers[index % 2], 0
            starts = (blocks[blocks < self._blocks] * self.block_rows).tolist()
            spans = [slice(start, start + self.block_rows) for start in starts]
            for span in spans:
                block = self._rows.read(span)
                for buffer, values in zip(buffers, block, strict=False):
                    buffer[filled : filled + len(block[0])] = values
                filled += len(block[0])
            x, *y = (buffer[:filled] for buffer in buffers)
            yield (x, y[0] if y else None), np.concatenate([self._rows.numbers(span) for span in spans])
