"""CSV and other delimited text, parsed by Arrow a chunk at a time."""

import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from nnctl.data.readers.base import Reading
from nnctl.data.readers.chunks import whole_rows
from nnctl.data.readers.dialect import SAMPLE_ROWS, SPACES, rows_of, sniff, squeezed
from nnctl.data.readers.records import Cells, TableFile
from nnctl.data.tables.cells import MISSING_NUMBERS
from nnctl.errors import InputError
from nnctl.events import Notice

TOTALS = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt):?$", re.IGNORECASE)


class DelimitedFile(TableFile):
    def __init__(
        self, name: str, identity: Hashable, text: Iterator[bytes], reading: Reading, known: Collection[str]
    ) -> None:
        self.name, self.identity, self._emit = name, identity, reading.emit
        self._chunks, start = whole_rows(text, name, quoted=True), b""
        for _, chunk in self._chunks:
            start += chunk
            if start.count(b"\n") > SAMPLE_ROWS or len(start) > 1 << 22:  # however slowly a pipe sends them
                break
        if b"\0" in start:
            raise InputError(
                f"{name} is not a kind of file that nnctl reads, nor text in UTF-8; see `nnctl data --help`"
            )
        dialect = sniff(start, name, reading, known)
        self.names, self.headed, self.decimal = dialect.names, dialect.headed, dialect.decimal
        self._delimiter = dialect.delimiter
        above = re.match(rb"(?:[^\r\n]*(?:\r\n|\r|\n|$)){%d}" % (dialect.first_line - 1), start)
        self._first = dialect.first_line, start[above.end() if above else 0 :]
        self._empty_rows, self._is_for_training = 0, not (reading.schema or reading.as_array)
        if count := dialect.title_lines:
            self._emit(Notice(f"{name}: skipped {count} {'line' if count == 1 else 'lines'} above the table"))

    @cached_property
    def head(self) -> Cells:
        return self._parse(*self._first, self.names, ())

    def blocks(self, wanted: Sequence[str], numbers: Collection[str]) -> Iterator[Cells]:
        self._empty_rows, last = 0, self._first[1]
        for line, chunk in chain([self._first], self._chunks):
            cells = self._parse(line, chunk, wanted, numbers)
            if b'"' in chunk and len(cells.table) < chunk.count(b"\n"):
                self._check_quotes(line, chunk)
            if len(cells.table):
                last = chunk
                yield cells
        if self._is_for_training:
            self._check_last_row(last)
        if self._empty_rows:
            self._emit(Notice(f"{self.name}: skipped {self._empty_rows:,} empty rows"))

    def _parse(self, line: int, chunk: bytes, wanted: Sequence[str], numbers: Collection[str]) -> Cells:
        def place(row: int) -> str:
            return f"line {next(islice(rows_of(chunk, self._delimiter, line), row, None), (line,))[0]} of {self.name}"

        text, delimiter = chunk, re.escape(self._delimiter.encode())
        if self._delimiter == SPACES:
            text = squeezed(text)
        elif b'"' in text and self._delimiter.encode() + b' "' in text:
            text = re.sub(rb'("[^"]*")|(?<=%s) +(?=")' % delimiter, lambda found: found[1] or b"", text)
        # Clean chunks take the first way. The second leaves numbers as text, for the slower reading of cells.
        if numbers and (table := self._try(text, wanted, numbers)) and not _has_blank_row(table):
            return Cells(table, place)
        text, count = re.subn(rb'(?m)\n(?:[ \t%s]|"")+(?=\r?$)' % delimiter, b"\n", b"\n" + text)
        self._empty_rows += count
        if (table := self._try(text, wanted, ())) is None:
            raise self._why_unreadable(line, chunk)
        return Cells(table, place)

    def _check_last_row(self, chunk: bytes) -> None:
        """A spreadsheet's line of totals would pass for a row."""
        rows = list(rows_of(chunk[-4096:].partition(b"\n")[2], self._delimiter))
        first = rows[-1][1][0] if rows else ""
        if TOTALS.match(first) and chunk.lower().count(first.lower().encode()) == 1:
            raise InputError(f"the last line of {self.name} begins with {first!r}, so it is no row of data; remove it")

    def _check_quotes(self, first: int, chunk: bytes) -> None:
        """A quote that was never meant to open a cell swallows whole rows, up to the next one."""
        between_cells = re.compile(re.escape(self._delimiter) + "(?! )")
        for line, cells in rows_of(chunk, self._delimiter, first):
            for cell in (cell for cell in cells if "\n" in cell):
                counts = [len(between_cells.findall(each)) for each in cell.split("\n")[1:]]
                holds_rows = set(counts[:-1] or counts) == {len(self.names) - 1}
                if holds_rows and len(self.names) > 2 and self._delimiter != SPACES:
                    raise InputError(
                        f"line {line - len(counts)} of {self.name} opens a quote that takes in the rows below it; "
                        "close it, or write it twice inside a quoted cell"
                    )

    def _try(self, text: bytes, wanted: Sequence[str], numbers: Collection[str]) -> pa.Table | None:
        types = {name: pa.float64() if name in numbers else pa.string() for name in wanted}
        if not text or text.isspace():
            return pa.schema(types).empty_table()
        try:
            return csv.read_csv(
                pa.py_buffer(text),
                csv.ReadOptions(
                    column_names=self.names, block_size=max(1 << 20, 64 * len(self.names)) if numbers else len(text) + 1
                ),
                csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=b'"' in text),
                csv.ConvertOptions(
                    column_types=types,
                    include_columns=wanted,
                    null_values=MISSING_NUMBERS,
                    decimal_point=self.decimal or ".",
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _why_unreadable(self, first: int, chunk: bytes) -> InputError:
        for line, cells in rows_of(chunk, self._delimiter, first):
            if len(cells) != len(self.names):
                return InputError(
                    f"line {line} of {self.name} has {len(cells)} cells, but the table has {len(self.names)} columns; "
                    "complete or remove it, or put text that holds the delimiter in quotes"
                )
            if any("\ufffd" in cell for cell in cells):
                return InputError(f"line {line} of {self.name} is not UTF-8; name its encoding with data.csv.encoding")
        return InputError(f"{self.name} cannot be read as a table from line {first} on; check its quotes")


def _has_blank_row(table: pa.Table) -> bool:
    numbers = [column for column in table.columns if column.type == pa.float64()]
    if not all(column.null_count for column in numbers):
        return False
    blank = pc.is_null(numbers[0])
    for column in numbers[1:]:
        blank = pc.and_(blank, pc.is_null(column))
    return bool(pc.any(blank).as_py())
