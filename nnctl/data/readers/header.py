"""Which of a table's first and last rows are no data: titles, the header, units, totals and notes.

The libraries that sniff dialects have no such rules, or drop rows of data with them.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from nnctl.data.readers.dialect import Row
from nnctl.data.readers.records import numbered_names
from nnctl.data.tables.dates import ANY_FORM
from nnctl.data.tables.numbers import NUMBER
from nnctl.data.tables.schema import GAPS, TRUTH
from nnctl.errors import InputError

MOST_TITLES = 20  # rows
COMPARED_CELLS = 20_000  # below the header
PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
DIGIT = re.compile(r"\d")
TOTALS = re.compile(r"(?i)(grand |sub)?(totals?|totale|sum|summe|gesamt):?$")
NOTE = re.compile(r"#|//|\*|```|[^\d:]+: |(\S+ ){3}|\(\d+ rows?\)")

_GAPS = set(GAPS)


@dataclass(frozen=True)
class Header:
    names: list[str]
    is_present: bool
    first_line: int  # of the data
    skipped: list[str]  # what stands above the data, each for a notice


def is_value(cell: str) -> bool:
    """A number or a date. Their patterns are slow to compile and to match, and most cells need neither."""
    if PLAIN_NUMBER.fullmatch(cell):
        return True
    return bool(DIGIT.search(cell) and (re.match(NUMBER, cell) or re.match(ANY_FORM, cell)))


class _Body:
    """The columns of the rows below one that may be a header, without their gaps."""

    def __init__(self, rows: list[Row], width: int) -> None:
        whole = [row.cells for row in rows if len(row.cells) == width][: max(10, COMPARED_CELLS // width)]
        self.rows = len(whole)
        self.columns = [[cell for cell in column if cell not in _GAPS] for column in zip(*whole, strict=True)]

    @cached_property
    def _hold_values(self) -> list[bool]:
        return [sum(map(is_value, column)) > 0.8 * len(column) for column in self.columns]

    def above(self, cells: list[str], *, values: bool) -> list[tuple[str, list[str]]]:
        """Those of a row's cells that stand above values, or else above text, each with its column."""
        triples = zip(cells, self.columns, self._hold_values, strict=False)
        return [(cell, column) for cell, column, holds_values in triples if column and holds_values == values]


def _hits(cells: list[str], known: Collection[str]) -> int:
    return len(set(map(str.casefold, cells)).intersection(map(str.casefold, known)))


def _are_numbered_names(cells: list[str], body: _Body) -> bool:
    """Wavelengths, years or pandas' column numbers: they run one way, and are unlike the cells below them."""
    pairs = [(cell, column) for cell, column in body.above(cells, values=True) if cell]
    with suppress(ValueError):
        numbers = [float(cell) for cell, _ in pairs]
        steps = [after - before for before, after in pairwise(numbers)]
        if not steps or min(steps) * max(steps) <= 0:
            return False
        ranges = [sorted(map(float, filter(is_value, column))) for _, column in pairs]
        outside = sum(
            not 2 * each[0] - each[-1] <= n <= 2 * each[-1] - each[0] for n, each in zip(numbers, ranges, strict=True)
        )
        is_even = len(steps) > 1 and len(set(steps)) == 1
        counts_up = is_even and steps[0] == 1 and (1900 < numbers[0] < 2100 or (numbers[0] == 0 and len(cells) > 3))
        labels = [
            (cell, column) for cell, column in body.above(cells, values=False) if len(set(column)) * 5 <= len(column)
        ]
        names_a_label = any(cell not in column for cell, column in labels)
        return (
            counts_up
            or (body.rows >= 10 and 2 * outside > len(numbers))
            or (names_a_label and (is_even or len(steps) > 5))
        )
    return bool(pairs[1:]) and all(not re.match(NUMBER, cell) and re.match(NUMBER, column[0]) for cell, column in pairs)


def _is_header(cells: list[str], body: _Body, known: Collection[str]) -> bool:
    if _hits(cells, known):
        return True
    if not body.rows:
        return not any(map(is_value, cells))
    if above_values := body.above(cells, values=True):
        has_words = any(cell not in _GAPS and not is_value(cell) for cell, _ in above_values)
        return has_words or _are_numbered_names(cells, body)
    return not any(cell in column for cell, column in body.above(cells, values=False))


