"""Telling from a table's rows whether they are steps of series, and by which columns."""

import re
from itertools import product
from typing import NamedTuple

import numpy as np

from nnctl.data.lazy_arrays import LazyArray, row_bytes
from nnctl.data.tables.inference import TIME_NAME
from nnctl.data.tables.schema import Field, Schema
from nnctl.ops.arrays import Array

STEP_NAME = re.compile(
    r"(?i)(.*[\W_])?(frame|(time_?)?step|cycle|tick|period|sample|second|minute|sec|ms)s?([\W_].*)?$"
)
MOST_ROWS, MOST_BYTES = 200_000, 32_000_000  # from the start of a source, which are looked at
MOST_CANDIDATES = 8
MOST_CHANNELS = 100  # of an array that is taken for a log
NEARLY_ALL, MOST = 0.95, 0.7
FEWEST_STEPS = 3  # of the usual series
SMOOTH = 0.8  # the correlation of neighbouring values, from which they look like a series


class SeriesColumns(NamedTuple):
    time: str
    series: list[str]
    order: Array  # of the rows that were looked at, by series and time
    follows: Array  # marks those after the first whose series is that of the one before
    is_regular: bool  # whether most steps are equally long


def first_rows(x: LazyArray) -> Array:
    return x[: max(2, min(MOST_ROWS, MOST_BYTES // row_bytes(x)))]


def _is_time(field: Field) -> bool:
    is_named_so = bool(TIME_NAME.match(field.name) or STEP_NAME.match(field.name))
    return field.kind == "date" or (field.kind == "number" and is_named_so)


def _ordered_by(columns: dict[str, Array], time: str, series: list[str]) -> SeriesColumns | None:
    """None if that leaves times repeated, or hardly more than one row in each series."""
    order = np.lexsort([columns[name] for name in (time, *series)])
    follows = np.ones(len(order) - 1, bool)
    for name in series:
        follows &= np.diff(columns[name][order]) == 0
    distances = np.diff(columns[time][order])[follows]
    if follows.mean() < 1 - 1 / FEWEST_STEPS or np.mean(distances > 0) < NEARLY_ALL:
        return None
    is_regular = np.mean(np.abs(distances / np.nanmedian(distances) - 1) < 0.11) >= MOST  # as months are
    return SeriesColumns(time, series, order, follows, bool(is_regular))


def _divided_at_gaps(columns: dict[str, Array], whole: SeriesColumns, names: list[str]) -> SeriesColumns:
    """Series that follow one another in time are told by a column that changes only at gaps, and never changes back."""
    distances = np.diff(columns[whole.time][whole.order])
    for name in names:
        changes = np.diff(columns[name][whole.order]) != 0
        are_runs = np.count_nonzero(changes) + 1 == len(np.unique(columns[name]))
        if are_runs and (distances[changes] > 1.5 * np.nanmedian(distances)).all():
            return _ordered_by(columns, whole.time, [name]) or whole
    return whole


def find_series_columns(
    schema: Schema, rows: Array, time: str | None, series: list[str], targets: list[str]
) -> SeriesColumns | None:
    """The fewest columns that give each row a time of its own. Those that are stated are kept."""
    columns = {field.name: rows[:, index] for index, field in enumerate(schema.inputs) if field.name not in targets}
    by_kind = sorted(
        (field for field in schema.inputs if field.name in columns), key=lambda field: field.kind != "date"
    )
    times = [time] if time else [field.name for field in by_kind if _is_time(field)][:3]
    if len(rows) <= FEWEST_STEPS or not times or not {*times, *series} <= columns.keys():
        return None
    sizes = {
        field.name: len(np.unique(columns[field.name]))
        for field in by_kind
        if field.kind in ("category", "number") and not (columns[field.name] % 1).any()
    }
    names = [name for name in sizes if 1 < sizes[name] <= len(rows) / FEWEST_STEPS]
    names = sorted(names, key=lambda name: np.count_nonzero(np.diff(columns[name])))[:MOST_CANDIDATES]
    singles = [[name] for name in sorted(names, key=sizes.__getitem__)]
    pairs = [[one, other] for index, one in enumerate(names[:4]) for other in names[index + 1 : 4]]
    irregular = None
    for keys, name in product([series] if series else [[], *singles, *pairs], times):
        if name not in keys and (found := _ordered_by(columns, name, keys)):
            if found.is_regular:
                return found if keys else _divided_at_gaps(columns, found, names)
            irregular = irregular or found
    return irregular


def is_smooth(steps: Array, least: float = SMOOTH) -> bool:
    """Whether the usual channel of (rows, steps, channels) moves little from one step to the next."""
    steps = steps.astype(np.float64)
    steps = np.nan_to_num(steps - np.nanmean(steps, axis=1, keepdims=True))
    variance = np.mean(steps**2, axis=(0, 1))
    changes = np.mean(np.diff(steps, axis=1) ** 2, axis=(0, 1))[variance > 0]
    return bool(len(changes)) and bool(np.median(1 - changes / variance[variance > 0] / 2) >= least)


def looks_like_a_log(rows: Array) -> bool:
    """Whether an array's rows drift apart with their distance, unlike those of clusters that were sorted."""
    if rows.ndim != 2 or rows.shape[1] > MOST_CHANNELS or rows.dtype.kind != "f" or not is_smooth(rows[None], 0.5):
        return False
    near, far = (np.nanmedian(np.abs(rows[lag:] - rows[:-lag]), axis=0) for lag in (1, 7))
    return bool(np.mean(far > 1.3 * near) >= 0.5)
