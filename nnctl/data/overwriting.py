"""What a command may write over."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nnctl.data.readers.paths import expand
from nnctl.errors import InputError
from nnctl.origins import STANDARD_INPUT


def _is_read(file: Path, pattern: str) -> bool:
    with suppress(InputError, OSError):
        read = [os.fstat(sys.stdin.fileno())] if pattern == STANDARD_INPUT else map(Path.stat, expand([pattern]))
        return any(os.path.samestat(file.stat(), status) for status in read)
    return False


def check_output(output: Path, inputs: Sequence[str], *, force: bool) -> None:
    """No command writes over what it reads, or over a data set unless it is forced to."""
    if not output.exists():
        return
    if not output.is_file():
        raise InputError(f"{output} is not a plain file; give -o a file's name")
    if any(_is_read(output, pattern) for pattern in inputs):
        raise InputError(f"{output} is one of the inputs, which are never written over; give -o another name")
    if not force:
        raise InputError(f"{output} already exists; add --force to replace it")
