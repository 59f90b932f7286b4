"""Opening a source's files, or a pipe, with the right readers."""

import sys
import weakref
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

from nnctl.data.readers.arrays import Bundle, MatFile, NpzFile
from nnctl.data.readers.base import ArrayFile, Reading
from nnctl.data.readers.compression import is_compressed, unpacked
from nnctl.data.readers.formats import FAMILIES, SNIFFED_BYTES, kind_by_start
from nnctl.data.readers.opening import DataFile, recognise, start_of_pipe, temporary_copy
from nnctl.data.readers.paths import expand
from nnctl.errors import InputError
from nnctl.origins import STANDARD_INPUT

if TYPE_CHECKING:
    from nnctl.data.readers.records import TableFile

PIPE = "standard input"


class Files:
    """The files behind a `path`: all of arrays, or all of tables, which are opened one at a time."""

    def __init__(
        self,
        patterns: Sequence[str],
        reading: Reading,
        beside: Sequence[str] = (),
        *,
        apart: bool = False,
        once: bool = False,
    ) -> None:
        """`beside` are keys, which for files of one array each may name further files.

        With `apart`, each file that is named stands for itself, whatever its name says of splits and roles.
        Tables can be gone through many times, unless `once` lets a pipe be read as it arrives.
        """
        self._reading = reading
        self._pipe: IO[bytes] | None = None
        self._start = b""  # what has been taken from the pipe
        if STANDARD_INPUT in patterns and len(patterns) > 1:
            raise InputError("standard input cannot be joined with files")
        if patterns[0] == STANDARD_INPUT or Path(patterns[0]).is_fifo():
            pipe = sys.stdin.buffer if patterns[0] == STANDARD_INPUT else Path(patterns[0]).open("rb")  # noqa: SIM115
            self._files = [self._take_pipe(pipe, once=once)]
            self.paths = [] if self._pipe else [self._files[0].path]
        else:
            self.paths = expand(patterns, reading.version)
            self._files = [recognise(path, str(path), reading) for path in self.paths]
        families = {FAMILIES.get(file.kind, file.kind): file.name for file in self._files}
        if len(families) > 1:
            raise InputError(f"{' and '.join(families.values())} are of different kinds, and cannot be joined")
        self.are_tables = "table" in families
        self.are_images = "image" in families
        self.arrays = [] if self.are_tables else self._open_arrays(beside, apart=apart and len(patterns) > 1)

    def _take_pipe(self, pipe: IO[bytes], *, once: bool) -> DataFile:
        """Text is read as it arrives. Other formats need a file to move about in."""
        if pipe.isatty():
            raise InputError("name a data file, or pipe one to standard input")
        start = start_of_pipe(pipe)
        if once and not is_compressed(start) and (kind := _streamable_kind(start)):
            self._pipe = pipe
            self._start = start
            return DataFile(kind, Path(STANDARD_INPUT), PIPE, STANDARD_INPUT)
        copy = temporary_copy(pipe, PIPE, self._reading, start)
        return recognise(copy, PIPE, self._reading)._replace(identity=STANDARD_INPUT)

    def _open_arrays(self, beside: Sequence[str], *, apart: bool) -> list[ArrayFile]:
        paths = [file.path for file in self._files]
        if self.are_images:
            from nnctl.data.readers.images import Images

            return [Images(paths, self._reading, with_splits=not apart)]
        if self._files[0].kind != "array":
            return [self._open_named(file) for file in self._files]
        if apart and not beside:
            return [Bundle([path], self._reading) for path in paths]
        names = [*beside, paths[0].name.replace("images", "labels").replace("idx3", "idx1")]
        named = [path for name in names for path in (paths[0].parent / name, Path(name)) if path.is_file()]
        return [Bundle(list({path.resolve(): path for path in paths + named}.values()), self._reading)]

    def _open_named(self, file: DataFile) -> ArrayFile:
        if file.kind == "hdf5":
            from nnctl.data.readers.hdf5 import Hdf5File

            return Hdf5File(file.path)
        return NpzFile(file.path, self._reading) if file.kind == "npz" else MatFile(file.path)

    def tables(self, known: Collection[str] = ()) -> Iterator["TableFile"]:
        """`known` are column names to expect, which tell a header from a row."""
        for file in self._files:
            table = self._open_table(file, known)
            table.is_pipe = self._pipe is not None
            table.respell(known)
            yield table

    def _open_table(self, file: DataFile, known: Collection[str]) -> "TableFile":
        from nnctl.data.readers.parquet import parquet_blocks
        from nnctl.data.readers.records import Records
        from nnctl.data.readers.text import text_table

        if file.kind == "parquet":
            return Records(file.name, file.identity, parquet_blocks(file.path, self._reading))
        if file.kind == "workbook":
            from nnctl.data.readers.workbooks import workbook_table

            return workbook_table(file.path, file.name, file.identity, self._reading, known)
        stream = self._pipe or unpacked(file.path)
        weakref.finalize(self, stream.close)  # a reader may stop before the end
        return text_table(file.kind, file.name, file.identity, stream, self._start, self._reading, known)


def _streamable_kind(start: bytes) -> str | None:
    # The text that begins a MATLAB file may be all that has come so far.
    kind = None if start.startswith(b"MATLAB ") else kind_by_start(start[:SNIFFED_BYTES], PIPE)
    return kind if kind in ("text", "json") else None