def _are_units(cells: list[str], body: _Body) -> bool:
    """Words above the numbers, and nothing above the text that also stands in it."""
    above_values = [cell for cell, _ in body.above(cells, values=True) if cell not in _GAPS]
    above_text = [(cell, column) for cell, column in body.above(cells, values=False) if cell not in _GAPS]
    if not above_values or any(is_value(cell) or cell[0].isdigit() or cell.lower() in TRUTH for cell in above_values):
        return False
    return (
        not any(cell in column for cell, column in above_text)
        and (len(above_values) > 1 or not above_text)
        and len(cells) > 1
    )


def _is_title(row: Row, below: Row | None, width: int) -> bool:
    cells = row.cells
    if not any(cells[1:]) and not is_value(cells[0]) and (width > 2 or cells[0].startswith(("#", "//"))):
        return True
    if len(cells) not in (width, width - 1) or len(cells) == 1 < width:
        return True
    if len(cells) < width and any(map(is_value, cells)):
        return True
    # A title with one cell less than the header, or the names of groups of columns, above a fuller row of names.
    has_names_below = below and len(below.cells) == width and not any(map(is_value, below.cells))
    return bool(below and has_names_below and sum(map(bool, below.cells)) > sum(map(bool, cells)))


def _top(rows: list[Row], width: int, known: Collection[str]) -> int:
    """The first row that is no title: the one with the most names that were expected, if any has some."""
    hits = [(_hits(row.cells, known), len(row.cells) == width) for row in rows[:MOST_TITLES]]
    if max(hits)[0]:
        return hits.index(max(hits))
    pairs = zip(rows, [*rows[1:], None], strict=True)
    top = next((index for index, (row, below) in enumerate(pairs) if not _is_title(row, below, width)), 0)
    # Details of an export, padded to the table's width, fill far fewer cells than the names below them.
    for index, row in enumerate(rows[top + 1 : MOST_TITLES], top + 1):
        if len(row.cells) == width > 2 and all(row.cells[1:]) and not any(map(is_value, row.cells)):
            return index if all(not any(above.cells[2:]) for above in rows[:index]) else top
    return top


def _names(cells: list[str], line: int, name: str) -> list[str]:
    names = [unicodedata.normalize("NFC", cell) or f"Unnamed: {index}" for index, cell in enumerate(cells)]
    if twice := next((each for each, count in Counter(names).items() if count > 1), None):
        raise InputError(f"line {line} of {name} names two columns {twice!r}; rename one")
    return names


def _told_apart(cells: list[str], needed: Collection[str]) -> list[str]:
    """A name that is not needed may stand twice."""
    counts = Counter(cells)
    return [
        f"{cell}.{index}" if cell and counts[cell] > 1 and cell not in needed else cell
        for index, cell in enumerate(cells)
    ]


def find_header(rows: list[Row], name: str, stated: bool | None, known: Collection[str], *, needs_all: bool) -> Header:
    """`known` are names that it is expected to hold. Unless it `needs_all`, no other column will be read."""
    # Of equally common widths, that of the later rows wins.
    [(width, _)] = Counter(len(row.cells) for row in reversed(rows)).most_common(1)
    top = _top(rows, width, known)
    line, cells = rows[top]
    cells = [cells[0].removeprefix("# "), *cells[1:]]  # as NumPy writes a header
    if len(cells) == width - 1 > 1:  # rows that end with a delimiter, or that begin with R's row names
        cells = ["", *cells] if any(row.cells[-1] for row in rows[top + 1 :]) else [*cells, ""]
    skipped = [f"{top} {'line' if top == 1 else 'lines'} above the table"] if top else []
    if not (_is_header(cells, _Body(rows[top + 1 :], width), known) if stated is None else stated):
        for row in rows[: top + 1]:  # a row of data of another width is no title, and must not vanish
            if len(row.cells) != width and not row.cells[0].startswith("#") and sum(map(bool, row.cells)) > 1:
                raise InputError(f"line {row.line} of {name} has {len(row.cells)} cells, but most lines have {width}")
        return Header(numbered_names(width), False, rows[top - 1].line + 1 if top else 1, skipped)
    names = _names(cells if needs_all else _told_apart(cells, known), line, name)
    if rows[top + 2 :] and _are_units(rows[top + 1].cells, _Body(rows[top + 2 :], width)):
        line = rows[top + 1].line
        skipped.append(f"line {line}, which gives units or descriptions")
    return Header(names, True, line + 1, skipped)


def footer_kind(cells: list[str], width: int) -> str | None:
    """What a row would be if it stood below the data."""
    first = next(filter(None, cells), "")
    if TOTALS.match(first) and width > 1:
        return "totals"
    return "a note" if NOTE.match(first) and not any(cells[1:]) and (width > 2 or len(cells) < width) else None
