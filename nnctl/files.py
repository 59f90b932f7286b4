"""Writing files so that each appears whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from nnctl.errors import WorkError

PARTIAL = ".partial"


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
    finally:
        os.close(descriptor)


def remove_partials(folder: Path) -> None:
    """What killed writers left behind. Only for a folder that nobody else is writing to."""
    for leftover in folder.glob(f".nnctl-*{PARTIAL}"):
        shutil.rmtree(leftover)


def append_line(path: Path, line: str) -> None:
    content = f"{line}\n".encode()
    with writing(path), path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            while content:
                content = content[file.write(content) :]
        except OSError:
            file.truncate(size)
            raise


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")
