"""NumPy and IDX files. Nothing in them is ever unpickled."""

import math
import os
import re
import weakref
import zipfile
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from nnctl.data.keys import names_split_or_target
from nnctl.data.lazy_arrays import LazyArray, collected, joined
from nnctl.data.readers.base import (
    ArrayFile,
    ReadOptions,
    Stored,
    file_identity,
    reporting,
)
from nnctl.data.readers.compression import ZIP, unpacked, zip_members
from nnctl.data.readers.sparse import load_sparse_npz
from nnctl.data.rows import BLOCK_BYTES
from nnctl.errors import InputError
from nnctl.events import Progressed
from nnctl.ops.arrays import Array, Shape

NPY = b"\x93NUMPY"
IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
SPARSE_MEMBERS = {"format.npy", "shape.npy", "data.npy"}  # of what scipy.sparse.save_npz writes
MOST_KEPT_OPEN = 64  # files of one source; a process may have as few as 256 open


class Header(NamedTuple):
    shape: Shape
    by_column: bool
    dtype: np.dtype[Any]


def is_idx(start: bytes) -> bool:
    return len(start) > 7 and start[:2] == b"\0\0" and start[2] in IDX_TYPES and 1 <= start[3] <= 5


def read_header(stream: IO[bytes]) -> Header:
    start = stream.read(8)
    if is_idx(start):
        shape = np.frombuffer(start[4:] + stream.read(4 * start[3] - 4), ">u4", start[3])
        return Header(tuple(shape.tolist()), False, np.dtype(IDX_TYPES[start[2]]))
    if not start.startswith(NPY):
        raise ValueError("it holds something other than arrays")
    read = np.lib.format.read_array_header_1_0 if start[6:7] == b"\1" else np.lib.format.read_array_header_2_0
    return Header(*read(stream))


def is_sparse_npz(path: Path) -> bool:
    with path.open("rb") as file:
        if not file.read(4).startswith(ZIP):
            return False
        with zipfile.ZipFile(file) as archive:
            return set(archive.namelist()) >= SPARSE_MEMBERS


def _header_of(path: Path) -> Header:
    with reporting(path, ValueError):
        if is_sparse_npz(path):
            with np.load(path) as arrays, arrays.zip.open("data.npy") as values:
                return Header(tuple(arrays["shape"].tolist()), False, read_header(values).dtype)
        with unpacked(path) as stream:
            return read_header(stream)


