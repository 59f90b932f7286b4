"""Writing files so that each appears whole or not at all."""

import errno
import os
import shutil
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO

from nnctl.errors import WorkError

PARTIAL = ".partial"
CANNOT_SYNC = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP)  # as SMB says of a folder
IN_USE = (5, 32)  # Windows' ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION
CLOSED_WITHIN = 30.0  # seconds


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
    # A folder of its own, since some writers make further temporary files beside theirs. It is not one of tempfile's,
    # whose files stay private on Windows when they are moved out.
    folder = path.parent / f".nnctl-{os.urandom(6).hex()}{PARTIAL}"
    with writing(path):
        folder.mkdir()
        try:
            partial = folder / path.name
            partial.touch()
            mode = partial.stat().st_mode
            yield partial
            partial.chmod(mode)  # safetensors makes its files private
            flush_to_disk(partial)
            once_closed(lambda: partial.replace(path))
            with suppress(PermissionError):  # Windows opens no folder, and keeps a journal of renamings
                _sync(path.parent, os.O_RDONLY)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def once_closed(change: Callable[[], object]) -> None:
    """Windows neither replaces nor deletes a file while a reader, or a virus scanner, has it open."""
    deadline = time.monotonic() + CLOSED_WITHIN
    while True:
        try:
            change()
        except PermissionError as error:
            if getattr(error, "winerror", None) not in IN_USE or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
        else:
            return


def remove(file: Path) -> None:
    once_closed(lambda: file.unlink(missing_ok=True))


def flush_to_disk(file: Path) -> None:
    _sync(file, os.O_WRONLY)  # Windows syncs only what is open for writing


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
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


def relative_path(path: Path, folder: Path) -> str:
    """For storing: with slashes, which every system reads. Both are absolute."""
    is_reachable = path.drive == folder.drive
    return Path(os.path.relpath(path, folder) if is_reachable else path).as_posix()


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
        partial.write_text(text, encoding="utf-8", newline="\n")
