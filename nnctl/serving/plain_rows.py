"""A short cut past the table reader, whose fixed costs are most of a small request's time.

It takes only rows that leave nothing to interpret: JSON numbers for numbers, strings for categories, and ISO dates.
"""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np

from nnctl.data.tables.categories import Vocabulary
from nnctl.data.tables.cells import truth_of
from nnctl.data.tables.schema import Field, Schema
from nnctl.ops.arrays import Array

LARGEST_WHOLE_NUMBER = 2**53
ISO_DATE = re.compile(r"(19|20)\d\d(-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{1,6})?Z?)?|\d{4}T\d{6})", re.ASCII)

CellReader = Callable[[Any], float | None]  # None for a cell that needs the table reader


def _number(cell: Any) -> float | None:
    return cell if type(cell) in (int, float) and abs(cell) <= LARGEST_WHOLE_NUMBER else None


def _boolean(cell: Any) -> float | None:
    return cell if type(cell) is bool else truth_of(cell) if type(cell) is str else None


def _date(cell: Any) -> float | None:
    if type(cell) is not str or not ISO_DATE.fullmatch(cell):
        return None
    try:
        return datetime.fromisoformat(cell).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None


def _category(vocabulary: Vocabulary, cell: Any) -> float | None:
    is_plain = type(cell) is str or (type(cell) is int and 0 <= cell <= LARGEST_WHOLE_NUMBER)
    return vocabulary.index(str(cell)) if is_plain else None


def _reader(field: Field) -> CellReader:
    if field.kind == "category":
        return partial(_category, Vocabulary(field))
    readers = {} if field.missing else {"number": _number, "boolean": _boolean, "date": _date}
    return readers.get(field.kind, lambda cell: None)


class PlainRows:
    def __init__(self, schema: Schema) -> None:
        self._readers = {field.name: _reader(field) for field in schema.inputs}

    def raw(self, rows: list[Any]) -> Array | None:
        """(rows, fields) numbers, as the table reader would give them. None unless every row is plain."""
        values = []
        for row in rows:
            if not (isinstance(row, dict) and self._readers.keys() <= row.keys()):
                return None
            cells = [math.nan if row[name] is None else read(row[name]) for name, read in self._readers.items()]
            if None in cells:
                return None
            values.append(cells)
        return np.array(values, np.float64)
