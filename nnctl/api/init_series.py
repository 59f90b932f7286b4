"""What `init` finds out about series: which columns order them, and which job their rows stand for."""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnctl.api.init_forecast import forecast_window, rows_under, starting_season, with_forecast_inputs
from nnctl.config.recipes.base import DataSummary
from nnctl.data.readers.base import ReadOptions
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.series.reading import EACH_ROW
from nnctl.data.series.recognition import (
    STEP_NAME,
    SeriesColumns,
    find_counter,
    find_series_columns,
    find_series_in_blocks,
    first_rows,
    is_smooth,
    looks_like_a_log,
)
from nnctl.data.series.time_columns import find_time_columns
from nnctl.data.settings import Data, Grouped, Split, Window
from nnctl.data.sources import open_files, open_splits
from nnctl.data.tables.schema import Field, Schema
from nnctl.data.timeline import Timeline
from nnctl.errors import InputError
from nnctl.events import ignore
from nnctl.file_settings import listed, one_or_list
from nnctl.heads import HEADS, Head, needs_targets
from nnctl.heads.choosing import head_for_init
from nnctl.heads.forecast import Forecast
from nnctl.ops.arrays import flat_rows
from nnctl.wording import counted, some_of

USUAL_LENGTH = 32
SHORTEST_LOG = 10 * USUAL_LENGTH
MOST_WINDOWS = 300_000  # past which they are taken further apart
FEWEST_SERIES = 20  # or runs of one label, from which they are taken for the examples
LONG_RUN = 50  # steps of one label
FEWEST_RECORDINGS = 5  # from which whole ones are held out


class Asked(NamedTuple):
    task: str | None
    length: int | None
    horizon: int | None

    def forecasts(self, data: Data) -> bool:
        return HEADS[self.task].forecasts if self.task else bool(self.horizon or data.forecasts)


class Recognised(NamedTuple):
    data: Data
    length: int | None  # of a window, or None for whole series


def _ordered(data: Data, found: SeriesColumns) -> Data:
    return data.replace(time=one_or_list(found.time), series=one_or_list(found.series) or None)


def with_series_columns(options: ReadOptions) -> Data:
    """For a job on series that was asked for. Those that are stated stay."""
    data = options.data
    plain = Data.model_construct(path=data.path, csv=data.csv, columns=data.columns, validation=0.0, test=0.0)
    silent = replace(options, emit=ignore, finds_text=False, finds_images=False)
    if arrays := open_files(data, silent).arrays:
        shapes = [shape for key, shape in arrays[0].shapes.items() if not data.x or key == data.x]
        return data.replace(series=data.series or EACH_ROW) if any(len(shape) == 3 for shape in shapes) else data
    table = open_splits(replace(silent, data=plain), with_targets=False)[0]["train"]
    if not (schema := table.schema):
        return data
    rows = first_rows(table.x)
    if found := find_series_columns(schema, rows, data):
        return _ordered(data, found)
    # Dates that repeat must be refused as such. In the order of the file, a copy could be held out.
    dates = [each.name for each in schema.inputs if each.kind == "date"]
    counters = [name for name, why in schema.left_out.items() if STEP_NAME.match(name) and "row index" in why]
    times = find_time_columns(schema) or dates[:1] or counters[:1] or listed(find_counter(schema, rows, data))
    if time := data.time or one_or_list(times):
        return data.replace(time=time)
    return data.replace(series=data.series or find_series_in_blocks(schema, rows, data))


def recognised_series(plain: Samples, data: Data, head: Head) -> Recognised | None:
    """If a table's rows are clearly steps, or an array's end in padding. A split of the rows says that they are not."""
    if "split" in data.model_fields_set and not (data.group and plain.schema):
        return None
    if plain.schema:
        return _recognised_in_table(plain, plain.schema, data, head)
    if plain.y is None:
        is_a_log = plain.x.shape[0] > SHORTEST_LOG and not data.shape and looks_like_a_log(first_rows(plain.x))
        return Recognised(data, USUAL_LENGTH) if is_a_log else None
    if len(plain.x.shape) not in (2, 3) or plain.x.dtype.kind != "f":
        return None
    is_padded = np.isnan(flat_rows(plain.x[:1000][:, -1])).all(axis=1).mean() > 0.5
    return Recognised(data.replace(series=EACH_ROW), None) if is_padded else None


