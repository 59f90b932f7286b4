"""Telling from a table's rows whether they are steps of series, and by which columns."""

import re
from contextlib import suppress
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np

from nnctl.data.lazy_arrays import LazyArray, row_bytes
from nnctl.data.series.reading import as_spelt
from nnctl.data.series.time_columns import find_time_columns, joined_times, part_of, read_part
from nnctl.data.settings import Data
from nnctl.data.tables.inference import TIME_NAME
from nnctl.data.tables.schema import Schema
from nnctl.errors import InputError
from nnctl.file_settings import listed
from nnctl.ops.arrays import Array

STEP_NAME = re.compile(
    r"(?i)(.*[\W_])?(frame|(time_?)?step|cycle|tick|period|sample|second|minute|sec|ms)s?([\W_].*)?$"
)
SERIES_NAME = re.compile(r"(?i)(.*[\W_])?(id|series|subject|participant|patient|user|unit|store|item|run|trial)$")
MOST_ROWS, MOST_BYTES = 200_000, 32_000_000  # from the start of a source, which are looked at
MOST_TIMES, MOST_CANDIDATES = 4, 8  # columns that are tried as the time, and as the series
MOST_CHANNELS = 100  # of an array that is taken for a log
NEARLY_ALL, MOST = 0.95, 0.7
FEWEST_STEPS = 3  # of the usual series
LONG_BLOCK = 50  # rows of one label; a year of months is shorter
SMOOTH = 0.8  # the correlation of neighbouring values, from which they look like a series


class SeriesColumns(NamedTuple):
    time: list[str]
    series: list[str]
    order: Array  # of the rows that were looked at, by series and time
    follows: Array  # marks those after the first whose series is that of the one before
    is_regular: bool  # whether most steps are equally long


def first_rows(x: LazyArray) -> Array:
    return x[: max(2, min(MOST_ROWS, MOST_BYTES // row_bytes(x)))]


def _is_named_as_time(name: str) -> bool:
    return bool(TIME_NAME.match(name) or STEP_NAME.match(name))


def _candidate_times(schema: Schema, columns: dict[str, Array], stated: list[str]) -> dict[tuple[str, ...], Array]:
    """Each row's time, by the columns that it may be in. Dates come first, and then times in several columns."""
    fields = {each.name: each for each in schema.inputs if each.name in columns}
    dates = [[name] for name, each in fields.items() if each.kind == "date"]
    numbers = [[name] for name, each in fields.items() if each.kind == "number" and _is_named_as_time(name)]
    candidates = [stated] if stated else [*dates, find_time_columns(schema), *numbers]

    def part(name: str) -> Array:
        if fields[name].kind == "category":
            return read_part(name, columns[name], as_spelt(fields[name]))
        values, indices = np.unique(np.nan_to_num(columns[name], nan=np.nanmax(columns[name])), return_inverse=True)
        return read_part(name, indices, values.astype(str))

    times = {}
    for first, *finer in (names for names in candidates if names and set(names) <= fields.keys()):
        with suppress(InputError):  # columns that only have the names of a time's parts
            parts = {name: part(name) for name in finer}
            times[first, *finer] = joined_times(columns[first], parts) if parts else columns[first]
    return dict(islice(times.items(), MOST_TIMES))


def _candidate_series(schema: Schema, columns: dict[str, Array]) -> list[str]:
    """Columns of repeated labels or whole numbers, those that change least often first. A month names no series."""
    names = [
        each.name
        for each in schema.inputs
        if each.name in columns and each.kind in ("category", "number", "boolean") and not part_of(each.name)
    ]
    names = [name for name in names if not (columns[name] % 1 > 0).any()]
    names = [name for name in names if 1 < _distinct(columns[name]) <= len(columns[name]) / FEWEST_STEPS]
    return sorted(names, key=lambda name: np.count_nonzero(np.abs(np.diff(columns[name])) > 0))[:MOST_CANDIDATES]


def _distinct(values: Array) -> int:
    return len(np.unique(values))


def _never_changes_back(values: Array) -> bool:
    return bool(np.count_nonzero(np.diff(values)) + 1 == _distinct(values))


def _ordered_by(times: Array, time: list[str], series: dict[str, Array]) -> SeriesColumns | None:
    """None if that leaves times repeated, or hardly more than one row in each series."""
    order = np.lexsort([times, *series.values()])
    follows = np.ones(len(order) - 1, bool)
    for values in series.values():
        follows &= np.diff(values[order]) == 0
    distances = np.diff(times[order])[follows]
    if follows.mean() < 1 - 1 / FEWEST_STEPS or np.mean(distances > 0) < NEARLY_ALL:
        return None
    is_regular = np.mean(np.abs(distances / np.nanmedian(distances) - 1) < 0.11) >= MOST  # as months are
    return SeriesColumns(time, list(series), order, follows, bool(is_regular))


def _divided_at_gaps(times: Array, whole: SeriesColumns, candidates: dict[str, Array]) -> SeriesColumns:
    """Series that follow one another in time are told by a column that changes only at gaps, and never changes back."""
    distances = np.diff(times[whole.order])
    is_gap = distances > 1.5 * np.nanmedian(distances)
    for name, values in candidates.items():
        if _never_changes_back(values[whole.order]) and is_gap[np.diff(values[whole.order]) != 0].all():
            return _ordered_by(times, whole.time, {name: values}) or whole
    return whole


def _columns_by_name(schema: Schema, rows: Array, targets: list[str]) -> dict[str, Array]:
    return {field.name: rows[:, index] for index, field in enumerate(schema.inputs) if field.name not in targets}


def find_series_columns(schema: Schema, rows: Array, data: Data) -> SeriesColumns | None:
    """The fewest columns that give each row a time of its own. Those that are stated are kept."""
    columns, stated = _columns_by_name(schema, rows, listed(data.y)), listed(data.series)
    if len(rows) <= FEWEST_STEPS or not set(stated) <= columns.keys():
        return None
    if not (times := _candidate_times(schema, columns, listed(data.time))):
        return None
    names = _candidate_series(schema, columns)
    singles = [[name] for name in sorted(names, key=lambda name: _distinct(columns[name]))]
    pairs = map(list, combinations(names[:4], 2))
    irregular = None
    for keys, time in product([stated] if stated else [[], *singles, *pairs], times):
        found = None if set(time) & set(keys) else _ordered_by(times[time], list(time), {n: columns[n] for n in keys})
        if found and found.is_regular:
            return found if keys else _divided_at_gaps(times[time], found, {name: columns[name] for name in names})
        irregular = irregular or found
    return irregular


def find_counter(schema: Schema, rows: Array, data: Data) -> str | None:
    """A column of any name that rises or falls by one and the same amount, as years do."""
    columns = _columns_by_name(schema, rows, listed(data.y))
    numbers = [each.name for each in schema.inputs if each.kind == "number" and each.name in columns]
    distances = {name: np.diff(columns[name]) for name in numbers if len(rows) > FEWEST_STEPS}
    return next((name for name, own in distances.items() if own[0] and np.allclose(own, own[0], atol=0)), None)


def find_series_in_blocks(schema: Schema, rows: Array, data: Data) -> str | None:
    """Without times, series lie one after another. A column names them if none of its labels comes back."""
    columns = _columns_by_name(schema, rows, listed(data.y))
    labels = {each.name for each in schema.inputs if 0 < len(each.categories) <= len(rows) / LONG_BLOCK}
    names = [name for name in _candidate_series(schema, columns) if name in labels or SERIES_NAME.match(name)]
    return next((name for name in names[::-1] if _never_changes_back(columns[name])), None)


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
