"""Opening a source's files, or a pipe, with the right readers."""

import shutil
import sys
import tempfile
import weakref
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from nnctl.data.readers.arrays import Bundle, MatFile, NpzFile
from nnctl.data.readers.base import GZIP, ArrayFile, Reading, file_identity, unpacked
from nnctl.data.readers.formats import FAMILIES, SNIFFED_BYTES, kind_by_start, kind_of
from nnctl.data.readers.paths import expand
from nnctl.errors import InputError
from nnctl.origins import STANDARD_INPUT
from nnctl.system.files import writing

if TYPE_CHECKING:
    from nnctl.data.readers.records import TableFile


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
        self._reading, self._start, self._once = reading, b"", once
        self._pipe: IO[bytes] | None = None
        self._is_piped = False
        if STANDARD_INPUT in patterns and len(patterns) > 1:
            raise InputError("standard input cannot be joined with files")
        if patterns[0] == STANDARD_INPUT or Path(patterns[0]).is_fifo():
            self._take_pipe(sys.stdin.buffer if patterns[0] == STANDARD_INPUT else Path(patterns[0]).open("rb"))  # noqa: SIM115
        else:
            self.paths = expand(patterns)
        self._kinds = [kind_by_start(self._start, "standard input")] if self._pipe else list(map(kind_of, self.paths))
        families = {FAMILIES.get(kind, kind) for kind in self._kinds}
        if len(families) > 1:
            raise InputError(f"{self.paths[0]} and the files with it are of different kinds, and cannot be joined")
        self.are_tables, self.are_images = families == {"table"}, families == {"image"}
        self.arrays = [] if self.are_tables else self._open_arrays(beside, apart=apart and len(patterns) > 1)

    def _take_pipe(self, pipe: IO[bytes]) -> None:
        """Text is read as it arrives. Other formats need a file to move about in."""
        if pipe.isatty():
            raise InputError("name a data file, or pipe one to standard input")
        self.paths = []
        self._is_piped = True
        while b"\n" not in self._start and len(self._start) < SNIFFED_BYTES and (more := pipe.read1(1 << 20)):  # type: ignore[attr-defined]
            self._start += more
        is_binary = self._start.startswith((GZIP, b"MATLAB"))
        if self._once and not is_binary and kind_by_start(self._start, "standard input") in ("text", "json"):
            self._pipe = pipe
            return
        with writing("a temporary copy of standard input"):
            self.paths = [Path(tempfile.mkdtemp(prefix="nnctl-"), "stdin")]
            weakref.finalize(self._reading, shutil.rmtree, self.paths[0].parent)
            with self.paths[0].open("wb") as copy:
                copy.write(self._start)
                shutil.copyfileobj(pipe, copy)
        self._start = b""

    def _open_arrays(self, beside: Sequence[str], *, apart: bool) -> list[ArrayFile]:
        if self.are_images:
            from nnctl.data.readers.images import Images

            return [Images(self.paths, self._reading, with_splits=not apart)]
        if self._kinds[0] == "array" and apart and not beside:
            return [Bundle([path], self._reading) for path in self.paths]
        if self._kinds[0] == "array":
            first = self.paths[0]
            names = [*beside, first.name.replace("images", "labels").replace("idx3", "idx1")]
            named = [path for name in names for path in (first.parent / name, Path(name)) if path.is_file()]
            return [Bundle(list({path.resolve(): path for path in self.paths + named}.values()), self._reading)]
        from nnctl.data.readers.hdf5 import Hdf5File

        readers = {"hdf5": Hdf5File, "npz": partial(NpzFile, reading=self._reading), "mat": MatFile}
        return [readers[kind](path) for kind, path in zip(self._kinds, self.paths, strict=True)]  # type: ignore[operator]

    def tables(self, known: Collection[str] = ()) -> Iterator["TableFile"]:
        """`known` are column names to expect, which tell a header from a row."""
        from nnctl.data.readers.parquet import parquet_blocks
        from nnctl.data.readers.records import Records
        from nnctl.data.readers.text import text_table

        reading = self._reading
        kinds = zip(self._kinds, [None] if self._pipe else self.paths, strict=True)
        for kind, path in kinds:
            name, identity = (
                (str(path), file_identity(path)) if path and not self._is_piped else ("standard input", STANDARD_INPUT)
            )
            if path and kind == "parquet":
                table: TableFile = Records(name, identity, parquet_blocks(path, reading))
            else:
                stream = unpacked(path) if path else self._pipe
                assert stream
                weakref.finalize(self, stream.close)  # a reader may stop before the end
                table = text_table(kind, name, identity, stream, self._start, reading, known)
            table.is_pipe = path is None
            table.respell(known)
            yield table
