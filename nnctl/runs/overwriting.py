"""What a command may write over."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nnctl.data.readers.paths import expand
from nnctl.errors import InputError
from nnctl.file_settings import STANDARD_INPUT
from nnctl.runs.folder import BEST, CONFIG, ENVIRONMENT, LAST, LOCK, LOG, STAGES, STATUS


def _is_read(file: Path, pattern: str) -> bool:
    with suppress(InputError, OSError):
        if pattern == STANDARD_INPUT:
            return os.path.samestat(file.stat(), os.fstat(sys.stdin.fileno()))
        is_in_subfolder = Path(pattern).resolve() in file.resolve().parents[1:]  # of a class, or of a split
        return is_in_subfolder or any(map(file.samefile, expand([pattern])))
    return False


def _belongs_to_a_run(file: Path) -> bool:
    folder = file.parent.parent if file.parent.name == STAGES else file.parent
    is_its_own = folder != file.parent or file.name in (CONFIG, LOG, LAST, BEST, ENVIRONMENT, STATUS, LOCK)
    return is_its_own and (folder / LOG).exists() and (folder / CONFIG).exists()


def check_output(output: Path, inputs: Sequence[str], *, force: bool) -> None:
    """No command writes over what it reads or over a run, nor over a data set unless it is forced to."""
    if not output.exists():
        return
    if not output.is_file():
        raise InputError(f"{output} is not a plain file; give -o a file's name")
    if any(_is_read(output, pattern) for pattern in inputs):
        raise InputError(f"{output} is one of the inputs, which are never written over; give -o another name")
    if _belongs_to_a_run(output.resolve()):
        raise InputError(f"{output} is part of a run, which is never written over; give -o another name")
    if not force:
        raise InputError(f"{output} already exists; add --force to replace it")
