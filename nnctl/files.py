"""Writing files so that each appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nnctl.errors import WorkError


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
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with writing(path):
        try:
            partial.touch()
            mode = partial.stat().st_mode
            yield partial
            partial.chmod(mode)  # some writers put a private file in its place
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")
