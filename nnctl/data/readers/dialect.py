"""How a delimited file is written, judged from its first rows: delimiter, title lines, header and decimal mark."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from nnctl.data.readers.base import Reading
from nnctl.data.settings import Csv
from nnctl.data.tables.cells import MISSING_NUMBERS, number_pattern
from nnctl.data.tables.schema import Schema
from nnctl.errors import InputError

SPACES = " "  # any run of spaces and tabs
DELIMITERS = ("\t", ";", "|", ",", SPACES)  # the rarer in text, the stronger as evidence
SAMPLE_ROWS = 200
NUMBER = {mark: re.compile(number_pattern(mark, grouped=True)) for mark in ".,"}

Row = tuple[int, list[str]]  # the number of its last line, and its cells

csv.field_size_limit(1 << 26)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: list[str]
    headed: bool
    title_lines: int
    first_line: int  # of the data
    decimal: str | None


def squeezed(text: bytes) -> bytes:
    """Runs of spaces and tabs as single spaces, outside quotes, and none at the ends of a line."""
    text = re.sub(rb"(?m)^[ \t]+|[ \t]+(?=\r?$)", b"", text)
    if b'"' not in text:
        return re.sub(rb"\t[ \t]*| [ \t]+", b" ", text)
    return re.sub(rb'("[^"]*")|[ \t]+', lambda found: found[1] or b" ", text)


def rows_of(text: bytes, delimiter: str, first_line: int = 1) -> Iterator[Row]:
    """The rows that are not empty."""
    lines = io.TextIOWrapper(io.BytesIO(text), "utf-8", "replace", newline="")
    source = (line.replace("\t", " ").strip() + "\n" for line in lines) if delimiter == SPACES else lines
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield first_line - 1 + reader.line_num, cells


def _is_number(cell: str) -> bool:
    return any(pattern.match(cell) for pattern in NUMBER.values())


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """And the share of rows that have it. Of equally common widths, that of the later rows wins."""
    width, count = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0]
    return width, count / len(rows)


def _delimiter(text: bytes) -> str:
    def fitness(delimiter: str) -> tuple[bool, float]:
        rows = list(islice(rows_of(text, delimiter), SAMPLE_ROWS)) or [(0, [""])]
        width, share = _usual_width(rows)
        cells = [cell for _, row in rows[len(rows) // 2 :] for cell in row]
        splits_a_list = delimiter == SPACES and any(cell.endswith((",", ";")) for cell in cells)
        return width > 1 and share >= 0.5 and not splits_a_list, share

    return max(DELIMITERS, key=fitness) if any(fitness(each)[0] for each in DELIMITERS) else ","


def _are_years(cells: list[str]) -> bool:
    start = int(cells[0]) if cells[0].isdecimal() else 0
    return 1900 < start < 2100 and cells == [str(start + n) for n in range(len(cells))]


def _is_header(first: list[str], below: list[list[str]], known: Collection[str]) -> bool:
    if set(map(str.casefold, first)) & set(map(str.casefold, known)) or (not any(map(_is_number, first)) and not below):
        return True
    counts_up = first[1:-1] in ([str(n + start) for n in range(len(first) - 2)] for start in (0, 1))
    if len(first) > 3 and first[0] in ("", "0") and counts_up:  # the column numbers that pandas writes
        return True
    if len(first) > 2 and _are_years(first):
        return True
    columns = [[cell for cell in column if cell not in MISSING_NUMBERS] for column in zip(*below, strict=True)]
    numeric = [
        cell
        for cell, column in zip(first, columns, strict=False)
        if column and sum(map(_is_number, column)) > 0.8 * len(column)
    ]
    if numeric or not below:
        return any(cell not in MISSING_NUMBERS and not _is_number(cell) for cell in numeric)
    return not any(cell in column for cell, column in zip(first, columns, strict=False))


def _decimal(rows: list[Row], columns: list[int], delimiter: str, habit: str | None, name: str) -> str | None:
    """Each of the columns that holds only numbers has a say. `habit` decides where they all leave it open."""
    votes, doubtful = Counter[str](), None
    for column in columns:
        cells = [(line, row[column]) for line, row in rows if row[column] not in MISSING_NUMBERS]
        marks = [[mark for mark in ".," if NUMBER[mark].match(cell)] for _, cell in cells]
        if sum(map(bool, marks)) >= 0.8 * len(cells):
            votes.update(each[0] for each in marks if len(each) == 1)
            signs = ",." if delimiter == ";" else ","
            unsure = (cell for cell, each in zip(cells, marks, strict=True) if each and set(cell[1]) & set(signs))
            doubtful = doubtful or next(unsure, None)
    if votes or not doubtful:
        return votes.most_common(1)[0][0] if votes else None
    if habit and habit != delimiter:
        return habit
    line, cell = doubtful
    raise InputError(f"line {line} of {name}: {cell} may have decimals or thousands; set data.csv.decimal to . or ','")


def _names(cells: list[str], line: int, name: str, needed: Collection[str] | None) -> list[str]:
    """A name may stand twice only where the `needed` ones are known, and it is not among them."""
    names, seen = [unicodedata.normalize("NFC", cell) or f"Unnamed: {index}" for index, cell in enumerate(cells)], set()
    for index, each in enumerate(names):
        if each in seen and (needed is None or each in needed):
            raise InputError(f"line {line} of {name} names two columns {each!r}; rename one")
        names[index] = f"{each}.{index}" if each in seen else each
        seen.add(each)
    return names


def _top(rows: list[Row], width: int, known: Collection[str]) -> int:
    """The first row that is no title: the one with the most names that were expected, if any has some."""
    wanted = set(map(str.casefold, known))
    hits = [(len(wanted.intersection(map(str.casefold, cells))), len(cells) == width) for _, cells in rows[:20]]
    if max(hits)[0]:
        return hits.index(max(hits))

    def is_title(cells: list[str]) -> bool:
        is_alone = not any(cells[1:]) and not _is_number(cells[0]) and (width > 2 or cells[0].startswith("#"))
        return (
            is_alone
            or len(cells) not in (width, width - 1)
            or (len(cells) < width and any(map(_is_number, cells)))
            or len(cells) == 1 < width
        )

    return next((index for index, (_, cells) in enumerate(rows) if not is_title(cells)), 0)


def _check_widths(above: list[Row], width: int, name: str) -> None:
    """A row of data of another width is no title, and must not vanish."""
    for line, cells in above:
        if len(cells) != width and not cells[0].startswith("#") and sum(map(bool, cells)) > 1:
            raise InputError(f"line {line} of {name} has {len(cells)} cells, but most lines have {width}")


def _may_hold_numbers(names: list[str], schema: Schema | None) -> list[int]:
    if not schema:
        return list(range(len(names)))
    numbers = {field.name.casefold() for field in schema.inputs + schema.targets if field.kind == "number"}
    return [index for index, name in enumerate(names) if name.casefold() in numbers]


def sniff(text: bytes, name: str, reading: Reading, known: Collection[str]) -> Dialect:
    """`known` are names that the header is expected to hold."""
    stated = reading.data.csv or Csv()
    delimiter = stated.delimiter or _delimiter(text)
    rows = list(islice(rows_of(text, delimiter), SAMPLE_ROWS))
    if not rows:
        raise InputError(f"{name} is empty")
    width, _ = _usual_width(rows)
    top = _top(rows, width, known)
    next_row = rows[top + 1][1] if rows[top + 1 :] else []
    if (
        len(rows[top][1]) < width == len(next_row)
        and not any(map(_is_number, next_row))
        and not set(known) & set(rows[top][1])
    ):
        top += 1  # a title with one cell less than the header below it
    (line, first), below = rows[top], [cells for _, cells in rows[top + 1 :] if len(cells) == width]
    first = [first[0].removeprefix("# "), *first[1:]]  # as NumPy writes a header
    if len(first) == width - 1 > 1:  # rows that end with a delimiter, or that begin with R's row names
        first = ["", *first] if any(cells[-1] for cells in below) else [*first, ""]
    headed = _is_header(first, below, known) if stated.header is None else stated.header
    if headed:
        names, start = _names(first, line, name, known if reading.schema else None), top + 1
    else:
        _check_widths(rows[: top + 1], width, name)
        names, start = [f"c{n + 1}" for n in range(width)], top
    body = [row for row in rows[start:] if len(row[1]) == len(names)]
    columns = _may_hold_numbers(names, reading.schema if headed else None)
    decimal = stated.decimal or _decimal(body, columns, delimiter, reading.habits.decimal, name)
    return Dialect(delimiter, names, headed, top, rows[start - 1][0] + 1 if start else 1, decimal)
