"""Telling what a file is, by its content, and opening it with the right reader."""

import glob
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from nnctl.data.readers.arrays import NPY, Bundle, MatFile, NpzFile, is_idx
from nnctl.data.readers.base import GZIP, ArrayFile, Reading, file_identity, reporting, unpacked
from nnctl.errors import InputError
from nnctl.origins import STANDARD_INPUT
from nnctl.system.files import writing

if TYPE_CHECKING:
    from nnctl.data.readers.records import TableFile

HDF5 = b"\x89HDF\r\n\x1a\n"
SNIFFED_BYTES = 4096 + len(HDF5)  # HDF5 may begin after a block of the user's own
KINDS = {
    "array": re.escape(NPY),
    "mat": rb"MATLAB 5",
    "parquet": rb"PAR1",
    "image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|....ftypavi|BM....\0\0\0\0|P[1-6]\s+[#\d]",
    "json": rb"(\xef\xbb\xbf|\xff\xfe)?\s*(\{\0?\s*[\"}\0]|\[\s*[-\d\[{])",
}
LOOKALIKES = {
    rb"version https://git-lfs": "a Git LFS pointer; run `git lfs pull` to get the data",
    rb"(?i)\s*(<!doctype html|<html|<\?xml)": "a web page; download the raw file instead",
    rb"\xd0\xcf\x11\xe0|PK\x03\x04.*(xl/|\[Content_Types\]|opendocument)": "a spreadsheet; save it as CSV",
    rb"\x80[\x02-\x05]": "a Python pickle, which is never loaded; save its arrays as NPZ or HDF5",
    rb"BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|PK\x03\x04(?!.*\.npy)": "an archive; unpack it first",
}
BINARY_SUFFIXES = (".h5", ".hdf5", ".hdf", ".npy", ".npz", ".mat", ".parquet")
DATA_NAMES = re.compile(r".*(\.(h5|hdf5|npy|npz|mat|parquet|csv|tsv|jsonl)|idx\d-\w+)(\.gz)?$")


def _kind(start: bytes, name: object) -> str:
    if any(start.startswith(HDF5, offset) for offset in (0, 512, 1024, 2048, 4096)):
        return "hdf5"
    for pattern, meaning in LOOKALIKES.items():
        if re.match(pattern, start, re.DOTALL):
            raise InputError(f"{name} is not a data file but {meaning}")
    if is_idx(start) or start.startswith(b"PK\x03\x04"):
        return "array" if is_idx(start) else "npz"
    return next((kind for kind, pattern in KINDS.items() if re.match(pattern, start, re.DOTALL)), "text")


def kind_of(path: Path) -> str:
    if path.is_dir():
        return "image"
    with reporting(path), unpacked(path) as stream, path.open("rb") as raw:
        start, is_packed = stream.read(SNIFFED_BYTES), raw.read(2) == GZIP
    kind = _kind(start, path)
    if not start or (kind in ("text", "json") and path.suffix.lower() in BINARY_SUFFIXES):
        raise InputError(f"{path} is {f'not the {path.suffix} file that its name says' if start else 'empty'}")
    if is_packed and kind not in ("text", "json", "array"):
        raise InputError(f"{path} is gzipped; unpack it first")
    return kind


def _data_files(folder: Path) -> list[Path]:
    """Those of a folder that has no subfolders; one that has holds images."""
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "_")))
    return (
        []
        if any(path.is_dir() or path.suffix.lower() in (".png", ".jpg") for path in entries)
        else [path for path in entries if DATA_NAMES.match(path.name)]
    )


def expand(patterns: Sequence[str]) -> list[Path]:
    paths: dict[Path, Path] = {}
    for pattern in patterns:
        is_glob = glob.escape(pattern) != pattern and not Path(pattern).exists()
        matches = [Path(each) for each in (sorted(glob.glob(pattern, recursive=True)) if is_glob else [pattern])]  # noqa: PTH207
        if not (matches and matches[0].exists()):
            raise InputError(f"no file matches {pattern}" if is_glob else f"{pattern} does not exist")
        for path in (each for match in matches for each in (match.is_dir() and _data_files(match)) or [match]):
            if paths.setdefault(path.resolve(), path) is not path:
                raise InputError(f"{path} is listed twice")
    return list(paths.values())


