"""CSV and other delimited text, parsed by Arrow a chunk at a time."""

import re
from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from nnctl.data.readers.base import ReadOptions
from nnctl.data.readers.chunks import CACHED_BYTES, whole_rows
from nnctl.data.readers.dialect import ONE_COLUMN, SAMPLE_LINES, SPACES, Dialect, Row, sniff
from nnctl.data.readers.early_rows import leaves_no_doubt
from nnctl.data.readers.header import MOST_TITLES, Header, find_header, footer_kind
from nnctl.data.readers.records import Cells, Shortcut, TableFile, numbered_names
from nnctl.data.tables.numbers import matches
from nnctl.data.tables.schema import GAPS
from nnctl.errors import InputError

SAMPLE_BYTES = 1 << 22
SAMPLE_CELLS = 20_000
MOST_FOOTER_LINES = 10
LINE = rb"[^\r\n]*(?:\r\n|\r|\n|$)"
NO_SHORTCUT = Shortcut()


def _after_lines(text: bytes, count: int) -> int:
    lines = re.match(rb"(?:%s){%d}" % (LINE, count), text)
    return lines.end() if lines else len(text)


def _has_leading_zero(text: bytes, delimiter: str) -> bool:
    """Whether any cell may begin with a 0 and another digit."""
    codes = np.frombuffer(b"\n" + text, np.uint8)
    for start in range(0, len(codes), CACHED_BYTES):
        part = codes[start : start + CACHED_BYTES + 2]
        before, zero, after = part[:-2], part[1:-1], part[2:]
        begins = (before == ord(delimiter)) | (before <= ord('"'))  # a line end, a space or a quote
        if ((zero == ord("0")) & (after - np.uint8(ord("0")) < 10) & begins).any():
            return True
    return False


def _has_blank_row(table: pa.Table) -> bool:
    numbers = [column for column in table.columns if column.type == pa.float64()]
    if not all(column.null_count for column in numbers):
        return False
    blank = pc.is_null(numbers[0])
    for column in numbers[1:]:
        blank = pc.and_(blank, pc.is_null(column))
    return bool(pc.any(blank).as_py())


def _stated_header(options: ReadOptions) -> bool | None:
    """A run of format 1 that found no header has split its rows accordingly."""
    columns = options.schema.columns if options.schema else []
    if (
        options.version == 1
        and columns
        and columns == numbered_names(len(columns))
        and options.data.table.header is None
    ):
        return False
    return options.data.table.header


def _fills_the_sample(start: bytes) -> bool:
    return len(start) > SAMPLE_BYTES or start.count(b"\n") > SAMPLE_LINES


class _Layout(NamedTuple):
    dialect: Dialect
    header: Header
    rows: list[Row]  # which these were found in


