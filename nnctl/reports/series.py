"""Series as lines. Each `draw_` function fills one set of axes, and returns its caption."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter

from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.timeline import Timeline
from nnctl.encoders.series import SeriesEncoder
from nnctl.errors import InputError
from nnctl.heads.decisions import class_of
from nnctl.inspection.diagnosis import layer_outputs, sample_of
from nnctl.model.baseline import baseline_metrics
from nnctl.model.evaluation import statistics_pass
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array, flat_rows
from nnctl.reports.figures import COLOURS, Panel

MOST_COLUMNS = 4  # that get a chart of forecasts
FORECASTS, FEWEST_STEPS, MOST_FORECASTS = 6, 120, 300  # in one chart
LINES = 6  # of reconstructions
FEWEST_VALUES = 16  # in a flat row that is drawn as a line
MOST_CLASSES, EXAMPLES = 7, 2
MOST_POINTS = 2000
LONGEST_NAME = 12
GREY = "#888"
LEGEND_ABOVE: dict[str, Any] = {
    "frameon": False,
    "fontsize": 8,
    "ncols": 7,
    "loc": "lower left",
    "bbox_to_anchor": (0, 1),
}


def sequence_shape(model: Model) -> tuple[int, int] | None:
    """(steps, channels), if a row is better drawn as lines than as a picture."""
    match model.encoder.shape:
        case (steps, channels):
            return steps, channels
        case (steps, channels, 1) if channels < 8 <= steps:
            return steps, channels
        case (steps,) if steps >= FEWEST_VALUES and math.isqrt(steps) ** 2 != steps and not model.encoder.encoding:
            return steps, 1
    return None


def _in_time(axes: Axes, timeline: Timeline) -> None:
    if timeline.are_dates:
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    axes.legend(**LEGEND_ABOVE)


def _of_the_series(timeline: Timeline, step: int) -> str:
    return "" if timeline.names is None else f", for {timeline.name(int(timeline.series_of(np.array(step))))}"


def _windows_of_one_series(rows: Rows, timeline: Timeline) -> Array:
    series = timeline.series_of(timeline.last_steps(numbers := rows.numbers()))
    return np.asarray(numbers[series == series[0]])


def _consecutive_windows(rows: Rows, timeline: Timeline, horizon: int) -> Array:
    """The last few of one series, about a horizon apart."""
    numbers = _windows_of_one_series(rows, timeline)
    ends = timeline.last_steps(numbers)
    wanted = ends[-1] - horizon * np.arange(min(MOST_FORECASTS, max(FORECASTS, FEWEST_STEPS // horizon)))
    return np.unique(numbers[np.searchsorted(ends, wanted[wanted >= ends[0]], side="right") - 1])


def _draw_forecasts(model: Model, rows: Rows, steps: Samples, column: int, axes: Axes) -> str:
    timeline, length, horizon = steps.timeline, model.encoder.shape[0], model.head.shape[0]
    assert timeline
    assert steps.y is not None
    numbers = _consecutive_windows(rows, timeline, horizon)
    x = np.concatenate([rows.x[number : number + 1] for number in numbers])
    x = model.encoder.scaling.rescaling(model.encoder.size, x.dtype, model.network.dtype)(x)
    forecasts = model.head.scaling.undo(layer_outputs(model, x, [])[0]).reshape(len(x), horizon, -1)[..., column]
    firsts = timeline.last_steps(numbers) + 1
    shown = slice(firsts[0] - min(length, 2 * horizon), firsts[-1] + horizon)
    axes.plot(timeline.written(timeline.times[shown]), steps.y[shown][:, column], color=GREY, linewidth=1, label="true")
    times = timeline.written(timeline.times[firsts[:, None] + np.arange(horizon)])
    axes.plot(times.T, forecasts.T, color=COLOURS[0], linewidth=1.4)[0].set_label("forecast")
    axes.plot(times[:, 0], forecasts[:, 0], ".", color=COLOURS[0], markersize=5, label="its first step")
    _in_time(axes, timeline)
    return f"forecasts of {model.head.names[column]} against the truth{_of_the_series(timeline, firsts[0])}"


def forecast_panels(model: Model, rows: Rows, steps: Samples) -> list[Panel]:
    if not model.head.forecasts:
        raise InputError(f"only a run for `task: forecast` has forecasts, and this one is for {model.head.task}")
    columns = range(min(MOST_COLUMNS, model.head.shape[1]))
    return [partial(_draw_forecasts, model, rows, steps, column) for column in columns]


def draw_error_by_step(model: Model, rows: Rows, scores: dict[str, Any], axes: Axes) -> str:
    errors = {"model": scores} | {name: each.details() for name, each in baseline_metrics(model, rows).items()}
    labels = {"model": "model", "baseline": "last value", "seasonal_baseline": "last season"}
    for colour, (name, own) in zip(COLOURS, errors.items(), strict=False):
        by_step = np.array(own["rmse_by_step"], float)
        style = "o" if len(by_step) == 1 else "-" if name == "model" else "--"
        axes.plot(1 + np.arange(len(by_step)), by_step, style, color=colour, label=labels[name])
    axes.set(xlabel="steps ahead", ylabel="rmse", ylim=(0, None))
    axes.locator_params(axis="x", nbins=6, integer=True)
    axes.legend(frameon=False, fontsize=8)
    return "error by step, beside the baselines"


def _real_steps(model: Model, x: Array) -> list[Array]:
    """Each row as (steps, channels), without its padding."""
    shape = sequence_shape(model)
    assert shape
    return [row[row[:, -1] > 0, :-1] if model.network.padded else row for row in flat_rows(x).reshape(-1, *shape)]


def _channel_names(model: Model, count: int) -> list[str]:
    if not (isinstance(model.encoder, SeriesEncoder) and model.encoder.encoding):
        return [str(index) if count > 1 else "" for index in range(count)]
    return [name[:LONGEST_NAME] for name, own in model.encoder.channels.items() for _ in range(own.start, own.stop)]


def draw_reconstructions(model: Model, rows: Rows, axes: Axes) -> str:
    """One below the other, each on a scale of its own."""
    x = sample_of(model, rows, LINES)[0]
    outputs = layer_outputs(model, x, [])[0]
    if len(model.encoder.shape) == 1:  # whose columns each have a scale
        x, outputs = map(model.encoder.scaling.undo, (x, outputs))
    inputs, copies = _real_steps(model, x), _real_steps(model, outputs)
    names = _channel_names(model, inputs[0].shape[1])
    shown = list(np.ndindex(len(inputs), len(names)))[: max(LINES, min(len(names), 2 * LINES))]
    for place, (row, channel) in enumerate(shown):
        pair = np.column_stack([inputs[row][:, channel], copies[row][:, channel]])
        lines = axes.plot(0.85 * (pair - (pair.max() + pair.min()) / 2) / (np.ptp(pair) or 1) - place)
        lines[0].set(color=GREY, linewidth=1)
        lines[1].set(color=COLOURS[0], linewidth=1.3)
    axes.legend(lines, ["input", "reconstruction"], **LEGEND_ABOVE)
    axes.set_yticks(-np.arange(len(shown)), [names[channel] for _, channel in shown], fontsize=8)
    axes.set_xlabel("step")
    return "inputs and their reconstructions"


def draw_errors_in_time(model: Model, rows: Rows, timeline: Timeline, axes: Axes) -> str:
    """Of the windows of the first series."""
    numbers = _windows_of_one_series(rows, timeline)
    ends = timeline.last_steps(numbers)
    own = replace(rows, keep=np.isin(np.arange(rows.x.shape[0]), numbers))
    errors = np.concatenate(statistics_pass(model, own).errors)
    firsts = np.arange(0, len(errors), 1 + len(errors) // MOST_POINTS)
    times = timeline.written(timeline.times[ends[firsts]])
    axes.plot(times, np.maximum.reduceat(errors, firsts), color=COLOURS[0], linewidth=1, label="window's error")
    if model.head.threshold is not None:
        axes.axhline(float(model.head.threshold), color=COLOURS[1], linestyle="--", linewidth=1, label="threshold")
    _in_time(axes, timeline)
    return f"reconstruction error over time{_of_the_series(timeline, ends[0])}"


def draw_examples(model: Model, rows: Rows, axes: Axes) -> str:
    """Of the first channel, for each of the first classes."""
    x, y = sample_of(model, rows)
    assert y is not None
    series, labels = _real_steps(model, x), class_of(y)
    for colour, index in zip(COLOURS, np.unique(labels)[:MOST_CLASSES], strict=False):
        lines = [
            axes.plot(series[row][:, 0], color=colour, linewidth=1)[0]
            for row in np.flatnonzero(labels == index)[:EXAMPLES]
        ]
        lines[0].set_label(f" {(model.head.classes or [])[int(index)]}"[: LONGEST_NAME + 1])  # _ would hide it
    axes.legend(**LEGEND_ABOVE)
    axes.set(xlabel="step", ylabel=f"{_channel_names(model, series[0].shape[1])[0]} (scaled)")
    return "examples of each class"


def series_panels(model: Model, rows: Rows, steps: Samples) -> list[Panel]:
    """The report's wide charts."""
    if model.head.forecasts:
        return forecast_panels(model, rows, steps)
    if not sequence_shape(model):
        return []
    if model.head.classes:
        return [partial(draw_examples, model, rows)] if len(model.encoder.shape) == 2 else []
    panels: list[Panel] = [partial(draw_reconstructions, model, rows)] if model.reconstructs else []
    if model.reconstructs and steps.timeline and steps.timeline.window:
        panels.append(partial(draw_errors_in_time, model, rows, steps.timeline))
    return panels


def place_of(timeline: Timeline, row: int) -> str:
    """A window or a whole series, in words."""
    return (
        f"up to {timeline.moment(int(timeline.last_steps(np.array(row))))}" if timeline.window else timeline.name(row)
    )
