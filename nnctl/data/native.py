"""Writing HDF5, so that a file appears whole or not at all."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from nnctl.core.arrays import Array
from nnctl.data.columns import Column
from nnctl.data.rows import BLOCK_BYTES, Rows
from nnctl.events import Listener, Working, ignore
from nnctl.files import atomically


class _Forbearing(io.FileIO):
    """Keeps a failed write to itself until the file is closed: HDF5 can crash after one."""

    failure: OSError | None = None

    def write(self, content: Any, /) -> int:
        rest = whole = memoryview(content).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0


@contextmanager
def native_file(path: Path) -> Iterator[h5py.File]:
    with atomically(path) as partial, _Forbearing(partial, "w+") as stream:
        with h5py.File(stream, "w") as file:
            yield file
        if stream.failure:
            raise stream.failure


def write_column(
    file: h5py.File, key: str, column: Column, keep: Array | None = None, emit: Listener = ignore
) -> h5py.Dataset:
    rows, done = Rows(column, None, keep, 64 * BLOCK_BYTES), 0
    dataset = file.create_dataset(key, (rows.count, *column.shape[1:]), column.dtype)
    for block, _ in rows.blocks():
        emit(Working(f"writing {key}", done, rows.count))
        dataset[done : done + len(block)] = block
        done += len(block)
    return dataset
