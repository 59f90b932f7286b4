"""A column's cells as indices of its categories, however each is spelt."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection

import numpy as np

from nnctl.data.tables.cells import ColumnCells, folded
from nnctl.data.tables.schema import UNLISTED, Field, missing_cells
from nnctl.ops.arrays import Array

MOST_CATEGORIES = 1_000_000  # that are told apart in one input column
MOST_SPELLINGS = 100_000
PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,14})([.,]\d+)?$")
PADDED = re.compile(r"0\d+$|\d+\.\d*[1-9]0+$")
ZERO_DECIMALS = re.compile(r"([-+]?\d+)[.,](0|00|0000+)$")  # three zeros may be thousands


def by_value(text: str) -> str:
    """One spelling for each number: 3.1 and 3,10 are one."""
    return repr(float(text.replace(",", "."))).removesuffix(".0") if PLAIN_NUMBER.match(text) else folded(text)


def by_spelling(text: str) -> str:
    """3 and 3.0 are one, but not 3.1 and 3.10, or 1 and 1,000."""
    return whole[1] if (whole := ZERO_DECIMALS.match(text)) else folded(text)


def _unpadded(text: str) -> str:
    return by_value(text.lstrip("0") or "0" if text.isdecimal() else text)


def by_group(text: str) -> str:
    """Whatever may be one group is one, since that can only keep more rows together."""
    return _unpadded(text).casefold()


def aliases_of(categories: Collection[str]) -> dict[str, str]:
    """What spreadsheets and data frames make of categories that look like numbers, where no other is the same."""
    values = {category: _unpadded(category) for category in categories if PADDED.match(category)}
    counts = Counter(values.values())
    return {
        value: category for category, value in sorted(values.items()) if counts[value] == 1 and value not in categories
    }


def kept_cells(field: Field, cells: ColumnCells) -> Array:
    """Adds the distinct cells to the field's own. Returns each row's place among those, or NaN if it is missing."""
    distinct, rows = cells.distinct
    written, missing = distinct.to_pylist(), {*missing_cells(field), *cells.missing}
    is_missing = np.array([cell.strip() in missing for cell in written], bool)
    places = np.where(is_missing, np.nan, len(field.cells) + np.arange(len(written)))
    field.cells.extend(written)
    return np.asarray(places[rows])


class Vocabulary:
    """Looks up a field's categories. Where it has `capacity`, it adds new ones to the field."""

    def __init__(self, field: Field, capacity: float = 0, spell: Callable[[str], str] | None = None) -> None:
        self._field, self._capacity = field, capacity
        self._spell = spell or (by_spelling if field.is_text else by_value)
        self._missing = set(missing_cells(field))
        self._seen: dict[str, float] = {}

    def index(self, cell: str, missing: Collection[str] = (), *, is_numeric: bool = False) -> float:
        text = unicodedata.normalize("NFC", cell.strip())
        if text in self._missing or text in missing:
            return np.nan
        categories, category = self._field.categories, self._spell(text)
        if is_numeric or category.isdecimal():
            category = self._field.aliases.get(category, category)
        if category not in categories and len(categories) >= self._capacity:
            return UNLISTED
        if self._capacity and cell != category and len(self._field.spellings) < MOST_SPELLINGS:
            self._field.spellings[cell] = category
        return categories.setdefault(category, len(categories))

    def indices(self, cells: ColumnCells) -> Array:
        """For each row. NaN is missing."""
        distinct, rows = cells.distinct
        if len(self._seen) > MOST_SPELLINGS or cells.is_numeric:
            self._seen = {}
        written = distinct.to_pylist()
        new = (cell for cell in written if cell not in self._seen)
        self._seen |= {cell: self.index(cell, cells.missing, is_numeric=cells.is_numeric) for cell in new}
        return np.array([self._seen[cell] for cell in written], float)[rows]
