"""Predictions for series, each with its series' name and its time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnctl.data.frequency import Frequency
from nnctl.data.keys import Keys
from nnctl.data.lazy_arrays import Named
from nnctl.data.readers.base import IN_MEMORY, ReadOptions
from nnctl.data.readers.files import Files
from nnctl.data.readers.given import GivenTable, as_standard_input
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.series.reading import EACH_ROW, array_steps, steps_of_rows
from nnctl.data.sources import TEST_FIRST, like_the_runs, read_source
from nnctl.data.timeline import Timeline
from nnctl.events import Listener
from nnctl.file_settings import STANDARD_INPUT, Source, listed
from nnctl.heads.base import Columns
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array
from nnctl.prediction.anomalies import anomalous_steps
from nnctl.prediction.inputs import as_numbers, as_paths, from_rows
from nnctl.prediction.passes import ForwardPasses
from nnctl.prediction.predictor import Predictor


class SeriesRows(NamedTuple):
    rows: Rows  # windows or whole series
    steps: Samples  # which they are made of, not encoded


def _options(model: Model, emit: Listener) -> ReadOptions:
    """Every step ends a window, and a forecast needs the latest one whatever gaps it has."""
    options = model.read_options(emit)
    if window := options.data.window:
        window = window.replace(stride=1, gaps="fill" if window.horizon and window.gaps == "auto" else window.gaps)
    return replace(options, data=options.data.replace(window=window, weight=None))


def _rows_of(model: Model, steps: Samples, options: ReadOptions) -> SeriesRows:
    assert steps.timeline
    samples = model.prepared(replace(steps, y=None, keep=None), options.emit)
    keep = samples.keep
    if model.head.forecasts and keep is not None:
        keep = keep & np.isin(np.arange(len(keep)) + samples.x.shape[1], steps.timeline.bounds)
    return SeriesRows(Rows(samples.x, None, keep, options.memory), steps)


def series_in_files(
    model: Model, paths: Sequence[str], key: str | None, emit: Listener, most_steps: int | None = None
) -> SeriesRows:
    """The files are read whole and joined, since their rows may come in any order."""
    options = replace(_options(model, emit), most_steps=most_steps)
    files = Files(paths, options, beside=listed(key))
    source = Source()
    if files.arrays:
        source = like_the_runs(files.arrays[0], Source(x=key), model.experiment.data, TEST_FIRST)
    return _rows_of(model, read_source(files, source, TEST_FIRST, options, with_targets=False), options)


def series_in_python(model: Model, rows: Any, emit: Listener) -> SeriesRows:
    """An array is the steps of one series, unless the model was trained on a series in each row."""
    if paths := as_paths(rows):
        return series_in_files(model, paths, None, emit)
    if model.encoder.encoding or hasattr(rows, "columns") or (array := as_numbers(rows)) is None:
        with as_standard_input(GivenTable.of(rows)):
            return series_in_files(model, [STANDARD_INPUT], None, emit)
    options = _options(model, emit)
    given = Samples(Named(array, IN_MEMORY), None, Keys("", None), {})
    steps = steps_of_rows(given, options) if options.data.series == EACH_ROW else array_steps(given, [], options)
    return _rows_of(model, steps, options)


def _names_and_times(model: Model, timeline: Timeline, steps: Array, times: Array | None, taken: Columns) -> Columns:
    """Under the names of the data's own columns, unless the output has `taken` those."""
    data = model.experiment.data
    columns = {}
    if timeline.names is not None:
        for name, texts in zip(listed(data.series), timeline.names.T, strict=True):
            columns["series" if name in taken else name] = texts[timeline.series_of(steps)]
    if times is not None:
        is_named = data.first_time and not (data.finer_times or data.first_time in taken)
        columns[str(data.first_time) if is_named else "time"] = timeline.written(times)
    return columns | taken


def _labelled(model: Model, timeline: Timeline, numbers: Array, columns: Columns, *, by_step: bool) -> Columns:
    """With `by_step`, the columns have a row for each step of a forecast."""
    if not (window := timeline.window):
        return _names_and_times(model, timeline, timeline.bounds[numbers], None, columns)
    ends = timeline.last_steps(numbers)
    if not by_step:
        return _names_and_times(model, timeline, ends, timeline.times[ends], columns)
    ahead = np.tile(np.arange(1, 1 + model.head.shape[0]), len(ends))
    ends = ends.repeat(model.head.shape[0])
    if any(name.startswith("actual") for name in columns):
        times = timeline.times[ends + ahead]
    else:
        times = Frequency.parse(str(window.frequency)).after(timeline.times[ends], ahead)
    return _names_and_times(model, timeline, ends, times, {"step": ahead} | columns)


def predict_series(
    model: Model,
    given: SeriesRows,
    layer: str | None,
    emit: Listener,
    passes: ForwardPasses,
    *,
    stretches: bool = False,
) -> Iterator[Columns]:
    """A row for each step of a forecast, for each step that an autoencoder sees, and else for each window or series."""
    rows, steps = given
    timeline = steps.timeline
    assert timeline
    model = model.taking(rows.x)
    blocks = Predictor(model, layer, passes).run(from_rows(rows, ["row"]))
    if model.reconstructs and timeline.window and not layer:
        found = anomalous_steps(model, steps, blocks)
        found.report(emit)
        at, columns = found.by_stretch() if stretches else found.by_step()
        yield _names_and_times(model, timeline, at, None if stretches else timeline.times[at], columns)
        return
    for columns in blocks:
        numbers = columns.pop("row")
        yield _labelled(model, timeline, numbers, columns, by_step=model.head.forecasts and not layer)