class DelimitedFile(TableFile):
    def __init__(
        self,
        name: str,
        identity: Hashable,
        text: Iterator[bytes],
        options: ReadOptions,
        known: Collection[str],
        *,
        is_live: bool = False,
    ) -> None:
        """`known` are names that the header is expected to hold. `is_live` says that the next line may take long."""
        super().__init__(name, identity)
        self._options = options
        self._known = known
        chunks = whole_rows(text, name, quoted=True)
        start = self._start_of(chunks, is_live=is_live)
        self._dialect, header, rows = self._layout(start)
        if is_live and not _fills_the_sample(start):
            chunks = self._confirming(chunks, start, header)
        self.delimiter = None if self._dialect.delimiter == ONE_COLUMN else self._dialect.delimiter
        self.names = header.names
        self.headed = header.is_present
        self.notices += [f"{name}: skipped {lines}" for lines in header.skipped]
        self._empty_rows = 0
        self._not_plain: set[str] = set()  # columns whose numbers Arrow has failed to parse
        data = start[_after_lines(start, header.first_line - 1) :]
        self._chunks = self._without_footer(chain([(header.first_line, data)], chunks))
        _, first = next(self._chunks)
        head_lines = rows[-1].line + 1 - header.first_line
        head_end = _after_lines(first, head_lines)
        self.head = self._parse(header.first_line, first[:head_end], self.names, NO_SHORTCUT)
        self._after_head = header.first_line + head_lines, first[head_end:]

    def _dialect_of(self, start: bytes) -> Dialect:
        dialect = sniff(start[: _after_lines(start, SAMPLE_LINES)], self._options.data.table.delimiter, self._known)
        return dialect if self._options.version > 1 else Dialect(dialect.delimiter)  # which knew only one quote

    def _layout(self, start: bytes) -> _Layout:
        options = self._options
        dialect = self._dialect_of(start)
        rows = self._sample(start, dialect)
        header = find_header(rows, self.name, _stated_header(options), self._known, needs_all=not options.schema)
        return _Layout(dialect, header, rows)

    def _is_enough(self, start: bytes) -> bool:
        with suppress(InputError):  # further lines may clear it up
            _, header, rows = self._layout(start)
            is_stated = _stated_header(self._options) is not None
            return leaves_no_doubt(header, rows, self._options.schema, is_stated=is_stated)
        return False

    def _confirming(
        self, chunks: Iterator[tuple[int, bytes]], start: bytes, header: Header
    ) -> Iterator[tuple[int, bytes]]:
        """The chunks after a `start` that was answered early, as long as they agree with how it was read."""
        for line, chunk in chunks:
            dialect = self._dialect_of(start + chunk)
            if dialect != self._dialect and dialect.delimiter == self._dialect.delimiter:
                if list(dialect.rows(start)) != list(self._dialect.rows(start)):
                    raise self._answered_too_early("how its cells are quoted", "give it as a file")
                self._dialect = dialect
            start += chunk
            yield line, chunk
            if _fills_the_sample(start):
                break
        found = self._layout(start).header
        if (found.names, found.first_line) != (header.names, header.first_line):
            raise self._answered_too_early("where its rows begin", "give it as a file, or set data.csv.header")
        yield from chunks

    def _answered_too_early(self, what: str, cure: str) -> InputError:
        return InputError(f"later lines of {self.name} show {what}, so its first answers are wrong; {cure}")

    def _sample(self, start: bytes, dialect: Dialect) -> list[Row]:
        """The first rows, and fewer of them the wider they are."""
        rows, cells = [], 0
        for row in islice(dialect.rows(start), SAMPLE_LINES):
            rows.append(row)
            cells += len(row.cells)
            if cells > SAMPLE_CELLS and len(rows) > MOST_TITLES:
                break
        if not rows:
            raise InputError(f"{self.name} is empty")
        return rows

    def _start_of(self, chunks: Iterator[tuple[int, bytes]], *, is_live: bool) -> bytes:
        start = b""
        for _, chunk in chunks:
            start += chunk
            if _fills_the_sample(start) or (is_live and self._is_enough(start)):
                break
        if (place := start.find(b"\0")) >= 0:
            line = start.count(b"\n", 0, place) + 1
            raise InputError(
                f"line {line} of {self.name} holds a NUL byte, so it is not text in UTF-8; "
                "remove that, or name the encoding with data.csv.encoding"
            )
        return start

    def _footer(self, chunk: bytes, *, is_first: bool) -> tuple[int, list[str]]:
        """Where the lines begin that would be totals or notes if nothing followed, and what to say of each."""
        start = end = len(chunk)
        remarks: list[str] = []
        lines = chunk[-CACHED_BYTES:].splitlines(keepends=True)
        if is_first or len(chunk) > CACHED_BYTES:  # a table's first row, or a part of a line
            del lines[:1]
        for line in lines[::-1][: 100 * MOST_FOOTER_LINES]:
            end -= len(line)
            if (row := next(self._dialect.rows(line), None)) is None:
                continue
            kind, first = footer_kind(row.cells, len(self.names)), next(filter(None, row.cells))
            # A word that also begins a row further up is a category.
            if (
                not kind
                or line.count(b'"') % 2
                or len(remarks) == MOST_FOOTER_LINES
                or first.encode() + self._dialect.delimiter.encode() in chunk[:end]
            ):
                break
            start, remarks = end, [f"{kind} below the table, {first[:40]!r}", *remarks]
        return start, remarks

    def _without_footer(self, chunks: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
        held, remarks = b"", list[str]()
        for index, (line, chunk) in enumerate(chunks):
            line, chunk = line - len(held.splitlines()), held + chunk
            end, remarks = self._footer(chunk, is_first=index == 0)
            held = chunk[end:]
            yield line, chunk[:end]
        self.notices += [f"{self.name}: skipped {remark}" for remark in remarks]

    def rest(self, wanted: Collection[str] | None, shortcut: Shortcut) -> Iterator[Cells]:
        names = [name for name in self.names if wanted is None or name in wanted]
        for line, chunk in chain([self._after_head], self._chunks):
            if len((cells := self._parse(line, chunk, names, shortcut)).table):
                yield cells
        if count := self._empty_rows:
            self.notices.append(f"{self.name}: skipped {count:,} empty {'row' if count == 1 else 'rows'}")

    def _parsed_at_once(self, text: bytes, shortcut: Shortcut) -> set[str]:
        numbers = set(shortcut.numbers) - self._not_plain
        if not shortcut.decimal and (b"." in text or b"," in text):
            return set()
        if numbers.intersection(shortcut.whole) and _has_leading_zero(text, self._dialect.delimiter):
            return numbers.difference(shortcut.whole)
        return numbers

    def _parse(self, line: int, chunk: bytes, names: list[str], shortcut: Shortcut) -> Cells:
        def place(row: int) -> str:
            if len(self.names) == 1:
                return f"line {line + row} of {self.name}"
            return f"line {next(islice(self._dialect.rows(chunk, line), row, None), (line,))[0]} of {self.name}"

        text = self._dialect.tidied(chunk)
        numbers = self._parsed_at_once(text, shortcut).intersection(names)
        table = self._try(text, names, numbers, shortcut.decimal) if numbers else None
        if table is None or _has_blank_row(table):
            table = self._as_text(line, chunk, text, names)
            plain = rf"^\s*([-+]?\d*[{shortcut.decimal or '.'}]?\d*([eE][-+]?\d+)?\s*|[^\d]*)$"
            self._not_plain |= {
                name for name in numbers if not matches(table[name][:100].combine_chunks(), plain).all()
            }
        if b'"' in chunk and len(table) < chunk.count(b"\n"):
            self._check_quotes(line, chunk)
        return Cells(table, place)

    def _as_text(self, line: int, chunk: bytes, text: bytes, names: list[str]) -> pa.Table:
        table = self._try(text, names, (), None)
        # Arrow refuses a line of spaces, and takes one of bare delimiters for a row.
        if len(self.names) > 1 and (table is None or pc.any(pc.equal(pc.utf8_trim_whitespace(table[0]), "")).as_py()):
            blank = rb'(?m)\n(?:[ \t%s]|"")+(?=\r?$)' % re.escape(self._dialect.delimiter.encode())
            text, count = re.subn(blank, b"\n", b"\n" + text)
            self._empty_rows += count
            table = self._try(text, names, (), None) if count else table
        if table is None:
            raise self._why_unreadable(line, chunk)
        return table

    def _check_quotes(self, first: int, chunk: bytes) -> None:
        """A quote that was never meant to open a cell swallows whole rows, up to the next one."""
        if len(self.names) <= 2 or self._dialect.delimiter == SPACES:
            return
        between_cells = re.compile(re.escape(self._dialect.delimiter) + "(?! )")
        for line, cells in self._dialect.rows(chunk, first):
            for cell in (cell for cell in cells if "\n" in cell):
                counts = [len(between_cells.findall(each)) for each in cell.split("\n")[1:]]
                if set(counts[:-1] or counts) == {len(self.names) - 1}:
                    raise InputError(
                        f"line {line - len(counts)} of {self.name} opens a quote that takes in the rows below it; "
                        "close it, or write it twice inside a quoted cell"
                    )

    def _try(self, text: bytes, names: list[str], numbers: Collection[str], decimal: str | None) -> pa.Table | None:
        types = {name: pa.float64() if name in numbers else pa.string() for name in names}
        has_one_column = len(self.names) == 1  # in which an empty line is a row with a gap
        if not text or (text.isspace() and not has_one_column):
            return pa.schema(types).empty_table()
        dialect = self._dialect
        # Blocks are parsed side by side, but no row may be longer than one.
        block_size = max(1 << 20, 512 * len(self.names)) if numbers else len(text) + 1
        try:
            return csv.read_csv(
                pa.py_buffer(text),
                csv.ReadOptions(column_names=self.names, block_size=block_size, use_threads=len(text) > 1 << 20),
                csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=dialect.quote,
                    escape_char=dialect.escape or False,
                    newlines_in_values=dialect.quote.encode() in text,
                    ignore_empty_lines=not has_one_column,
                ),
                csv.ConvertOptions(
                    column_types=types, include_columns=names, null_values=GAPS, decimal_point=decimal or "."
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _why_unreadable(self, first: int, chunk: bytes) -> InputError:
        for line, cells in self._dialect.rows(chunk, first):
            if len(cells) != len(self.names):
                return InputError(
                    f"line {line} of {self.name} has {len(cells)} cells, but the table has {len(self.names)} columns; "
                    "complete or remove it, or put text that holds the delimiter in quotes"
                )
            if any("\ufffd" in cell for cell in cells):
                return InputError(f"line {line} of {self.name} is not UTF-8; name its encoding with data.csv.encoding")
        return InputError(f"{self.name} cannot be read as a table from line {first} on; check its quotes")
