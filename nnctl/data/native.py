"""Writing HDF5, so that a file appears whole or not at all."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.rows import BLOCK_BYTES, Rows
from nnctl.events import Listener, Progressed, ignore
from nnctl.ops.arrays import Array
from nnctl.system.files import atomically, write_all

CHUNK_BYTES = 1 << 20
FORMAT = 2  # which added dates, booleans and notations to a table's schema
FORMAT_ATTRIBUTE = "nnctl_format"  # files of format 1 lack it


class _Forbearing(io.FileIO):
    """Keeps a failed write to itself until the file is closed: HDF5 can crash after one."""

    failure: OSError | None = None

    def write(self, content: Any, /) -> int:
        try:
            if not self.failure:
                write_all(self, content)
        except OSError as error:
            self.failure = error
        return memoryview(content).nbytes

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0


@contextmanager
def native_file(path: Path) -> Iterator[h5py.File]:
    with atomically(path) as partial, _Forbearing(partial, "w+") as stream:
        try:
            with h5py.File(stream, "w", rdcc_nbytes=0) as file:
                file.attrs[FORMAT_ATTRIBUTE] = FORMAT
                yield file
        finally:
            if stream.failure:  # the cause of whatever else went wrong after it
                raise stream.failure


def write_column(
    file: h5py.File, key: str, column: LazyArray, keep: Array | None = None, emit: Listener = ignore
) -> h5py.Dataset:
    if isinstance(grown := getattr(column, "array", None), h5py.Dataset) and keep is None:
        file[key] = grown
        return grown
    rows, done = Rows(column, None, keep, 64 * BLOCK_BYTES), 0
    dataset = file.create_dataset(key, (rows.count, *column.shape[1:]), column.dtype)
    for block, _ in rows.blocks():
        emit(Progressed(f"writing {key}", done, rows.count))
        dataset[done : done + len(block)] = block
        done += len(block)
    return dataset


def grow_dataset(file: h5py.File, blocks: Iterable[Array]) -> h5py.Dataset:
    """Rows whose number is not known yet, as an array without a name."""
    dataset = None
    for block in blocks:
        if dataset is None:
            row_shape, chunk = block.shape[1:], min(len(block), max(1, CHUNK_BYTES // block[0].nbytes))
            dataset = file.create_dataset(
                None,
                (0, *row_shape),
                block.dtype,
                maxshape=(None, *row_shape),
                chunks=(chunk, *row_shape),
                fill_time="never",
            )
        dataset.resize(len(dataset) + len(block), 0)
        dataset[-len(block) :] = block
    return dataset