class _Sequential(Stored):
    """An array that can only be read from its start, as a compressed one."""

    def __init__(
        self, name: str, identity: Hashable, header: Header, opener: Callable[[], IO[bytes]], options: ReadOptions
    ) -> None:
        super().__init__(name, identity, header.shape, header.dtype)
        self._opener = opener
        self._options = options

    @cached_property
    def _column(self) -> LazyArray:
        return collected(self._with_progress(), self._options.memory)

    def read(self, rows: slice) -> Array:
        return self._column[rows]

    def _with_progress(self) -> Iterator[Array]:
        step = max(1, BLOCK_BYTES // (math.prod(self.shape[1:]) * self.dtype.itemsize))
        for index, block in enumerate(self.blocks(step)):
            self._options.emit(Progressed(f"reading {self}", index * step, self.shape[0]))
            yield block

    def blocks(self, rows: int) -> Iterator[Array]:
        with reporting(self, ValueError, KeyError), self._opener() as stream:
            shape, by_column, dtype = read_header(stream)
            row_bytes = math.prod(shape[1:]) * dtype.itemsize
            if by_column:  # each row is then spread over the whole file
                whole = np.frombuffer(stream.read(shape[0] * row_bytes), dtype).reshape(shape, order="F")
                yield from (whole[start : start + rows] for start in range(0, shape[0], rows))
                return
            for start in range(0, shape[0], rows):
                count = min(rows, shape[0] - start)
                yield np.frombuffer(stream.read(count * row_bytes), dtype).reshape(count, *shape[1:])


def _stamp(file: IO[bytes]) -> tuple[int, int, int]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns


class _Mapped(Stored):
    """A plain .npy file. It is mapped anew for each read, so that pages already read are let go.

    While it is kept open, another file may take its name. Any other change to it is refused.
    """

    def __init__(self, path: Path, header: Header, *, keep_open: bool) -> None:
        super().__init__(str(path), file_identity(path), header.shape, header.dtype)
        self._path = path.absolute()
        self._header = header
        self._file = path.open("rb") if keep_open else None
        if self._file:
            weakref.finalize(self, self._file.close)
        with reporting(self, ValueError), self._opened() as file:
            self._stamp = _stamp(file)
            if read_header(file) != header:
                raise self._changed()
            self._offset = file.tell()

    def _opened(self) -> nullcontext[BufferedReader] | BufferedReader:
        return nullcontext(self._file) if self._file else self._path.open("rb")

    def _changed(self) -> InputError:
        return InputError(f"{self} was written to while it was in use; save new data under another name")

    def read(self, rows: slice) -> Array:
        shape, by_column, dtype = self._header
        with reporting(self, ValueError), self._opened() as file:
            if _stamp(file) != self._stamp:
                raise self._changed()
            mapped = np.memmap(file, dtype, "r", self._offset, shape, "F" if by_column else "C")
            return np.array(mapped[rows], order="C")


class _Parts(Stored):
    """One array in several files."""

    def __init__(self, parts: Sequence[Stored]) -> None:
        self.source = joined(parts)
        super().__init__(str(self.source), parts[0].identity, self.source.shape, self.source.dtype)

    def read(self, rows: slice) -> Array:
        return self.source[rows]


class Bundle(ArrayFile):
    """Files of one array each, keyed by their names. Numbered files, or files all alike, are parts of one array."""

    def __init__(self, paths: Sequence[Path], options: ReadOptions) -> None:
        self._options = options
        self._headers = {path: _header_of(path) for path in paths}
        names = {path: re.sub(r"([-.]idx\d-\w+|\.np[yz]|\.idx)?(\.(gz|bz2|xz|zip))?$", "", path.name) for path in paths}
        # Files that name no split and no targets, and whose rows are alike, can only be inputs.
        plain = [path for path, name in names.items() if not names_split_or_target(name)]
        row_shapes = {self._headers[path].shape[1:] for path in plain}
        inputs = plain if len(row_shapes) == 1 and (row_shapes != {()} or len(plain) == len(paths)) else []
        self._groups: dict[str, list[Path]] = {}
        for path, name in names.items():
            unnumbered = re.sub(r"[-_]?\d+$", "", name) if len(paths) > 1 else name
            key = "x" if path in inputs else unnumbered or name
            self._groups.setdefault(key, []).append(path)
        arrays = {}
        for key, group in self._groups.items():
            shapes = [self._headers[path].shape or (0,) for path in group]
            arrays[key] = (sum(shape[0] for shape in shapes), *shapes[0][1:]), self._headers[group[0]].dtype
        super().__init__(paths[0] if len(paths) == 1 else f"{paths[0]} with {len(paths) - 1} more", arrays)
        self.aliases = {alias: key for key, group in self._groups.items() for alias in (group[0].name, str(group[0]))}

    def _part(self, path: Path, *, keep_open: bool) -> Stored:
        header = self._headers[path]
        with reporting(path), path.open("rb") as file:
            if file.read(len(NPY)) == NPY:
                return _Mapped(path, header, keep_open=keep_open)
        if is_sparse_npz(path):
            return load_sparse_npz(path)
        return _Sequential(str(path), file_identity(path), header, partial(unpacked, path), self._options)

    def stored(self, key: str) -> Stored:
        parts = [self._part(path, keep_open=len(self._headers) <= MOST_KEPT_OPEN) for path in self._groups[key]]
        return _Parts(parts) if len(parts) > 1 else parts[0]


class NpzFile(ArrayFile):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path = path
        self._options = options
        self._headers: dict[str, Header] = {}
        with reporting(path, ValueError, RuntimeError), zipfile.ZipFile(path) as archive:
            for member in zip_members(archive):
                with archive.open(member) as stream:
                    self._headers[member.removesuffix(".npy")] = read_header(stream)
        self._archive: Callable[[], zipfile.ZipFile | None] = lambda: None
        super().__init__(path, {key: (header.shape, header.dtype) for key, header in self._headers.items()})

    def _open_member(self, key: str) -> IO[bytes]:
        """The columns of a table share one open archive, which closes with the last of them."""
        archive = self._archive() or zipfile.ZipFile(self._path)
        self._archive = weakref.ref(archive)
        return archive.open(f"{key}.npy")

    def stored(self, key: str) -> Stored:
        identity = file_identity(self._path), key
        opener = partial(self._open_member, key)
        return _Sequential(f"{key} in {self._path}", identity, self._headers[key], opener, self._options)
