"""Opening a source's files, or a pipe, with the right readers."""

import sys
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from nnctl.data.readers.array_files import open_arrays
from nnctl.data.readers.array_tables import ArrayTable, table_in
from nnctl.data.readers.base import IN_MEMORY, READER_VERSION, ArrayFile, DataFile, ReadOptions
from nnctl.data.readers.compression import is_compressed, unpacked
from nnctl.data.readers.formats import COLUMNAR, FAMILIES, SNIFFED_BYTES, kind_by_start
from nnctl.data.readers.given import GivenArrays, given
from nnctl.data.readers.opening import recognise, start_of_pipe, temporary_copy
from nnctl.data.readers.paths import exists, expand
from nnctl.errors import InputError
from nnctl.file_settings import STANDARD_INPUT

if TYPE_CHECKING:
    from nnctl.data.readers.records import TableFile

PIPE = "standard input"


class Files:
    """The files behind a `path`: all of arrays, or all of tables, which are opened one at a time."""

    def __init__(
        self,
        patterns: Sequence[str],
        options: ReadOptions,
        beside: Sequence[str] = (),
        *,
        apart: bool = False,
        once: bool = False,
    ) -> None:
        """`beside` are keys, which for files of one array each may name further files.

        With `apart`, each file that is named stands for itself, whatever its name says of splits and roles.
        Tables can be gone through many times, unless `once` lets a pipe be read as it arrives.
        """
        self._options = options
        # Only the rows that a run was trained on must stay in the order of its format.
        self._layout_version = options.version if set(patterns) <= set(options.data.all_paths) else READER_VERSION
        self._pipe: IO[bytes] | None = None
        self._start = b""  # what has been taken from the pipe
        if STANDARD_INPUT in patterns and len(patterns) > 1:
            raise InputError("standard input cannot be joined with files")
        self._given = given.get() if patterns[0] == STANDARD_INPUT else None
        if self._given is not None:
            self._files, self.paths = [DataFile("text", Path(STANDARD_INPUT), IN_MEMORY, IN_MEMORY)], []
        elif patterns[0] == STANDARD_INPUT or (exists(patterns[0]) and Path(patterns[0]).is_fifo()):
            pipe = sys.stdin.buffer if patterns[0] == STANDARD_INPUT else Path(patterns[0]).open("rb")  # noqa: SIM115
            self._files = [self._take_pipe(pipe, once=once)]
            self.paths = [] if self._pipe else [self._files[0].path]
        else:
            self.paths = expand(patterns, self._layout_version)
            self._files = [recognise(path, str(path), options) for path in self.paths]
        self._are_listed = list(map(Path, patterns)) == self.paths
        self.are_images = self._files[0].kind == "image"
        self._array_tables: dict[DataFile, ArrayTable] = {}
        is_training = options.first.patterns in (None, list(patterns))
        self.arrays = self._open_arrays(beside, apart=apart and len(patterns) > 1, is_training=is_training)
        self.are_tables = not self.arrays
        if is_training:
            options.first.patterns = list(patterns)
            options.first.are_tables = self.are_tables

    def _take_pipe(self, pipe: IO[bytes], *, once: bool) -> DataFile:
        """Text is read as it arrives. Other formats need a file to move about in."""
        if pipe.isatty():
            raise InputError("name a data file, or pipe one to standard input")
        start = start_of_pipe(pipe)
        if once and not is_compressed(start) and (kind := _streamable_kind(start)):
            self._pipe = pipe
            self._start = start
            return DataFile(kind, Path(STANDARD_INPUT), PIPE, STANDARD_INPUT)
        copy = temporary_copy(pipe, PIPE, self._options, start)
        return recognise(copy, PIPE, self._options)._replace(identity=STANDARD_INPUT)

    def _open_arrays(self, beside: Sequence[str], *, apart: bool, is_training: bool) -> list[ArrayFile]:
        """Those that turn out to hold tables are set aside."""
        if self._given is not None:
            return [self._given] if isinstance(self._given, GivenArrays) else []
        by_family: dict[str, list[DataFile]] = {}
        for file in self._files:
            by_family.setdefault(FAMILIES.get(file.kind, file.kind), []).append(file)
        examples = {family: by_family.pop(family)[0] for family in sorted(by_family.keys() & {"table", "image"})}
        opened = []
        for family, files in by_family.items():
            for file, arrays in open_arrays(family, files, self._options, beside, apart=apart).items():
                if family != "svmlight" and (table := table_in(arrays, self._options, beside, is_training=is_training)):
                    self._array_tables[file] = table
                else:
                    opened.append(arrays)
                examples.setdefault("table" if file in self._array_tables else family, file)
        if len(examples) > 1:
            names = " and ".join(file.name for file in examples.values())
            raise InputError(f"{names} are of different kinds, and cannot be joined")
        if "image" in examples:
            from nnctl.data.readers.images import Images

            paths = [file.path for file in self._files]
            return [Images(paths, self._options, self._layout_version, with_splits=not apart)]
        return opened

    def tables(self, known: Collection[str] = ()) -> Iterator["TableFile"]:
        """`known` are column names to expect, which tell a header from a row."""
        has_rows = False
        for file in self._files:
            if table := self._open_table(file, known):
                has_rows = True
                table.is_pipe = self._pipe is not None
                table.respell(known)
                yield table
        if not has_rows:
            raise InputError(f"{self._files[0].name} has no rows")

    @cached_property
    def _partitions(self) -> Mapping[DataFile, Mapping[str, Any]]:
        from nnctl.data.readers.parquet import partitions

        files = [file for file in self._files if file.kind in COLUMNAR]
        return dict(zip(files, partitions([file.name for file in files]), strict=True))

    def _open_columnar(self, file: DataFile, known: Collection[str]) -> "TableFile | None":
        from nnctl.data.readers.parquet import columnar_blocks
        from nnctl.data.readers.records import Records

        partition = self._partitions[file]
        if self._are_listed and len(self._files) == 1:  # one file may lie in a folder like lr=0.1 by chance
            partition = {key: value for key, value in partition.items() if key in known}
        blocks = columnar_blocks(file, partition, self._options)
        first = next(blocks, None)  # Spark writes parts that have no rows
        return first and Records(file.name, file.identity, chain([first], blocks), version=self._options.version)

    def _open_table(self, file: DataFile, known: Collection[str]) -> "TableFile | None":
        """None for a part without rows of its own."""
        from nnctl.data.readers.records import Records
        from nnctl.data.readers.text import text_table

        if self._given is not None and not isinstance(self._given, GivenArrays):
            return self._given.open(self._options, known)
        if table := self._array_tables.get(file):
            from nnctl.data.readers.array_records import array_blocks

            return Records(file.name, file.identity, array_blocks(table, file.name, self._options))
        if file.kind == "array":  # a column of the table that stands under the first file
            return None
        if file.kind in COLUMNAR:
            return self._open_columnar(file, known)
        if file.kind == "workbook":
            from nnctl.data.readers.workbooks import workbook_table

            return workbook_table(file.path, file.name, file.identity, self._options, known)
        stream = self._pipe or unpacked(file.path)
        weakref.finalize(self, stream.close)  # a reader may stop before the end
        if file.kind == "arff":
            from nnctl.data.readers.arff import arff_blocks

            return Records(file.name, file.identity, arff_blocks(stream, file.name, self._options))
        return text_table(file.kind, file.name, file.identity, stream, self._start, self._options, known)


def _streamable_kind(start: bytes) -> str | None:
    # The text that begins a MATLAB file may be all that has come so far.
    kind = None if start.startswith(b"MATLAB ") else kind_by_start(start[:SNIFFED_BYTES], PIPE)
    return kind if kind in ("text", "json") else None