def _recognised_in_table(plain: Samples, schema: Schema, data: Data, head: Head) -> Recognised | None:
    if schema.text_columns or schema.image_column or data.shape:
        return None
    rows = first_rows(plain.x)
    if data.group and plain.groups is not None:  # which is no input, but may well name the series
        schema = replace(schema, inputs=[*schema.inputs, Field(data.group, "category")])
        rows = np.column_stack([rows, plain.groups[: len(rows)]])
    if not ((found := find_series_columns(schema, rows, data)) and found.is_regular):
        return None
    is_channel = [each.kind == "number" and each.name not in found.time + found.series for each in schema.inputs]
    if not (any(is_channel) and is_smooth(rows[found.order][None, :, is_channel], 0.3 if plain.y is None else 0.5)):
        return None
    windows = Recognised(_ordered(data, found), USUAL_LENGTH)
    if plain.y is None:
        has_long_series = found.follows.mean() > 1 - 1 / (2 * USUAL_LENGTH)
        return windows if plain.x.shape[0] > SHORTEST_LOG and has_long_series else None
    targets = plain.y[: len(rows)].reshape(len(rows), -1)[found.order]
    changes = (targets[1:] != targets[:-1]).any(axis=1)
    if not (changes & found.follows).any():
        # Grouping rows by their series shows that the rows are the examples.
        are_examples = np.count_nonzero(~found.follows) >= FEWEST_SERIES and data.group not in found.series
        return windows._replace(length=None) if are_examples else None
    runs = np.diff(np.flatnonzero(changes))
    labels_come_back = bool(head.classes) and len(runs) >= max(FEWEST_SERIES, len(head.classes or ()))  # unless sorted
    return windows if labels_come_back and np.median(runs) >= LONG_RUN else None


def holds_sequences(samples: Samples, shape: tuple[int, ...]) -> bool:
    """Whether an array's rows are series of one length, rather than images or unrelated columns."""
    if samples.schema or len(shape) > 2 or samples.x.dtype == np.uint8:
        return False
    if len(shape) == 2:
        return shape[0] >= 8 and (shape[1] < 8 or shape[0] >= 4 * shape[1])
    return shape[0] >= 24 and math.isqrt(shape[0]) ** 2 != shape[0] and is_smooth(samples.x[:200][..., None], 0.9)


def _has_one_label_a_series(steps: Samples, timeline: Timeline) -> bool:
    assert steps.y is not None
    labels = steps.y[:]
    return len(timeline.lengths) > 1 and np.array_equal(
        labels, labels[timeline.bounds[:-1]].repeat(timeline.lengths, 0)
    )


def _split_for_targets(steps: Samples, timeline: Timeline, data: Data, head: Head) -> Split:
    """Recordings with clocks of their own share no future, and their ends are no fair sample: they end alike."""
    if head.classes and _has_one_label_a_series(steps, timeline):
        return "stratified"
    if timeline.are_dates or len(timeline.lengths) < FEWEST_RECORDINGS or not data.window:
        return data.split
    return Grouped(group=data.series) if steps.schema and isinstance(data.series, str) else "stratified"


