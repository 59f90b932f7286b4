"""Finding the channels, the times and the series in a table or among arrays."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnctl.data.frequency import Frequency
from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.readers.base import ReadOptions
from nnctl.data.readers.files import Files
from nnctl.data.rows import ranges
from nnctl.data.samples import Samples
from nnctl.data.series.arrays import MEMORY, Channels, Unrolled, has_a_value
from nnctl.data.series.ordering import at_even_steps, in_order, without_empty_ends
from nnctl.data.series.steps import as_steps
from nnctl.data.series.time_columns import compact_months, joined_times, read_part
from nnctl.data.settings import Data
from nnctl.data.tables.schema import Field, Schema
from nnctl.errors import InputError
from nnctl.events import Event, Notice
from nnctl.file_settings import Source, listed
from nnctl.ops.arrays import Array
from nnctl.wording import some_of, suggest

EACH_ROW = "row"  # as data.series, for an array that has a series in each row
CHANNEL_KINDS = ("number", "boolean", "category", "date")


def column_of(x: LazyArray, index: int) -> Array:
    return np.concatenate([x[rows][:, index].copy() for rows in ranges(x, MEMORY)])


def as_spelt(field: Field) -> Array:
    """Its categories, as the file had them."""
    spelt = {category: cell.strip() for cell, category in reversed(field.spellings.items())}
    return np.array([spelt.get(category, category) for category in field.categories], object)


def _combined(columns: Sequence[tuple[Array, Array]]) -> tuple[Array | None, Array | None]:
    """Each row's series and their names, from each column's indices and its texts. NaN is a row that names none."""
    if not columns:
        return None, None
    series: Array = np.zeros(len(columns[0][0]))
    for indices, texts in columns:
        combined = series * len(texts) + indices
        present, first, series = np.unique(combined, return_index=True, return_inverse=True)
        series = np.where(np.isnan(combined), np.nan, series)
    first = first[~np.isnan(present)]
    return series, np.column_stack([texts[indices[first].astype(int)] for indices, texts in columns])


def _read_as_text(data: Data) -> list[str]:
    """The columns that are no channels, but say which series and which time a row belongs to."""
    return [*listed(data.series), *data.finer_times]


def _reading_options(targets: list[str], options: ReadOptions) -> ReadOptions:
    """Under which the series and the forecast columns come among the inputs, and the time is no news."""
    data, time = options.data, options.data.first_time
    stated = {name: kind for name, kind in (data.columns or {}).items() if (name, kind) != (time, "ignore")}
    numbers = {name: "number" for name in targets if name != time}
    kinds = numbers | stated | dict.fromkeys(_read_as_text(data), "category")
    if schema := options.schema:
        texts = [Field(name, "category", is_text=True) for name in _read_as_text(data)]
        schema = replace(schema, inputs=schema.inputs + texts)

    def emit(event: Event) -> None:
        if not (isinstance(event, Notice) and event.text.startswith(f"column {time!r} is left out")):
            options.emit(event)

    split = "stratified" if data.group in listed(data.series) else data.split
    return replace(options, data=data.replace(columns=kinds, split=split), schema=schema, emit=emit)


def _channels(schema: Schema, x: list[str], targets: list[str], options: ReadOptions) -> list[Field]:
    """The forecast columns come first. The time is a channel only if it is listed."""
    data, time = options.data, options.data.first_time
    fields = {each.name: each for each in schema.inputs if each.name not in _read_as_text(data)}
    if options.schema:
        if targets != list(fields)[: len(targets)]:
            names = some_of(list(fields), 10)
            raise InputError(
                f"the columns to forecast must be the first of the earlier run's, which are {names}; "
                "train that run with them first in its data.x"
            )
        return list(fields.values())
    numbers = [each.name for each in fields.values() if each.kind == "number" and each.name != time]
    if unfit := [name for name in targets if name not in numbers]:
        raise InputError(f"a forecast is of numbers that change with time, unlike {unfit[0]!r}; {suggest('', numbers)}")
    for each in fields.values():
        if each.kind not in CHANNEL_KINDS:
            options.emit(Notice(f"column {each.name!r} is left out: a step of a series holds no {each.kind}"))
    channels = [each for each in fields.values() if each.kind in CHANNEL_KINDS and (each.name != time or time in x)]
    if data.forecasts and not targets:
        targets = [each.name for each in channels if each.kind == "number"]
    return [fields[name] for name in targets] + [each for each in channels if each.name not in targets]


def _table_times(samples: Samples, texts: dict[str, tuple[Array, Array]], data: Data) -> tuple[Array | None, bool]:
    """And whether they are dates. `texts` has each row's index among the texts of a column, and those texts."""
    assert samples.schema
    if (times := samples.times) is None:
        return None, False
    are_dates = any(each.name == data.first_time and each.kind != "number" for each in samples.schema.inputs)
    if data.finer_times:
        parts = {name: read_part(name, *texts[name]) for name in data.finer_times}
        return joined_times(times, parts), True
    if not are_dates and (months := compact_months(times)) is not None:
        return months, True
    return times, are_dates


