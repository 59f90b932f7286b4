"""Lazy arrays: rows that may be too large to hold, read a range at a time."""

import math
import os
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, chain
from typing import Any, Protocol

import numpy as np

from nnctl.errors import InputError
from nnctl.ops.arrays import Array, Shape
from nnctl.system.files import write_all, writing

SPARSE_MEMORY = 256_000_000  # the most that rows take at once if they are `is_sparse`, as images are too


class LazyArray(Protocol):
    """A NumPy array is one too."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, rows: slice, /) -> Array: ...


def row_bytes(array: LazyArray | None) -> int:
    return 0 if array is None else math.prod(array.shape[1:]) * array.dtype.itemsize


def chunk_rows(array: LazyArray | None) -> int:
    """How many rows must be decoded together to get any one of them."""
    return getattr(array, "chunk_rows", 1)


def is_sparse(array: LazyArray) -> bool:
    """Whether its rows are stored in far less memory than they take once they are read."""
    if isinstance(array, Joined):
        return any(map(is_sparse, array.parts))
    source = getattr(array, "source", None)
    return getattr(array, "is_sparse", False) or bool(source and is_sparse(source))


def locate(array: LazyArray, row: int) -> str:
    """A row's place, as a user would look it up."""
    if place := getattr(array, "place", None):
        return str(place(row))
    if isinstance(array, Joined):
        index = int(np.searchsorted(array.starts, row, side="right")) - 1
        return locate(array.parts[index], row - array.starts[index])
    if source := getattr(array, "source", None):
        return locate(source, row)
    remark = array.remark_on(row) if hasattr(array, "remark_on") else ""
    return f"row {row} (counting from 0) of {array}{remark}"


class Joined:
    """Several arrays, one after another."""

    def __init__(self, parts: Sequence[LazyArray]) -> None:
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


def joined(parts: Sequence[LazyArray]) -> LazyArray:
    first = parts[0]
    for part in parts:
        if part.shape[1:] != first.shape[1:] or (part.dtype.kind in "SO") != (first.dtype.kind in "SO"):
            raise InputError(
                f"cannot join {first}, {first.shape} of {first.dtype}, and {part}, {part.shape} of {part.dtype}"
            )
    return Joined(parts) if len(parts) > 1 else first


class _Stretch:
    def __init__(self, array: LazyArray, span: slice) -> None:
        self._array = array
        self._start = span.start
        self.chunk_rows = chunk_rows(array)
        self.shape = (span.stop - span.start, *array.shape[1:])
        self.dtype = array.dtype

    def __getitem__(self, rows: slice) -> Array:
        first, stop, _ = rows.indices(self.shape[0])
        return self._array[self._start + first : self._start + stop]


def stretch(array: LazyArray, span: slice) -> LazyArray:
    """A range of an array's rows, not yet read."""
    return array[span] if isinstance(array, np.ndarray) else _Stretch(array, span)


class Named:
    """An array that messages can speak of. `place` tells where a row came from, if not from the row of that number."""

    def __init__(self, array: LazyArray, name: str, place: Callable[[int], str] | None = None) -> None:
        self.place = place
        self.array = array
        self._name = name
        self.shape = array.shape
        self.dtype = array.dtype

    def __str__(self) -> str:
        return self._name

    def __getitem__(self, rows: slice) -> Array:
        return self.array[rows]


class Coded:
    """Text, kept as indices into its distinct values."""

    def __init__(self, codes: Array, texts: Sequence[str]) -> None:
        self.codes = codes
        self.texts = np.array([text.encode() for text in texts])
        self.shape, self.dtype = codes.shape, self.texts.dtype

    def __getitem__(self, rows: slice) -> Array:
        return np.asarray(self.texts[self.codes[rows]])


class Spooled:
    """Blocks of rows in a nameless temporary file, where any range is cheap to read."""

    def __init__(self, blocks: Iterable[Array] = ()) -> None:
        self._what = f"a temporary copy of the data in {tempfile.gettempdir()} (set TMPDIR to move it)"
        self.shape: Shape = (0,)
        with writing(self._what):
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for block in blocks:
            self.append(block)

    def append(self, block: Array) -> None:
        self.shape = (self.shape[0] + len(block), *block.shape[1:])
        self.dtype = block.dtype
        with writing(self._what):
            self._file.seek(0, os.SEEK_END)  # it may have been read since
            write_all(self._file, np.ascontiguousarray(block).view(np.uint8).ravel().data)

    def __getitem__(self, rows: slice) -> Array:
        first, stop, _ = rows.indices(self.shape[0])
        self._file.seek(first * row_bytes(self))
        values = np.fromfile(self._file, self.dtype, (stop - first) * math.prod(self.shape[1:]))
        return values.reshape(-1, *self.shape[1:])


def collected(blocks: Iterable[Array], memory: int) -> LazyArray:
    """Blocks of rows as one array: in memory if it fits there twice, as it must to be joined."""
    held = deque[Array]()
    size = 0
    blocks = iter(blocks)
    for block in blocks:
        held.append(block.copy())  # its maker may use the memory again
        size += block.nbytes
        if 2 * size > memory:
            return Spooled(chain((held.popleft() for _ in range(len(held))), blocks))
    return np.concatenate(held)