def _remarks(steps: Samples, timeline: Timeline, data: Data) -> list[str]:
    lengths = timeline.lengths
    size = f"{lengths.min():,}" + (f" to {lengths.max():,}" if np.ptp(lengths) else "")
    apart = f", {timeline.window.frequency} apart" if timeline.window and data.time else ""
    order = (
        ""
        if data.time or not steps.schema
        else " No column gives each row a time, so they are taken in the order of the file."
    )
    remarks = [
        f"There {'is 1' if len(lengths) == 1 else f'are {len(lengths):,}'} series of {size} steps{apart}.{order}"
    ]
    if not data.window:
        remarks.append("Each whole series is one example. To learn from windows instead, add `window: {length: 32}`.")
    else:
        held_out = "The latest" if data.split == "tail" else "Whole groups" if data.group else "Whole series"
        remarks.append(f"The network sees windows of {counted(data.window.length, 'step')}. {held_out} are held out.")
    if data.window and data.window.gaps == "ignore":
        remarks.append("The times have too many gaps to fill, so the rows are taken as consecutive steps.")
    if steps.schema and not (data.forecasts and data.x):
        remarks.append(f"Channels: {some_of([field.name for field in steps.schema.inputs], 20)}.")
    return remarks


def _first_settings(stated: Data, asked: Asked) -> Data:
    """Under which the steps are read. A forecast's window is settled afterwards."""
    forecasts = asked.forecasts(stated)
    if asked.horizon and not forecasts:
        raise InputError(f"a horizon is for `--task forecast`, but this is {asked.task}; leave out one of the two")
    if not (forecasts or asked.length):
        return stated
    window = stated.window or Window(length=1)
    window = window.replace(length=asked.length or USUAL_LENGTH, horizon=1 if forecasts else None)
    return stated.replace(window=window, split=stated.split if "split" in stated.model_fields_set else "tail")


def _with_stride(data: Data, windows: int, season: int | None) -> tuple[Data, int]:
    """And the windows that are left. They begin at every phase of the season, as a forecast may."""
    if not data.window:
        return data, windows
    factors = itertools.count(1 + windows // MOST_WINDOWS)
    factor = next(each for each in factors if math.gcd(each, season or 1) == 1)
    return data.replace(window=data.window.replace(stride=data.window.stride * factor)), windows // factor


def summarise_series(options: ReadOptions, asked: Asked, remarks: list[str]) -> tuple[Data, DataSummary]:
    """The settings, and the summary without them. `options.data` has the columns of the times and the series."""
    stated = options.data
    if stated.window:
        asked = Asked(asked.task, asked.length or stated.window.length, asked.horizon or stated.window.horizon)
    data = _first_settings(stated, asked)
    options = replace(options, data=data, emit=ignore, finds_text=False, finds_images=False)
    by_split, settled = open_splits(options, with_targets=needs_targets(asked.task))
    steps = by_split["train"]
    timeline = steps.timeline
    assert timeline
    data = data.replace(x=settled.x, y=settled.y, window=settled.window)
    head_type, why_task = head_for_init(Forecast.task if data.forecasts else asked.task, steps)
    if data.forecasts:
        data = forecast_window(steps, timeline, data, asked.length, asked.horizon)
    head = head_type.for_samples(steps, data)
    if isinstance(head, Forecast):
        data = with_forecast_inputs(steps, data, asked.length, head, remarks)
    elif steps.y is not None and "split" not in stated.model_fields_set:
        data = data.replace(split=_split_for_targets(steps, timeline, data, head))

    rows = rows_under(steps, data)
    season = head.season if isinstance(head, Forecast) else None
    data, count = _with_stride(data, Rows(rows.x, None, rows.keep, 0).count, season)
    length = data.window.length if data.window else int(np.median(timeline.lengths))
    channels = head.shape[1] if head.forecasts and listed(data.x) == head.names else steps.x.shape[1]
    summary = DataSummary(
        head,
        why_task,
        {},
        remarks + _remarks(steps, timeline, data),
        count,
        (length, channels),
        has_validation="validation" in by_split,
        schema=steps.schema,
        independent_rows=count if rows.groups is None else len(np.unique(rows.groups)),
        is_skewed=False,
        is_series=True,
        starting_season=starting_season(steps, data, season) if season else None,
    )
    return data, summary
