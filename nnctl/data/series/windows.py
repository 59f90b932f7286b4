"""Steps as the rows that a network takes: windows, or whole series."""

import math
from dataclasses import replace

import numpy as np

from nnctl.data.hashing import hash_rows
from nnctl.data.labels import holds_text
from nnctl.data.rows import Rows, ranges
from nnctl.data.samples import Samples
from nnctl.data.series.arrays import MEMORY, Padded, Windows, has_a_value
from nnctl.data.settings import Data, Window
from nnctl.data.splits import draw_shares
from nnctl.data.timeline import Timeline, sums_between
from nnctl.errors import InputError
from nnctl.events import Listener, Notice
from nnctl.ops.arrays import Array
from nnctl.wording import some_of

SAMPLED_WINDOWS = 3000
MOST_SAMPLED_VALUES = 5_000_000  # in all those windows


def _content(steps: Samples, starts: Array, stops: Array) -> Array:
    """What each row is known by: a hash of its steps with their times, so that a series may repeat itself."""
    assert steps.times is not None
    hashes = np.empty(len(steps.times), np.uint64)
    for rows in ranges(steps.x, MEMORY):
        times = steps.times[rows, None].view(np.uint16)  # since values are hashed as float32
        hashes[rows] = hash_rows(np.hstack([steps.x[rows], times]))
    return sums_between(hashes, starts, stops)[:, None].view(np.uint16)


def _report_short_series(timeline: Timeline, span: int, emit: Listener) -> None:
    stretches = timeline.stretches
    longest = np.zeros(len(timeline.lengths), int)
    np.maximum.at(longest, timeline.series_of(stretches[:-1]), np.diff(stretches))
    short = np.flatnonzero(longest < span)
    if not len(short):
        return
    places = []
    for index in short[:3]:
        rows = timeline.rows[timeline.bounds[index] : timeline.bounds[index + 1]]
        name = "it" if timeline.names is None else timeline.name(index)
        places.append(f"{name} has {longest[index]:,}, in rows {rows.min()} to {rows.max()}")
    listing = some_of(places + [""] * (len(short) - len(places)), 3, "; ")
    need = f"a window takes {span:,} steps" + (" without a long gap" if len(timeline.breaks) else "")
    if len(short) == len(longest):
        cure = "give more rows, or train with a shorter data.window"
        cure += ", or with `data.window.gaps: ignore`" if len(timeline.breaks) else ""
        raise InputError(f"{timeline.source} is too short: {need}, and {listing} (counting from 0); {cure}")
    emit(Notice(f"{timeline.source}: left out {len(short):,} series, since {need}: {listing} (counting from 0)"))


def _windows(steps: Samples, timeline: Timeline, window: Window, emit: Listener) -> Samples:
    """Rows begin at even distances. Those that would cross into another series or over a long gap are not kept."""
    length = window.length
    forecast = steps.y if window.horizon else None
    span = length if forecast is None else window.span
    _report_short_series(timeline, span, emit)
    stop = len(timeline.rows) - span + 1
    starts = np.arange(0, stop, timeline.spacing)
    stretches = timeline.stretches
    stretch = np.searchsorted(stretches, starts, side="right") - 1
    keep = (starts + span <= stretches[stretch + 1]) & ((starts - stretches[stretch]) % window.stride == 0)

    def place(row: int) -> str:
        return f"the window that ends at {timeline.moment(int(starts[row]) + length - 1)}"

    rows = replace(steps, y=None if window.horizon else steps.y).at(starts + length - 1)
    rows = replace(
        rows,
        x=Windows(steps.x, range(0, stop, timeline.spacing), length, place),
        content=_content(steps, starts, starts + span),
        target_steps=(starts, starts + span),
    )
    if steps.y is None and steps.keep is not None:  # an autoencoder of some classes sees no step of another
        keep &= sums_between(~steps.keep & timeline.is_real, starts, starts + span) == 0
    if forecast is not None:
        keep &= sums_between(has_a_value(forecast), starts + length, starts + span) > 0
        y = Windows(forecast, range(length, length + stop, timeline.spacing), span - length, place)
        rows = replace(rows, y=y, target_steps=(starts + length, starts + span))
    return rows.keeping(keep)


def _check_one_label(steps: Samples, timeline: Timeline, labelled: Array, emit: Listener) -> None:
    assert steps.y is not None
    labels = steps.y[:].reshape(len(timeline.rows), -1)
    differs = (labels != labels[labelled.repeat(timeline.lengths)]).any(axis=1)
    if (differs := differs if steps.keep is None else differs & steps.keep).any():
        step = int(differs.argmax())
        finding = f"a whole series has one target, but it changes after {timeline.moment(step)}, {timeline.place(step)}"
        cure = "to predict each step's from the steps up to it, set data.window"
        if holds_text(steps.y):
            raise InputError(f"{finding}; {cure}")
        emit(Notice(f"{finding}, so the last is used; {cure}"))


def _whole_series(steps: Samples, timeline: Timeline, shortest: int, emit: Listener) -> Samples:
    starts, stops = timeline.bounds[:-1], timeline.bounds[1:]
    labelled = timeline.labelled_steps(steps.keep)
    if steps.y is not None:
        _check_one_label(steps, timeline, labelled, emit)

    return replace(
        steps.at(labelled),
        x=Padded(steps.x, timeline.bounds, max(shortest, int(timeline.lengths.max())), timeline.name),
        content=_content(steps, starts, stops),
        target_steps=(starts, stops),
    )


def as_rows(steps: Samples, padded_length: int, emit: Listener) -> Samples:
    """Of encoded steps. Whole series are padded to at least `padded_length`. Other samples stay as they are."""
    if not (timeline := steps.timeline):
        return steps
    if timeline.window:
        rows = _windows(steps, timeline, timeline.window, emit)
    else:
        rows = _whole_series(steps, timeline, padded_length, emit)
    return replace(rows, steps=steps, timeline=None)


def training_sample(windows: Samples, data: Data) -> tuple[Array, Array] | None:
    """The inputs and the targets of some of a forecast's training windows, spread evenly and in time order."""
    assert windows.times is not None
    numbers = Rows(windows.x, None, draw_shares(windows, data, None)["train"], 0).numbers()
    most = min(SAMPLED_WINDOWS, 1 + MOST_SAMPLED_VALUES // math.prod(windows.x.shape[1:]))
    numbers = numbers[:: 1 + len(numbers) // most]
    if not len(numbers):
        return None
    sample = Rows(windows.x, windows.y, np.isin(np.arange(windows.x.shape[0]), numbers), MEMORY)
    order = np.argsort(windows.times[numbers], kind="stable")
    x, y = (np.concatenate(parts)[order] for parts in zip(*sample.blocks(), strict=True))
    return x.astype(np.float64), y
