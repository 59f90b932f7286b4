"""Several labels in one cell: `cat;dog`, `cat|dog`, `cat, dog`, `cat dog` or `["cat", "dog"]`."""

import ast
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from nnctl.data.labels import FEW_CLASSES, count_labels, encode_labels
from nnctl.data.lazy_arrays import LazyArray, Named, locate
from nnctl.errors import InputError
from nnctl.ops.arrays import Array
from nnctl.wording import some_of

SEPARATORS = ";|, "  # the first that any cell has is the column's, so that labels may hold the later ones
BRACKETS = "[]", "()", "{}"  # as JSON, Python and PostgreSQL write lists
MOST_LABELS = 10_000


def _is_bracketed(cell: str) -> bool:
    return cell[:1] + cell[-1:] in BRACKETS


def _items(cell: str) -> list[str]:
    """Of a list in brackets, with or without quotes."""
    with suppress(ValueError, RecursionError):
        return list(map(str, json.loads(f"[{cell[1:-1]}]")))
    # NumPy prints no commas, and Python would join the words.
    inside = cell[1:-1].replace("'\n '", "', '").replace("' '", "', '")
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return list(map(str, ast.literal_eval(f"[{inside}]")))
    return [item.strip(" '\"") for item in inside.split("," if "," in inside else " ")]


def _split(cell: str, separator: str) -> list[str]:
    labels = _items(cell) if _is_bracketed(cell) else cell.split(separator)
    return list(filter(None, map(str.strip, labels)))


def _distinct_cells(y: LazyArray) -> list[str]:
    return list(map(str, count_labels(y)))


def _separator(cells: Sequence[str]) -> str:
    plain = "".join(cell for cell in cells if not _is_bracketed(cell))
    return next((separator for separator in SEPARATORS if separator in plain), SEPARATORS[0])


def look_like_label_lists(y: LazyArray) -> bool:
    """Lists do, and cells that combine a few labels freely. `Smith, Jo` and `very good` are one label each."""
    cells = _distinct_cells(y)
    separator = _separator(cells)
    sets = {frozenset(_split(cell, separator)) for cell in cells}
    if len({len(labels) for labels in sets}) == 1:  # such as the bounds of ranges
        return False
    fewest_sets = len(frozenset[str]().union(*sets)) * (2 if separator == " " else 1)
    return all(cell[:1] + cell[-1:] == "[]" for cell in cells) or len(sets) > fewest_sets


@dataclass(frozen=True)
class LabelLists:
    labels: list[str]
    separator: str

    @classmethod
    def fit(cls, y: LazyArray) -> Self:
        cells = _distinct_cells(y)
        separator = _separator(cells)
        lists = [_split(cell, separator) for cell in cells]
        labels = sorted(set[str]().union(*lists))
        if not labels:
            raise InputError(f"no row of {y} has a label")
        if len(labels) > MOST_LABELS:
            raise InputError(f"{y} has {len(labels):,} labels, past the limit of {MOST_LABELS:,}; remove the rarest")
        spellings: dict[str, str] = {}
        for label in labels:
            if len(label) > 2 and (other := spellings.setdefault(label.casefold(), label)) != label:  # Co is not CO
                raise InputError(f"{y} has both {other!r} and {label!r}; write one label one way")
        if labels == ["0", "1"] and any(len(each) > len(set(each)) for each in lists):
            raise InputError(f"{y} holds lists of 0 and 1; list each row's labels instead, or give each a column")
        return cls(labels, separator)

    def encode(self, y: LazyArray, keep: Array | None) -> LazyArray:
        """(rows, labels) of 0 and 1. Rows that are not kept may have any label."""
        cells = _distinct_cells(y)
        codes = encode_labels(y, cells, keep)
        columns = {label: column for column, label in enumerate(self.labels)}
        marks = np.zeros((len(cells), len(columns)), np.uint8)
        for code, cell in enumerate(cells):
            for label in _split(cell, self.separator):
                if label in columns:
                    marks[code, columns[label]] = 1
                elif (rows := np.flatnonzero((codes == code) & (True if keep is None else keep))).size:
                    known = some_of(list(map(repr, self.labels)), FEW_CLASSES)
                    place = locate(y, int(rows[0]))
                    raise InputError(f"{place} has the label {label!r}, which no training row has; they have {known}")
        return Named(marks[codes], str(y))
