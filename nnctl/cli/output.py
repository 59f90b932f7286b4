"""Standard output carries the result alone; everything else goes to standard error."""

import errno
import json
import math
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TextIO

from nnctl.errors import WorkError
from nnctl.events import Event, Notice
from nnctl.system.null_device import redirect_to_null
from nnctl.wording import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

Result = dict[str, Any]
CLOSED_PIPE = (errno.EPIPE, errno.ESHUTDOWN, errno.EINVAL)  # the last is what Windows says


def _write(stream: TextIO, text: str) -> bool:
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        # Nobody is listening any more, which is no reason to stop the work.
        redirect_to_null(stream.fileno())
        if stream is sys.stdout and error.errno not in CLOSED_PIPE:
            raise WorkError(f"cannot write the result: {error.strerror}") from None
        return False
    return True


def say(text: str) -> None:
    if sys.stderr:
        _write(sys.stderr, printable(text) + "\n")


def say_notices(event: Event) -> None:
    if isinstance(event, Notice):
        say(event.text)


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(result: Result, indent: int | None = None) -> None:
    if sys.stdout:
        _write(sys.stdout, json.dumps(_strict(result), indent=indent, allow_nan=False) + "\n")


def print_bytes(pieces: Iterable[bytes]) -> None:
    """Each piece as soon as it is made. A reader that has had enough ends the work quietly."""
    for piece in pieces:
        text = piece.decode(errors="replace")
        if not _write(sys.stdout, printable(text) if sys.stdout.isatty() else text):
            return


def print_result(
    result: Result, form: str | None, tables: Callable[[Result], Iterable["RenderableType"]] | None = None
) -> None:
    """`tables` lays the result out for a terminal; by default its values come one a line."""
    if form == "table" or (form is None and sys.stdout and sys.stdout.isatty()):
        from rich.console import Console

        from nnctl.cli.tables import facts

        console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
        with console.capture() as captured:
            for index, table in enumerate(tables(result) if tables else [facts(result)]):
                if index:
                    console.line()
                console.print(table)
        _write(sys.stdout, captured.get())
    else:
        print_json(result)
