"""JSON Lines in which each line stands alone: it is a row or an error, whatever the other lines hold."""

import codecs
import json
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from nnctl.data.readers.base import ReadOptions, reporting
from nnctl.data.readers.chunks import LONGEST_ROW, as_utf8, pieces
from nnctl.data.readers.compression import unpacked
from nnctl.errors import InputError
from nnctl.file_settings import STANDARD_INPUT


def _text(path: Path, name: str, options: ReadOptions) -> Iterator[bytes]:
    """UTF-8, unless a mark or the user says otherwise: a guess would let one bad byte change how all lines read."""
    with reporting(name):
        if str(path) == STANDARD_INPUT:
            stream = sys.stdin.buffer
        else:
            stream = path.open("rb") if path.is_fifo() else unpacked(path)
    if stream.isatty():
        raise InputError("name a data file, or pipe one to standard input")
    raw = pieces(stream, name, options)
    first = next(raw, b"")
    text = chain([first], raw)
    is_marked = first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return as_utf8(text, name, options) if is_marked or options.data.table.encoding else text


def line_blocks(path: Path, name: str, options: ReadOptions) -> Iterator[list[bytes]]:
    """The whole lines that have come so far. Of one past the limit, only enough is kept to show that."""
    rest = bytearray()
    for piece in _text(path, name, options):
        *lines, unfinished = piece.split(b"\n")
        if lines:
            lines[0] = bytes(rest) + lines[0]
            rest.clear()
            yield lines
        rest += unfinished[: LONGEST_ROW + 1 - len(rest)]
    if rest:
        yield [bytes(rest)]


def row_of(line: bytes, name: str, number: int) -> Any:
    """An object, a list of values, or one value."""
    if len(line) > LONGEST_ROW:
        raise InputError(f"line {number} of {name} is longer than the limit of {LONGEST_ROW:,} bytes")
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        fault = f"is not JSON ({getattr(error, 'msg', error)})" if line.strip() else "is empty"
        raise InputError(f"line {number} of {name} {fault}; each line needs one whole row") from None
    if row is None or (isinstance(row, list) and (not row or isinstance(row[0], dict))):
        raise InputError(f"line {number} of {name} is not one row; write one object on each line")
    return row
