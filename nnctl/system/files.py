"""Writing files so that each appears whole or not at all."""

import errno
import fcntl
import os
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from nnctl.errors import WorkError

PARTIAL = ".partial"
CANNOT_SYNC = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP)  # as SMB says of a folder


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("NNCTL_CACHE") or user_cache_path("nnctl"))


@contextmanager
def writing(what: Path | str) -> Iterator[None]:
    """Report a failed write as a message that names the file."""
    try:
        yield
    except OSError as error:
        raise WorkError(f"cannot write {what}: {error.strerror or error}") from error


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Gives a name to write under, which replaces `path` only once all of it is on the disk."""
    # A folder of its own, since some writers make further temporary files beside theirs.
    with writing(path), TemporaryDirectory(PARTIAL, ".nnctl-", path.parent) as folder:
        partial = Path(folder, path.name)
        partial.touch()
        mode = partial.stat().st_mode
        yield partial
        partial.chmod(mode)  # safetensors makes its files private
        flush_to_disk(partial)
        partial.replace(path)
        flush_to_disk(path.parent)


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in CANNOT_SYNC:
            raise
    finally:
        os.close(descriptor)


def write_all(file: IO[bytes], content: bytes | memoryview) -> None:
    """To a file without a buffer, which may take only a part at a time."""
    rest = memoryview(content).cast("B")
    while rest:
        rest = rest[os.write(file.fileno(), rest) :]


def clear_of_standard_streams(descriptor: int) -> int:
    """In its place, one above 2: where a standard stream is closed, what is meant for that would go here."""
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(descriptor)


def remove_partials(folder: Path) -> None:
    """What killed writers left behind. Only for a folder that nobody else is writing to."""
    for leftover in folder.glob(f".nnctl-*{PARTIAL}"):
        shutil.rmtree(leftover)


class LineFile:
    """A file that grows by whole lines, cut back to its first `lines_kept` to begin with."""

    def __init__(self, path: Path, lines_kept: int = 0) -> None:
        self._path = path
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            self._file = path.open("a+b", buffering=0)
            weakref.finalize(self, self._file.close)
            with path.open("rb") as lines:
                self._size = self._file.truncate(sum(map(len, islice(lines, lines_kept))))

    def append(self, line: str) -> None:
        content = f"{line}\n".encode()
        with writing(self._path):
            try:
                write_all(self._file, content)
            except OSError:
                self._file.truncate(self._size)
                raise
        self._size += len(content)


def lines_from_the_end(path: Path, block_bytes: int = 8192) -> Iterator[bytes]:
    """The whole lines, the last first, reading no more of the file than is asked for."""
    with path.open("rb") as file:
        position = file.seek(0, os.SEEK_END)
        rest = b""
        while position:
            size = min(position, block_bytes)
            position = file.seek(position - size)
            lines = (file.read(size) + rest).splitlines(keepends=True)
            rest = lines.pop(0) if position and lines else b""  # it may begin in the block before
            yield from (line for line in reversed(lines) if line.endswith(b"\n"))


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")
