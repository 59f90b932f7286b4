"""Plain text with a sentence on each line, for a model whose only input is text."""

import re
from collections.abc import Collection, Iterator
from functools import partial

import pyarrow as pa

from nnctl.data.readers.base import ReadOptions
from nnctl.data.readers.chunks import whole_rows
from nnctl.data.readers.records import Cells

PLAIN_NAME = re.compile(r"(?i)standard input|.*\.txt(\.\w+)?")


def column_of_sentences(name: str, options: ReadOptions, known: Collection[str]) -> str | None:
    """The column that the file's lines may stand for: if no other is wanted, and nothing says that it is a table."""
    column = options.schema.only_text_column if options.schema else None
    dialect = options.data.table
    is_plain = PLAIN_NAME.fullmatch(name) and dialect.delimiter is None and not dialect.header
    return column if is_plain and set(known) == {column} else None


def names_column(text: bytes, column: str) -> bool:
    """Whether its first line is a header that has this column."""
    header = re.match(rb"[^\r\n]*", text.lstrip())
    cells = re.split(r"[,;|\t]", header[0].decode(errors="replace") if header else "")
    return column.casefold() in (cell.strip(" \"'").casefold() for cell in cells)


def _place(name: str, first_line: int, row: int) -> str:
    return f"line {first_line + row} of {name}"


def sentence_blocks(text: Iterator[bytes], name: str, column: str) -> Iterator[Cells]:
    """An empty line is a row too, so that each line gets its answer."""
    for first, chunk in whole_rows(text, name, quoted=False):
        lines = [line.decode(errors="replace") for line in chunk.splitlines()]
        yield Cells(pa.table({column: lines}), partial(_place, name, first))
