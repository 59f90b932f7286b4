"""What `init` finds out about series: which columns order them, and which job their rows stand for."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnctl.api.init_forecast import forecast_window, rows_under, with_forecast_inputs
from nnctl.config.recipes.base import DataSummary
from nnctl.data.readers.base import ReadOptions
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.series.reading import EACH_ROW
from nnctl.data.series.recognition import SeriesColumns, find_series_columns, first_rows, is_smooth, looks_like_a_log
from nnctl.data.settings import Data, Window
from nnctl.data.sources import open_files, open_splits
from nnctl.data.timeline import Timeline
from nnctl.errors import InputError
from nnctl.events import ignore
from nnctl.file_settings import listed, one_or_list
from nnctl.heads import HEADS, Head, needs_targets
from nnctl.heads.choosing import suggest_head
from nnctl.heads.forecast import Forecast
from nnctl.ops.arrays import flat_rows
from nnctl.wording import counted, some_of

USUAL_LENGTH = 32
MOST_WINDOWS = 300_000  # past which they are taken further apart
FEWEST_SERIES = 20  # or runs of one label, from which they are taken for the examples
LONG_RUN = 50  # steps of one label


class Asked(NamedTuple):
    task: str | None
    length: int | None
    horizon: int | None

    def forecasts(self, data: Data) -> bool:
        return HEADS[self.task].forecasts if self.task else bool(self.horizon or data.forecasts)


def _columns_of(plain: Samples, data: Data) -> SeriesColumns | None:
    if not plain.schema:
        return None
    return find_series_columns(plain.schema, first_rows(plain.x), data.time, listed(data.series), listed(data.y))


def _ordered(data: Data, found: SeriesColumns | None) -> Data:
    return data.replace(time=found.time, series=one_or_list(found.series) or None) if found else data


def with_series_columns(options: ReadOptions) -> Data:
    """For a job on series that was asked for. Those that are stated stay."""
    data = options.data
    plain = Data.model_construct(path=data.path, csv=data.csv, columns=data.columns, validation=0.0, test=0.0)
    silent = replace(options, emit=ignore, finds_text=False, finds_images=False)
    if arrays := open_files(data, silent).arrays:
        shapes = [shape for key, shape in arrays[0].shapes.items() if not data.x or key == data.x]
        return data.replace(series=data.series or EACH_ROW) if any(len(shape) == 3 for shape in shapes) else data
    table = open_splits(replace(silent, data=plain), with_targets=False)[0]["train"]
    if found := _columns_of(table, data):
        return _ordered(data, found)
    # Dates that repeat must be refused as such. In the order of the file, a copy could be held out.
    dates = [each.name for each in table.schema.inputs if each.kind == "date"] if table.schema else []
    return data.replace(time=data.time or next(iter(dates), None))


def recognised_series(plain: Samples, data: Data, head: Head) -> tuple[Data, int | None] | None:
    """The settings and the window's length, if a table's rows are clearly steps, or an array's end in padding."""
    is_long = plain.x.shape[0] > 10 * USUAL_LENGTH
    if not plain.schema and plain.y is None:
        is_a_log = is_long and len(plain.x.shape) == 2 and not data.shape and looks_like_a_log(first_rows(plain.x))
        return (data, USUAL_LENGTH) if is_a_log else None
    if not plain.schema:
        ends = plain.x[:1000][:, -1] if len(plain.x.shape) in (2, 3) and plain.x.dtype.kind == "f" else np.zeros((1, 1))
        is_padded = np.isnan(flat_rows(ends)).all(axis=1).mean() > 0.5
        return (data.replace(series=EACH_ROW), None) if is_padded else None
    if plain.schema.text_columns or plain.schema.image_column or data.group or data.shape:
        return None
    if not ((found := _columns_of(plain, data)) and found.is_regular):
        return None
    numbers = [index for index, each in enumerate(plain.schema.inputs) if each.kind == "number"]
    numbers = [index for index in numbers if plain.schema.inputs[index].name not in (found.time, *found.series)]
    steps = first_rows(plain.x)[found.order][None, :, numbers]
    if not (numbers and is_smooth(steps, 0.3 if plain.y is None else 0.5)):
        return None
    if plain.y is None:
        return (
            (_ordered(data, found), USUAL_LENGTH)
            if is_long and found.follows.mean() > 1 - 1 / (2 * USUAL_LENGTH)
            else None
        )
    targets = plain.y[: len(found.order)].reshape(len(found.order), -1)[found.order]
    changes = (targets[1:] != targets[:-1]).any(axis=1)
    if not (changes & found.follows).any():
        return (_ordered(data, found), None) if np.count_nonzero(~found.follows) >= FEWEST_SERIES else None
    runs = np.diff(np.flatnonzero(changes))
    has_long_runs = head.classes and len(runs) >= FEWEST_SERIES and np.median(runs) >= LONG_RUN
    return (_ordered(data, found), USUAL_LENGTH) if has_long_runs else None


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
    elif data.split == "tail":
        remarks.append(f"The network sees windows of {counted(data.window.length, 'step')}. The latest are held out.")
    else:
        remarks.append(f"The network sees windows of {counted(data.window.length, 'step')}. Whole series are held out.")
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


def _with_stride(data: Data, windows: int) -> tuple[Data, int]:
    """And the windows that are left."""
    if not data.window:
        return data, windows
    factor = 1 + windows // MOST_WINDOWS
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
    if asked.task and needs_targets(asked.task) and steps.y is None:
        raise InputError(f"found no targets for {steps.x}; name them with --target")

    data = data.replace(x=settled.x, y=settled.y, window=settled.window)
    task = Forecast.task if data.forecasts else asked.task
    head_type, why_task = (HEADS[task], "As asked.") if task else suggest_head(steps.y)
    if data.forecasts:
        data = forecast_window(steps, timeline, data, asked.length, asked.horizon)
    head = head_type.for_samples(steps, data)
    if isinstance(head, Forecast):
        data = with_forecast_inputs(steps, data, asked.length, head, remarks)
    elif head.classes and "split" not in stated.model_fields_set and _has_one_label_a_series(steps, timeline):
        data = data.replace(split="stratified")

    rows = rows_under(steps, data)
    data, count = _with_stride(data, Rows(rows.x, None, rows.keep, 0).count)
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
    )
    return data, summary
