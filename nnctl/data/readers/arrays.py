"""NumPy, IDX and MATLAB files. Nothing in them is ever unpickled."""

import math
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from nnctl.core.arrays import Array, Shape
from nnctl.data.columns import Column, collected, joined
from nnctl.data.keys import names_split_or_target
from nnctl.data.readers.base import (
    ArrayFile,
    Loaded,
    Reading,
    Stored,
    file_identity,
    reporting,
    without_row_axis,
)
from nnctl.data.readers.compression import unpacked, zip_members
from nnctl.data.rows import BLOCK_BYTES
from nnctl.events import Working

NPY = b"\x93NUMPY"
IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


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


def _blocks(name: str, opener: Callable[[], IO[bytes]], reading: Reading) -> Iterator[Array]:
    with opener() as stream:
        (rows, *row_shape), by_column, dtype = read_header(stream)
        row_bytes = math.prod(row_shape) * dtype.itemsize
        step = rows if by_column else max(1, BLOCK_BYTES // row_bytes)
        for start in range(0, rows, step):
            count = min(step, rows - start)
            reading.emit(Working(f"reading {name}", start, rows))
            values = np.frombuffer(stream.read(count * row_bytes), dtype)
            yield values.reshape((count, *row_shape), order="F" if by_column else "C")


class _Mapped(Stored):
    """A plain .npy file. It is mapped anew for each read, so that pages already read are let go."""

    def __init__(self, path: Path, header: Header) -> None:
        super().__init__(str(path), file_identity(path), header.shape, header.dtype)

    def read(self, rows: slice) -> Array:
        with reporting(self, ValueError):
            return np.array(np.load(self.name, mmap_mode="r")[rows], order="C")


class Bundle(ArrayFile):
    """Files of one array each, keyed by their names. Numbered files, or files all alike, are parts of one array."""

    def __init__(self, paths: Sequence[Path], reading: Reading) -> None:
        self._reading, self._headers = reading, dict[Path, Header]()
        for path in paths:
            with reporting(path, ValueError), unpacked(path) as stream:
                self._headers[path] = read_header(stream)
        names = {path: re.sub(r"([-.]idx\d-\w+|\.npy|\.idx)?(\.(gz|bz2|xz|zip))?$", "", path.name) for path in paths}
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

    def _part(self, path: Path) -> Stored:
        header = self._headers[path]
        with path.open("rb") as file:
            if file.read(len(NPY)) == NPY:
                return _Mapped(path, header)
        blocks = _blocks(path.name, partial(unpacked, path), self._reading)
        return Loaded(
            str(path), file_identity(path), header.shape, header.dtype, partial(collected, blocks, self._reading.memory)
        )

    def column(self, key: str) -> Stored:
        first, *others = parts = [self._part(path) for path in self._groups[key]]
        whole = joined(parts)
        return Loaded(str(whole), first.identity, whole.shape, whole.dtype, lambda: whole) if others else first


class NpzFile(ArrayFile):
    def __init__(self, path: Path, reading: Reading) -> None:
        self._path, self._reading, self._headers = path, reading, dict[str, Header]()
        with reporting(path, ValueError, RuntimeError), zipfile.ZipFile(path) as archive:
            for member in zip_members(archive):
                with archive.open(member) as stream:
                    self._headers[member.removesuffix(".npy")] = read_header(stream)
        super().__init__(path, {key: (header.shape, header.dtype) for key, header in self._headers.items()})

    def column(self, key: str) -> Stored:
        def load() -> Column:
            with reporting(self._path, KeyError), zipfile.ZipFile(self._path) as archive:
                return collected(_blocks(key, partial(archive.open, f"{key}.npy"), self._reading), self._reading.memory)

        header = self._headers[key]
        return Loaded(f"{key} in {self._path}", (file_identity(self._path), key), header.shape, header.dtype, load)


def _is_one_text(cell: Any) -> bool:
    return np.size(cell) == 1 and np.asarray(cell).dtype.kind == "U"


class MatFile(ArrayFile):
    """MATLAB up to v7, whose arrays are at most 2 GB and are read whole. v7.3 is HDF5."""

    def __init__(self, path: Path) -> None:
        from scipy.io import whosmat

        self._path = path
        with reporting(path, Exception):
            super().__init__(path, {key: (without_row_axis(shape), kind) for key, shape, kind in whosmat(path)})

    def column(self, key: str) -> Stored:
        from scipy.io import loadmat

        with reporting(self._path, Exception):
            values = loadmat(self._path, variable_names=[key])[key]
        values = values.toarray() if hasattr(values, "toarray") else values
        if values.dtype == object and all(map(_is_one_text, values.flat)):
            values = np.array([cell.item() for cell in values.flat]).reshape(values.shape)  # a cell array of labels
        if values.dtype.kind == "U":  # a matrix of characters, padded with spaces
            values = np.strings.strip(values)
        values = values.reshape(without_row_axis(values.shape))
        name = f"{key} in {self._path}"
        return Loaded(name, (file_identity(self._path), key), values.shape, values.dtype, lambda: values)
