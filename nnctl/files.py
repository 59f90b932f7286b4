"""Writing files so that each appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nnctl.errors import WorkError


@contextmanager
def writing(what: Path | str) -> Iterator[None]:
    """Report a failed write as a message that names the file."""
    try:
        yield
    except OSError as error:
        raise WorkError(f"cannot write {what}: {error.strerror or error}") from error


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
