"""Python's objects as a table: data frames, mappings of columns, and rows such as JSON gives."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from itertools import chain, compress
from typing import Any

import numpy as np
import pyarrow as pa

from nnctl.data.readers.records import Cells, Records, counted_from, numbered_names
from nnctl.data.tables.numbers import as_marks
from nnctl.errors import InputError

NAME = "the input"
KINDS = (bool, date, datetime)  # of values that no other can stand for


def _as_text(value: Any) -> bytes | None:
    if value is None:
        return None
    text = json.dumps(value, default=str) if isinstance(value, Mapping | list | bool) else str(value)
    return text.encode(errors="replace")


def _is_coerced(values: Any, array: pa.Array) -> bool:
    """Arrow takes a boolean for a number, or a number for a date, but only if it comes after one."""
    if getattr(values, "dtype", np.dtype(object)) != np.dtype(object) or isinstance(values, pa.Array | pa.ChunkedArray):
        return False
    present = compress(values, as_marks(array.is_valid())) if array.null_count else values
    if pa.types.is_list(array.type):
        lists = list(present)
        are_typed = all(isinstance(each, np.ndarray) for each in lists)
        return not are_typed and _is_coerced(list(chain.from_iterable(lists)), array.flatten())
    if not (pa.types.is_floating(array.type) or pa.types.is_temporal(array.type)):
        return False
    return len({tuple(issubclass(kind, each) for each in KINDS) for kind in set(map(type, present))}) > 1


def _column(values: Any) -> pa.Array:
    """Values of mixed types, such as numbers and "NA", become text."""
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError, TypeError):
        array = None
    is_plain = array is not None and not isinstance(array.type, pa.StructType | pa.BaseExtensionType)
    if not is_plain or _is_coerced(values, array):
        return pa.array(list(map(_as_text, values)), pa.string())
    return array


def _numbered(row: Any) -> dict[str, Any]:
    values = np.array(row, object).ravel().tolist()
    return dict(zip(numbered_names(len(values)), values, strict=True))


def from_rows(rows: Sequence[Any], place: Callable[[int], str]) -> Cells:
    rows = [row if isinstance(row, Mapping) else _numbered(row) for row in rows]
    keys = Counter(chain.from_iterable(rows))
    table = pa.table({str(key): _column([row.get(key) for row in rows]) for key in keys or [""]})
    return Cells(table, place, rows, [str(key) for key, count in keys.items() if count < len(rows)])


def from_columns(columns: Any, place: Callable[[int], str]) -> Cells:
    """Of a pandas frame or a mapping."""
    names, values = [], []
    for name, column in columns.items():
        names.append(str(name))
        values.append(_column(column.tolist() if getattr(column, "ndim", 1) > 1 else column))
    return Cells(pa.table(values, names), place)


def _is_column(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)


def python_records(rows: Any) -> Records:
    """A data frame, a mapping of columns, one row as a mapping, or a list of rows."""
    place = counted_from(NAME, 0)
    try:
        if hasattr(rows, "iloc") and not hasattr(rows, "columns"):  # one row of a pandas frame
            rows = rows.to_frame().T
        if hasattr(rows, "iloc") or (isinstance(rows, Mapping) and all(map(_is_column, rows.values()))):
            cells = from_columns(rows, place)
        elif hasattr(rows, "__arrow_c_stream__"):
            cells = Cells(pa.table(rows), place)
        else:
            cells = from_rows([rows] if isinstance(rows, Mapping) else list(rows), place)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"cannot read the input as rows ({error}); give an array, a data frame or a list of rows"
        ) from None
    return Records(NAME, None, [cells], may_omit=cells.rows is not None)
