"""JSON Lines, which is read as it arrives, and JSON documents, which are read whole."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from nnctl.data.readers.chunks import whole_rows
from nnctl.data.readers.objects import from_rows
from nnctl.data.readers.records import Cells, counted_from
from nnctl.errors import InputError

LARGEST_DOCUMENT = 256_000_000  # bytes, which take several times as many once parsed
BLOCK_ROWS = 1 << 16
COMMENT = (b"#", b"//", b"```")
LEADING_COMMENTS = re.compile(rb"(\s*(#|//|```)[^\r\n]*)*\s*")


def _parsed(text: bytes, name: str, first_line: int, cure: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise InputError(f"line {line} of {name} is not JSON ({getattr(error, 'msg', error)}); {cure}") from None


def _are_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _rows_in(document: Any, known: Collection[str]) -> list[Any]:
    """An array of rows, or an object that holds one; pandas' other layouts; or else one row."""
    if not isinstance(document, dict):
        return (
            document if isinstance(document, list) and isinstance(next(iter(document), {}), dict | list) else [document]
        )
    values = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    if len(arrays := list(filter(_are_rows, values))) == 1 and not document.keys() & known:
        return list(arrays[0])
    if len(values) > 1 and all(isinstance(value, dict) for value in values):
        if all(key.isdecimal() for key in document):  # rows by their index
            return values
        indices = dict.fromkeys(chain.from_iterable(values))
        return [{key: column.get(index) for key, column in document.items()} for index in indices]
    has_lists_of_values = any(name.endswith("]") for name in known)
    are_columns = all(isinstance(value, list) and len(value) == len(values[0]) for value in values)
    if len(values) > 1 and are_columns and not has_lists_of_values:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return [document]


def _check_widths(rows: list[Any], what: str) -> None:
    if len(widths := {len(row) for row in rows if isinstance(row, list)}) > 1:
        raise InputError(f"the lists {what} have {min(widths)} to {max(widths)} values; give each row as many")


def _on_line(name: str, numbers: list[int], row: int) -> str:
    return f"line {numbers[row]} of {name}"


def _lines(text: Iterator[bytes], name: str, known: Collection[str], *, is_live: bool) -> Iterator[Cells]:
    """Each line is an object, a list of numbers, or an array of objects. A pipe's first may be a whole document."""
    for first, chunk in whole_rows(text, name, quoted=False):
        rows: list[Any] = []
        numbers: list[int] = []
        for number, line in enumerate(chunk.splitlines(), first):
            if (line := line.strip()) and not line.startswith(COMMENT):
                row = _parsed(line, name, number, "each row needs one whole line")
                found = row if _are_rows(row) else [row]
                if is_live and number == 1 and known and isinstance(row, dict):
                    found = _rows_in(row, known)
                rows += found
                numbers += [number] * len(found)
        _check_widths(rows, f"from line {first} of {name} on")
        yield from_rows(rows, partial(_on_line, name, numbers))


def _document(text: Iterable[bytes], name: str, known: Collection[str]) -> Iterator[Cells]:
    content = bytearray()
    for piece in text:
        content += piece
        if len(content) > LARGEST_DOCUMENT:
            raise InputError(
                f"{name} is one JSON document, past the limit of {LARGEST_DOCUMENT:,} bytes for those; "
                f"write it as JSON Lines, for example with: jq -c '.[]'"
            )
    start = _start_of_json(content)
    cure = "write one array of rows, or one row on each line"
    rows = _rows_in(_parsed(bytes(content[start:]), name, content.count(b"\n", 0, start) + 1, cure), known)
    _check_widths(rows, f"in {name}")
    for first in range(0, len(rows), BLOCK_ROWS):
        yield from_rows(rows[first : first + BLOCK_ROWS], counted_from(name, first))


def _start_of_json(text: bytes | bytearray) -> int:
    return found.end() if (found := LEADING_COMMENTS.match(text)) else 0


def json_blocks(text: Iterator[bytes], name: str, known: Collection[str], *, is_live: bool) -> Iterator[Cells]:
    """`is_live` says that the next line may be long in coming, so the first must be answered without it."""
    start = b""
    for piece in text:
        start += piece
        first_line, line_end, below = start[_start_of_json(start) :].replace(b"\r", b"\n").partition(b"\n")
        if below.strip() or (is_live and line_end) or len(start) > LARGEST_DOCUMENT:
            break
    else:
        return _document([start], name, known) if start[_start_of_json(start) :] else iter(())
    is_whole = first_line.count(b"[") + first_line.count(b"{") <= first_line.count(b"]") + first_line.count(b"}")
    begins_a_row = first_line.startswith(b"{") and below.startswith(b"{")
    pieces = chain([start], text)
    if line_end and (is_whole or begins_a_row):
        return _lines(pieces, name, known, is_live=is_live)
    return _document(pieces, name, known)
