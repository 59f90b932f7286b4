"""How a delimited file is written, judged from its first rows: delimiter, title lines, header and decimal mark."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from nnctl.data.settings import Csv
from nnctl.data.tables.cells import MISSING_NUMBERS, number_pattern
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


def _is_header(first: list[str], below: list[list[str]], known: Collection[str]) -> bool:
    if set(map(str.casefold, first)) & set(map(str.casefold, known)) or (not any(map(_is_number, first)) and not below):
        return True
    counts_up = first[1:-1] in ([str(n + start) for n in range(len(first) - 2)] for start in (0, 1))
    if len(first) > 3 and first[0] in ("", "0") and counts_up:  # the column numbers that pandas writes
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


def _decimal(rows: list[Row], delimiter: str, name: str) -> str | None:
    votes, doubtful = Counter[str](), None
    for line, cells in rows:
        for cell in cells:
            marks = [mark for mark in ".," if NUMBER[mark].match(cell)]
            if len(marks) == 1:
                votes[marks[0]] += 1
            elif marks and ("," in cell or ("." in cell and delimiter == ";")):
                doubtful = doubtful or (line, cell)
    if doubtful and not votes:
        raise InputError(
            f"line {doubtful[0]} of {name}: {doubtful[1]} may have decimals or thousands; "
            'set data.csv.decimal to "." or ","'
        )
    return votes.most_common(1)[0][0] if votes else None


def _names(cells: list[str], line: int, name: str) -> list[str]:
    names = [unicodedata.normalize("NFC", cell) or f"Unnamed: {index}" for index, cell in enumerate(cells)]
    if twice := [each for each, count in Counter(names).items() if count > 1]:
        raise InputError(f"line {line} of {name} names two columns {twice[0]!r}; rename one")
    return names


def sniff(text: bytes, name: str, stated: Csv, known: Collection[str]) -> Dialect:
    """`known` are names that the header is expected to hold."""
    delimiter = stated.delimiter or _delimiter(text)
    rows = list(islice(rows_of(text, delimiter), SAMPLE_ROWS))
    if not rows:
        raise InputError(f"{name} is empty")
    width, _ = _usual_width(rows)

    def is_title(cells: list[str]) -> bool:
        return (
            len(cells) != width
            or (cells[0].startswith("#") and not any(cells[1:2]))
            or (width > 2 and not any(cells[1:]))
        )

    top = next((index for index, (_, cells) in enumerate(rows) if not is_title(cells)), 0)
    (line, first), below = rows[top], [cells for _, cells in rows[top + 1 :] if len(cells) == width]
    first = [first[0].removeprefix("# "), *first[1:]]  # as NumPy writes a header
    headed = _is_header(first, below, known) if stated.header is None else stated.header
    for odd_line, cells in rows[:top]:
        # A row of data or a header of another width is no title, and must not vanish.
        if not cells[0].startswith("#") and sum(map(bool, cells)) > 1 and not headed:
            raise InputError(f"line {odd_line} of {name} has {len(cells)} cells, but most lines have {width}")
    names = _names(first, line, name) if headed else [f"c{index + 1}" for index in range(width)]
    first_line = line + 1 if headed else rows[top - 1][0] + 1 if top else 1
    return Dialect(
        delimiter, names, headed, top, first_line, stated.decimal or _decimal(rows[top + headed :], delimiter, name)
    )