def check_output(output: Path, inputs: Sequence[str], *, force: bool) -> None:
    """No command writes over what it reads, or over a data set unless it is forced to."""
    if not output.exists():
        return
    if not output.is_file():
        raise InputError(f"{output} is not a plain file; give -o a file's name")
    for pattern in inputs:
        with suppress(InputError, OSError):
            read = [os.fstat(sys.stdin.fileno())] if pattern == STANDARD_INPUT else map(Path.stat, expand([pattern]))
            if any(os.path.samestat(output.stat(), status) for status in read):
                break
    else:
        if not force:
            raise InputError(f"{output} already exists; add --force to replace it")
        return
    raise InputError(f"{output} is one of the inputs, which are never written over; give -o another name")


def _text_table(
    kind: str, name: str, raw: Iterator[bytes], identity: object, reading: Reading, known: Collection[str]
) -> "TableFile":
    from nnctl.data.readers.chunks import as_utf8, whole_rows
    from nnctl.data.readers.delimited import DelimitedFile
    from nnctl.data.readers.records import Records, json_blocks

    text = as_utf8(raw, name, reading)
    if kind == "json":
        return Records(name, identity, json_blocks(name, whole_rows(text, name, quoted=False)), may_omit=True)
    return DelimitedFile(name, identity, text, reading, known)


class Files:
    """The files behind a `path`: all of arrays, or all of tables, which are opened one at a time."""

    def __init__(
        self, patterns: Sequence[str], reading: Reading, beside: Sequence[str] = (), *, apart: bool = False
    ) -> None:
        """`beside` are keys, which for files of one array each may name further files.

        With `apart`, each file that is named stands for itself, whatever its name says of splits and roles.
        """
        self._reading, self._start = reading, b""
        self._pipe: IO[bytes] | None = None
        if STANDARD_INPUT in patterns and len(patterns) > 1:
            raise InputError("standard input cannot be joined with files")
        if patterns[0] == STANDARD_INPUT or Path(patterns[0]).is_fifo():
            self._take_pipe(sys.stdin.buffer if patterns[0] == STANDARD_INPUT else Path(patterns[0]).open("rb"))  # noqa: SIM115
        else:
            self.paths = expand(patterns)
        self._kinds = [_kind(self._start, "standard input")] if self._pipe else [kind_of(path) for path in self.paths]
        families = {
            "table" if kind in ("text", "json", "parquet") else "named" if kind in ("hdf5", "npz", "mat") else kind
            for kind in self._kinds
        }
        if len(families) > 1:
            raise InputError(f"{self.paths[0]} and the files with it are of different kinds, and cannot be joined")
        self.are_tables = families == {"table"}
        self.arrays = [] if self.are_tables else self._open_arrays(beside, apart=apart and len(patterns) > 1)

    def _take_pipe(self, pipe: IO[bytes]) -> None:
        """Text is read as it arrives. Other formats need a file to move about in."""
        if pipe.isatty():
            raise InputError("name a data file, or pipe one to standard input")
        self.paths = []
        while b"\n" not in self._start and len(self._start) < SNIFFED_BYTES and (more := pipe.read1(1 << 20)):  # type: ignore[attr-defined]
            self._start += more
        if not self._start.startswith((GZIP, b"MATLAB")) and _kind(self._start, "standard input") in ("text", "json"):
            self._pipe = pipe
            return
        with writing("a temporary copy of standard input"):
            self.paths = [Path(tempfile.mkdtemp(prefix="nnctl-"), "stdin")]
            weakref.finalize(self._reading, shutil.rmtree, self.paths[0].parent)
            with self.paths[0].open("wb") as copy:
                copy.write(self._start)
                shutil.copyfileobj(pipe, copy)

    def _open_arrays(self, beside: Sequence[str], *, apart: bool) -> list[ArrayFile]:
        if self._kinds[0] == "image":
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
        from nnctl.data.readers.chunks import pieces
        from nnctl.data.readers.records import Records, parquet_blocks

        reading = self._reading
        kinds = zip(self._kinds, [None] if self._pipe else self.paths, strict=True)
        for kind, path in kinds:
            name, identity = (str(path), file_identity(path)) if path else ("standard input", STANDARD_INPUT)
            if path and kind == "parquet":
                table: TableFile = Records(name, identity, parquet_blocks(path, reading))
            else:
                stream = unpacked(path) if path else self._pipe
                assert stream
                weakref.finalize(self, stream.close)  # a reader may stop before the end
                table = _text_table(kind, name, pieces(stream, name, reading, self._start), identity, reading, known)
            table.is_pipe = path is None
            table.respell(known)
            yield table
