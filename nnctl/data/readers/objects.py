"""Python's objects as a table: data frames, mappings of columns, and rows such as JSON gives."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import date, datetime
from itertools import chain, compress
from typing import Any

import numpy as np
import pyarrow as pa

from nnctl.data.readers.base import IN_MEMORY, READER_VERSION
from nnctl.data.readers.records import Cells, Records, counted_from, numbered_names
from nnctl.data.readers.sparse import is_sparse
from nnctl.data.tables.numbers import as_marks
from nnctl.errors import InputError

BLOCK_VALUES = 1 << 20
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
    """Values of mixed types, such as numbers and "NA", become text. So do the intervals that `pandas.cut` makes."""
    if hasattr(values, "cat") and hasattr(values.cat.categories, "closed"):
        values = values.cat.rename_categories(str)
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


def _with_index(frame: Any, names: Collection[str] | None) -> Any:
    """With those levels of a pandas index as columns, or with all that have a name."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    levels = [name for name in levels if names is None or name in names]
    return frame.reset_index(levels) if levels else frame


def python_cells(rows: Any, index: Collection[str] | None = None) -> Cells:
    """A data frame, a mapping of columns, one row as a mapping, or a list of rows."""
    place = counted_from(IN_MEMORY, 0)
    rows = rows.toarray() if is_sparse(rows) else rows
    try:
        if hasattr(rows, "iloc"):
            is_one_row = not hasattr(rows, "columns")
            return from_columns(rows.to_frame().T if is_one_row else _with_index(rows, index), place)
        if isinstance(rows, Mapping) and all(map(_is_column, rows.values())):
            return from_columns(rows, place)
        if hasattr(rows, "__arrow_c_stream__"):
            return Cells(pa.table(rows), place)
        if isinstance(rows, np.ndarray) and rows.ndim == 2:
            return from_columns(dict(zip(numbered_names(rows.shape[1]), rows.T, strict=True)), place)
        return from_rows([rows] if isinstance(rows, Mapping) else list(rows), place)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"cannot read {IN_MEMORY} as rows ({error}); give an array, a data frame or a list of rows"
        ) from None


def _in_blocks(cells: Cells) -> Iterator[Cells]:
    """So that no copy of the whole table is made while it is parsed."""
    step = max(256, BLOCK_VALUES // max(1, cells.table.num_columns))
    for start in range(0, len(cells.table), step):
        rows = cells.rows and cells.rows[start : start + step]
        yield Cells(cells.table.slice(start, step), counted_from(IN_MEMORY, start), rows, cells.optional)


def records_of(cells: Cells, version: int) -> Records:
    return Records(IN_MEMORY, IN_MEMORY, _in_blocks(cells), may_omit=cells.rows is not None, version=version)


def python_records(rows: Any, version: int = READER_VERSION) -> Records:
    return records_of(python_cells(rows), version)