def table_steps(files: Files, source: Source, options: ReadOptions) -> Samples:
    from nnctl.data.tables.loading import read_tables  # Arrow is slow to import

    data, stored = options.data, options.schema
    x, y = listed(source.x), listed(source.y)
    forecast = (y or [each.name for each in (stored.targets if stored else ())]) if data.forecasts else []
    wanted = list(dict.fromkeys([*x, *forecast, *listed(data.time), *listed(data.series)])) if x else None
    samples = read_tables(files, wanted, [] if data.forecasts else y, _reading_options(forecast, options))
    assert samples.schema
    fields = {each.name: each for each in samples.schema.inputs}
    channels = _channels(samples.schema, x, forecast, options)
    targets = samples.schema.targets
    if data.forecasts:
        targets = [each for each in channels if each.name in forecast or (each.kind == "number" and not forecast)]
    if not channels or (data.forecasts and not targets):
        raise InputError(f"{samples.x} has no columns of values beside its times and series; list them with data.x")
    codes = {name: column_of(samples.x, list(fields).index(name)) for name in _read_as_text(data)}
    texts = {name: (own, as_spelt(fields[name])) for name, own in codes.items()}
    series, names = _combined([texts[name] for name in listed(data.series)])
    times, are_dates = _table_times(samples, texts, data)
    samples = replace(
        samples,
        x=Channels([samples.x], [list(fields).index(each.name) for each in channels], samples.x),
        schema=replace(samples.schema, inputs=channels, targets=targets),
        groups=codes.get(data.group or "", samples.groups),
        times=times,
    )
    return _in_time(samples, series, names, len(targets) if data.forecasts else 0, options, are_dates=are_dates)


def _indices_and_texts(column: LazyArray) -> tuple[Array, Array]:
    if math.prod(column.shape[1:]) > 1:
        raise InputError(f"{column} must hold one value a row to tell series apart")
    values, indices = np.unique(column[:].ravel(), return_inverse=True)
    texts = [
        each.decode(errors="backslashreplace") if isinstance(each, bytes) else str(each) for each in values.tolist()
    ]
    return indices, np.array(texts, object)


def _unpadded_lengths(x: LazyArray) -> Array:
    """Of each row, without the steps of NaN at its end."""
    blocks = (x[rows].reshape(rows.stop - rows.start, x.shape[1], -1) for rows in ranges(x, MEMORY))
    has_value = np.concatenate([~np.isnan(block).all(axis=2) for block in blocks])
    return np.asarray(np.max(has_value * np.arange(1, x.shape[1] + 1), axis=1))


def steps_of_rows(samples: Samples, options: ReadOptions) -> Samples:
    """For an array of (series, steps) or (series, steps, channels). Shorter series end in NaN."""
    x = samples.x
    if len(x.shape) not in (2, 3) or (options.data.forecasts and samples.y is not None):
        raise InputError(
            f"`series: {EACH_ROW}` takes one array of (series, steps, channels), all of which a forecast predicts, "
            f"but {x} is {x.shape}" + ("" if samples.y is None else f", with the targets {samples.y}")
        )
    rows, places = np.divmod(np.arange(x.shape[0] * x.shape[1]), x.shape[1])
    steps = replace(samples.at(rows), x=Unrolled(x), times=None)
    if not (lengths := _unpadded_lengths(x)).any():
        raise InputError(f"{x} holds nothing but NaN; give series with values")
    return array_steps(steps, [rows], options, is_real=places < lengths[rows])


def array_steps(
    samples: Samples, series: Sequence[LazyArray], options: ReadOptions, is_real: Array | None = None
) -> Samples:
    """For a forecast, targets that are not the inputs themselves join them as the first channels."""
    x, y = samples.x, samples.y
    if len(x.shape) > 2:
        raise InputError(
            f"{x} is {x.shape}; give an array of (steps, channels), "
            f"or if each of its rows is a series, set `data.series: {EACH_ROW}`"
        )
    if samples.schema:
        raise InputError(f"{x} is an imported table; for series, give the table itself")
    arrays = [x]
    forecast_columns = 0
    if options.data.forecasts:
        if y is not None and y.dtype.kind not in "biuf":
            raise InputError(f"a forecast is of numbers, but {y} holds text")
        arrays = [x] if y is None or samples.keys.y == samples.keys.x else [y, x]
        forecast_columns = math.prod(arrays[0].shape[1:])
        samples = replace(samples, y=None)
    codes, names = _combined(list(map(_indices_and_texts, series)))
    width = sum(math.prod(array.shape[1:]) for array in arrays)
    samples = replace(samples, x=Channels(arrays, range(width), x))
    return _in_time(samples, codes, names, forecast_columns, options, is_real, are_dates=False)


def _in_time(
    samples: Samples,
    series: Array | None,
    names: Array | None,
    forecast_columns: int,
    options: ReadOptions,
    is_wanted: Array | None = None,
    *,
    are_dates: bool,
) -> Samples:
    data, times = options.data, samples.times
    if data.window and data.window.frequency:
        are_dates = bool(Frequency.parse(data.window.frequency).unit)
    if data.until and times is not None:
        is_wanted = ~(times >= _as_time(data.until, are_dates=are_dates))
        if not is_wanted.any():
            raise InputError(f"no row of {samples.x} is before {data.until}; choose a later data.until")
    timeline = in_order(samples.x, times, series, names, is_wanted, are_dates=are_dates, emit=options.emit)
    if data.window and data.window.horizon and forecast_columns:
        has_value = has_a_value(Channels([samples.x], range(forecast_columns), samples.x))
        timeline = without_empty_ends(timeline, has_value, data.window.horizon, options.emit)
    timeline = at_even_steps(timeline, data.window, options.emit, options.most_steps)
    return as_steps(samples, timeline, forecast_columns, options)


def _as_time(text: str, *, are_dates: bool) -> float:
    try:
        return float(np.datetime64(text, "us").astype(np.int64) / 1e6 if are_dates or "-" in text[1:] else text)
    except ValueError:
        example = "2024-01-31 or 2024-01-31 18:00" if are_dates else "1000, since the times are plain numbers"
        raise InputError(f"data.until is {text!r}; write it like {example}") from None
