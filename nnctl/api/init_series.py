"""What `init` finds out about series: which job their rows stand for, and a window that suits them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnctl.config.recipes.base import DataSummary
from nnctl.data.readers.base import ReadOptions
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.series.covariates import covariates_help
from nnctl.data.series.patterns import find_season
from nnctl.data.series.reading import EACH_ROW
from nnctl.data.series.recognition import SeriesColumns, find_series_columns, first_rows, is_smooth
from nnctl.data.series.windows import as_rows
from nnctl.data.settings import Data, Grouped, Window
from nnctl.data.sources import open_files, open_splits
from nnctl.data.splits import draw_shares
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
LONGEST_WINDOW = 720  # unless a season needs more
MOST_WINDOWS = 300_000  # past which they are taken further apart
FEWEST_SERIES = 20  # or runs of one label, from which they are taken for the examples
LONG_RUN = 50  # steps of one label
MOST_COMPARED_VALUES = 1500  # in a window of all columns
COMPARED_WINDOWS = 3000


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
    if not plain.schema:
        ends = plain.x[:1000][:, -1] if len(plain.x.shape) in (2, 3) and plain.x.dtype.kind == "f" else np.zeros((1, 1))
        is_padded = np.isnan(flat_rows(ends)).all(axis=1).mean() > 0.5 and plain.y is not None
        return (data.replace(series=EACH_ROW), None) if is_padded else None
    if plain.schema.text_columns or plain.schema.image_column or data.group or data.shape:
        return None
    if not ((found := _columns_of(plain, data)) and found.is_regular):
        return None
    numbers = [index for index, each in enumerate(plain.schema.inputs) if each.kind == "number"]
    numbers = [index for index in numbers if plain.schema.inputs[index].name not in (found.time, *found.series)]
    steps = first_rows(plain.x)[found.order][None, :, numbers]
    if not (numbers and is_smooth(steps, 0.5)):
        return None
    if plain.y is None:
        return (_ordered(data, found), USUAL_LENGTH) if found.follows.sum() > 10 * USUAL_LENGTH else None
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


def _usual_stretch(timeline: Timeline) -> int:
    """That which the median step is in."""
    lengths = np.diff(timeline.stretches)
    return int(np.quantile(lengths, 0.5, weights=lengths, method="inverted_cdf"))


def _forecast_window(steps: Samples, timeline: Timeline, data: Data, asked: Asked) -> Data:
    """It covers several horizons and seasons, as far as that leaves enough windows to train on."""
    assert data.window
    assert steps.y is not None
    total = int(np.median(timeline.lengths))
    keep = draw_shares(steps, data, None)["train"]
    season = data.window.season or find_season(steps.y, keep, timeline, min(total // 3, 2 * LONGEST_WINDOW))
    horizon = asked.horizon or min(season or 12, max(1, total // 5))
    if data.validation is None:
        data = data.replace(validation=min(0.4, max(0.15, math.ceil(150 * horizon / total) / 100)))
    shares = sum(share for share in (data.validation, data.test) if isinstance(share, float))
    room = int(total * (1 - shares)) - horizon
    if room < 2:
        raise InputError(
            f"the series of {steps.x} have {counted(total, 'step')}, too few to train on {horizon:,} ahead; "
            "lower --horizon"
        )
    assert data.window
    seasons = [*data.window.calendar_seasons, season or 0]
    wanted = max(min(max(4 * horizon, 2 * max(seasons), 4 * (season or 0), 48), LONGEST_WINDOW), season or 0)
    length = max(1, min(wanted, room // (3 if len(timeline.lengths) < 10 else 2)))
    length = max(length, season) if season and season < room else length
    window = data.window.replace(length=asked.length or length, horizon=horizon)
    return data.replace(window=_between_long_gaps(window, timeline, may_shorten=not asked.length))


def _between_long_gaps(window: Window, timeline: Timeline, *, may_shorten: bool) -> Window:
    """Shortened to fit between them, or else with the gaps ignored."""
    horizon = window.horizon or 0
    fitting = (_usual_stretch(timeline) - horizon) // 2
    if window.length <= fitting or not len(timeline.breaks):
        return window
    if may_shorten and fitting >= max(USUAL_LENGTH, 2 * horizon):
        return window.replace(length=fitting)
    return window.replace(gaps="ignore")


def _windows_of(steps: Samples, data: Data) -> Samples:
    assert steps.timeline
    breaks = steps.timeline.breaks[: 0 if data.window and data.window.gaps == "ignore" else None]
    return as_rows(replace(steps, timeline=replace(steps.timeline, window=data.window, breaks=breaks)), 0, ignore)


def _length_with_covariates(steps: Samples, data: Data, asked: Asked, season: int | None) -> int | None:
    """None where the other columns do not help."""
    window, rows = data.window, _windows_of(steps, data)
    assert window
    assert rows.times is not None
    fields = steps.schema.inputs if steps.schema else []
    channels = [index for index in range(steps.x.shape[1]) if not fields or fields[index].kind != "category"]
    length = asked.length or min(window.length, max(2 * (window.horizon or 0), 2 * (season or 0), 16))
    if length * len(channels) > MOST_COMPARED_VALUES or rows.x.shape[2] * window.length > 20 * MOST_COMPARED_VALUES:
        return None
    numbers = Rows(rows.x, None, draw_shares(rows, data, None)["train"], 0).numbers()
    numbers = numbers[:: 1 + len(numbers) // COMPARED_WINDOWS]
    if not len(numbers):
        return None
    sample = Rows(rows.x, rows.y, np.isin(np.arange(rows.x.shape[0]), numbers), 1 << 26)
    order = np.argsort(rows.times[numbers], kind="stable")
    x, y = (np.concatenate(parts)[order] for parts in zip(*sample.blocks(), strict=True))
    return length if covariates_help(x[..., channels].astype(np.float64), y, length) else None


def _with_forecast_inputs(steps: Samples, data: Data, asked: Asked, head: Forecast, remarks: list[str]) -> Data:
    assert data.window
    if data.x or steps.x.shape[1] == head.shape[1] or not steps.schema:
        return data
    if head.shape[1] == 1 and (length := _length_with_covariates(steps, data, asked, head.season)):
        remarks.append("The other columns improve a linear forecast of the later training rows, so they are inputs.")
        return data.replace(window=data.window.replace(length=length))
    if head.shape[1] == 1:
        remarks.append(
            "The other columns hardly improve a linear forecast of the later training rows, so `x` omits them."
        )
    return data.replace(x=head.names, y=data.y or head.names)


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


def summarise_series(options: ReadOptions, asked: Asked, remarks: list[str]) -> tuple[Data, DataSummary]:
    """The settings, and the summary without them. `options.data` has the columns of the times and the series."""
    stated = options.data
    forecasts = asked.forecasts(stated)
    if window := stated.window:
        asked = asked._replace(length=asked.length or window.length, horizon=asked.horizon or window.horizon)
    if asked.horizon and not forecasts:
        raise InputError(f"a horizon is for `--task forecast`, but this is {asked.task}; leave out one of the two")
    has_own_split = "split" in stated.model_fields_set and stated.split != "tail"
    if forecasts or asked.length:
        window = (window or Window(length=1)).replace(
            length=asked.length or USUAL_LENGTH, horizon=int(forecasts) or None
        )
    data = stated.replace(window=window, split=stated.split if has_own_split else "tail" if window else "stratified")
    options = replace(options, data=data, emit=ignore, finds_text=False, finds_images=False)
    by_split, settled = open_splits(options, with_targets=needs_targets(asked.task))
    steps = by_split["train"]
    timeline = steps.timeline
    assert timeline
    if asked.task and needs_targets(asked.task) and steps.y is None:
        raise InputError(f"found no targets for {steps.x}; name them with --target")
    data = data.replace(x=settled.x, y=settled.y, window=settled.window)
    why_task = "As asked."
    if forecasts:
        data = _forecast_window(steps, timeline, data, asked)
        head: Head = (forecast := Forecast.for_samples(steps, data))
        data = _with_forecast_inputs(steps, data, asked, forecast, remarks)
    else:
        head_type, why_task = (HEADS[asked.task], why_task) if asked.task else suggest_head(steps.y)
        head = head_type.for_samples(steps, data)
        if data.window and head.classes and not has_own_split and _has_one_label_a_series(steps, timeline):
            data = data.replace(split="stratified")
    rows = _windows_of(steps, data)
    count = Rows(rows.x, None, rows.keep, 0).count
    if data.window:
        stride = max(data.window.stride, math.ceil(count / MOST_WINDOWS))
        count = count * data.window.stride // stride
        data = data.replace(
            window=data.window.replace(stride=stride, frequency=stated.window and stated.window.frequency)
        )
    is_own_past = forecasts and listed(data.x) == head.names
    shape = (
        data.window.length if data.window else int(np.median(timeline.lengths)),
        head.shape[1] if is_own_past else steps.x.shape[1],
    )
    groups = rows.groups if isinstance(data.split, Grouped) else None
    summary = DataSummary(
        head,
        why_task,
        {},
        remarks + _remarks(steps, timeline, data),
        count,
        shape,
        has_validation="validation" in by_split,
        schema=steps.schema,
        independent_rows=count if groups is None else len(np.unique(groups)),
        is_skewed=False,
        is_series=True,
    )
    return data, summary
