"""An estimator's X, checked as scikit-learn expects, as a table or an array."""

from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from nnctl.data.readers.given import collected, is_table
from nnctl.data.readers.objects import python_cells
from nnctl.data.readers.sparse import is_sparse
from nnctl.data.tables.dates import compact_dates
from nnctl.data.tables.numbers import as_floats, holds_numbers
from nnctl.data.tables.profile import IDENTIFIER_NAME


def _as_rows(x: Any) -> Any:
    """A list keeps the type of each cell, and sentences become one column."""
    if is_sparse(x):
        return x
    rows = np.asarray(x)
    if rows.dtype.kind not in "OSU":
        return x
    rows = np.asarray(x, object)
    return rows[:, None] if rows.ndim == 1 and any(isinstance(row, str) for row in rows) else rows


def checked_features(estimator: BaseEstimator, x: Any, *, reset: bool) -> Any:
    """An Arrow table, a sparse matrix, or an array of images or sequences."""
    x = collected(x)
    if is_table(x):
        table = python_cells(x, index=()).table
        validate_data(estimator, x if hasattr(x, "columns") else table, reset=reset, skip_check_array=True)
        return table
    rows = validate_data(
        estimator,
        _as_rows(x),
        reset=reset,
        accept_sparse="csr",
        dtype=None,
        ensure_all_finite="allow-nan",
        allow_nd=True,
    )
    return rows if is_sparse(rows) or rows.ndim > 2 else python_cells(rows).table


def _looks_like_row_numbers(cells: pa.ChunkedArray) -> bool:
    if not holds_numbers(cells):
        return False
    values = as_floats(cells)
    values = values[np.isfinite(values)]
    are_whole = (values % 1 == 0).all()
    return bool(are_whole and len(np.unique(values)) > 0.9 * len(values) and np.isnan(compact_dates(values)).any())


def kinds_to_keep(table: pa.Table) -> dict[str, str]:
    """For `data.columns`. Whoever built X chose its numbers, so only a name can show one to be an identifier."""
    names = (name for name in table.column_names if not IDENTIFIER_NAME.match(name))
    return {name: "number" for name in names if _looks_like_row_numbers(table[name])}
