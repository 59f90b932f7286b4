"""From a path or a pipe to a file of a known kind, which its reader can open."""

import atexit
import re
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import IO

from nnctl.data.readers.base import DataFile, ReadOptions, file_identity, reporting
from nnctl.data.readers.compression import COMPRESSION_SUFFIX, decompressed
from nnctl.data.readers.formats import SEQUENTIAL, SNIFFED_BYTES, after_comments, as_text, kind_by_start, zip_kind
from nnctl.system.files import writing

COPIED_AT_ONCE = 1 << 20


def temporary_copy(stream: IO[bytes], name: str, options: ReadOptions, start: bytes = b"") -> Path:
    """It lasts as long as `options`. `start` is what has been taken from the stream already."""
    what = f"a temporary copy of {name} in {tempfile.gettempdir()} (set TMPDIR to move it)"
    with writing(what):
        path = Path(tempfile.mkdtemp(prefix="nnctl-"), COMPRESSION_SUFFIX.sub("", Path(name).name) or "data")
        weakref.finalize(options, _remove, path.parent)
        with path.open("wb") as copy:
            copy.write(start)
            while piece := _next_piece(stream, name):
                copy.write(piece)
    return path


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # Windows deletes no file that its reader still has open
        atexit.register(shutil.rmtree, folder, ignore_errors=True)


def _next_piece(stream: IO[bytes], name: str) -> bytes:
    with reporting(name):
        return stream.read(COPIED_AT_ONCE)


def recognise(path: Path, name: str, options: ReadOptions) -> DataFile:
    """A compressed file is unpacked if its reader must move about in it."""
    identity = file_identity(path)
    if path.is_dir():
        return DataFile("image", path, name, identity)
    with reporting(name):
        unpacking = decompressed(path)
        with unpacking or path.open("rb") as stream:
            start = stream.read(SNIFFED_BYTES)
            kind = kind_by_start(start, name)
            if unpacking and kind not in SEQUENTIAL:
                path = temporary_copy(stream, name, options, start)
        return DataFile(zip_kind(path, name) if kind == "zip" else kind, path, name, identity)


def start_of_pipe(pipe: IO[bytes]) -> bytes:
    """Enough to tell its kind: up to the first line that is more than comments and brackets."""
    start = b""
    while len(start) < SNIFFED_BYTES and not re.search(r"[^\s\[{].*\n", after_comments(as_text(start))):
        if not (more := pipe.read1(COPIED_AT_ONCE)):  # type: ignore[attr-defined]
            break
        start += more
    return start
