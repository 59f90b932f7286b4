"""Columns: arrays of rows that may be too large to hold, read a range at a time."""

import math
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, Protocol

import numpy as np

from nnctl.core.arrays import Array, Shape
from nnctl.files import writing


class Column(Protocol):
    """A NumPy array is one too."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, rows: slice, /) -> Array: ...


def row_bytes(column: Column | None) -> int:
    return 0 if column is None else math.prod(column.shape[1:]) * column.dtype.itemsize


def chunk_rows(column: Column | None) -> int:
    """How many rows must be decoded together to get any one of them."""
    return getattr(column, "chunk_rows", 1)


def locate(column: Column, row: int) -> str:
    """A row's place, as a user would look it up."""
    if isinstance(column, Joined):
        index = int(np.searchsorted(column.starts, row, side="right")) - 1
        return locate(column.parts[index], row - column.starts[index])
    if source := getattr(column, "source", None):
        return locate(source, row)
    return f"row {row} (counting from 0) of {column}"


class Joined:
    """Several columns, one after another."""

    def __init__(self, parts: Sequence[Column]) -> None:
        self.parts = parts
        *self.starts, rows = accumulate((part.shape[0] for part in parts), initial=0)
        self.shape = (rows, *parts[0].shape[1:])
        self.dtype = np.result_type(*(part.dtype for part in parts))
        self.chunk_rows = max(map(chunk_rows, parts))

    def __str__(self) -> str:
        return f"{self.parts[0]} and {len(self.parts) - 1} more"

    def __getitem__(self, rows: slice) -> Array:
        first, stop, _ = rows.indices(self.shape[0])
        joined = np.empty((stop - first, *self.shape[1:]), self.dtype)
        for start, part in zip(self.starts, self.parts, strict=True):
            low, high = max(first, start), min(stop, start + part.shape[0])
            if low < high:
                joined[low - first : high - first] = part[low - start : high - start]
        return joined


class Spooled:
    """A column copied to a nameless temporary file, where any range is cheap to read."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any], blocks: Iterable[Array]) -> None:
        self.shape, self.dtype = shape, dtype
        with writing(f"a temporary copy of the data in {tempfile.gettempdir()} (set TMPDIR to move it)"):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            for block in blocks:
                self._file.write(np.ascontiguousarray(block).data)
            self._file.flush()

    def __getitem__(self, rows: slice) -> Array:
        first, stop, _ = rows.indices(self.shape[0])
        self._file.seek(first * row_bytes(self))
        content = self._file.read((stop - first) * row_bytes(self))
        return np.frombuffer(content, self.dtype).reshape(-1, *self.shape[1:])


def gathered(shape: Shape, dtype: np.dtype[Any], blocks: Iterable[Array], memory: int) -> Column:
    """Blocks of rows as one column: in memory if it fits there."""
    if math.prod(shape) * dtype.itemsize > memory:
        return Spooled(shape, dtype, blocks)
    column, filled = np.empty(shape, dtype), 0
    for block in blocks:
        column[filled : filled + len(block)] = block.reshape(-1, *shape[1:])
        filled += len(block)
    return column
