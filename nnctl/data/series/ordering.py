"""Putting rows in time order, and dealing with repeated times and with gaps."""

from dataclasses import replace

import numpy as np

from nnctl.data.frequency import Frequency
from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.settings import Window
from nnctl.data.timeline import Timeline
from nnctl.errors import InputError
from nnctl.events import Listener, Notice, Status
from nnctl.ops.arrays import Array
from nnctl.wording import counted, some_of

MOST_REPEATS = 0.05  # of the rows; more are not the odd change of the clocks
MOST_NAMED = 3


def _between(timeline: Timeline, steps: Array) -> str:
    """Where the first few of these steps lie, each with the one before it."""
    places = [
        f"rows {timeline.rows[step - 1]} and {timeline.rows[step]}, at {timeline.moment(step)}"
        for step in steps[:MOST_NAMED]
    ]
    return "; ".join(places) + ("; and more" if len(steps) > MOST_NAMED else "") + " (rows count from 0)"


def _follows(timeline: Timeline) -> Array:
    """Marks the steps after the first whose series is that of the step before."""
    follows = np.ones(len(timeline.rows) - 1, bool)
    follows[timeline.bounds[1:-1] - 1] = False
    return follows


def in_order(
    source: LazyArray,
    times: Array | None,
    series: Array | None,
    names: Array | None,
    is_wanted: Array | None,
    *,
    are_dates: bool,
    emit: Listener,
) -> Timeline:
    """`series` has each row's index in `names`. Without `times`, each series counts its rows from 0."""
    keys = [key for key in (times, series) if key is not None]
    rows = np.arange(source.shape[0])
    if keys and (is_lacking := np.isnan(keys).any(axis=0)).any():
        if is_lacking.all():
            raise InputError(f"no row of {source} has a time and a series; check data.time and data.series")
        lacking = some_of([str(row) for row in rows[is_lacking][: MOST_NAMED + 1]], MOST_NAMED + 1)
        count = counted(int(is_lacking.sum()), "row")
        emit(Notice(f"{source}: left out {count} with no time or no series, beginning with {lacking} (from 0)"))
        rows = rows[~is_lacking]
    rows = rows if is_wanted is None else rows[is_wanted[rows]]
    rows = rows[np.lexsort([key[rows] for key in keys])] if keys else rows
    firsts = np.zeros(1, int)
    if series is not None and names is not None:
        present, firsts = np.unique(series[rows], return_index=True)
        names = names[present.astype(int)]
    bounds = np.append(firsts, len(rows))
    times = np.arange(len(rows), dtype=float) - firsts.repeat(np.diff(bounds)) if times is None else times[rows]
    timeline = Timeline(source, rows, times, bounds, names, are_dates, None, np.empty(0, int))
    if ((np.diff(rows) < 0) & _follows(timeline)).any():
        emit(Status(f"{source}: the rows were put in time order"))
    return _without_repeats(timeline, emit)


def _without_repeats(timeline: Timeline, emit: Listener) -> Timeline:
    repeats = 1 + np.flatnonzero((np.diff(timeline.times) == 0) & _follows(timeline))
    if not len(repeats):
        return timeline
    finding = f"{timeline.source} repeats a time in {counted(len(repeats), 'row')}: {_between(timeline, repeats)}"
    if len(repeats) > max(MOST_NAMED, MOST_REPEATS * len(timeline.rows)):
        cure = "If it holds several series, set data.series to the columns that tell them apart; or remove the repeats"
        raise InputError(f"{finding}. {cure}")
    emit(Notice(f"{finding}; the last row of each time is used"))
    return replace(
        timeline,
        rows=np.delete(timeline.rows, repeats - 1),
        times=np.delete(timeline.times, repeats - 1),
        bounds=timeline.bounds - np.searchsorted(repeats, timeline.bounds),
    )


def without_empty_ends(timeline: Timeline, has_value: Array, horizon: int, emit: Listener) -> Timeline:
    """A forecast series begins with its first value. Empty rows for a whole horizon after its last are to be forecast.

    `has_value` marks rows of the source.
    """
    steps, starts, stops = np.arange(len(timeline.rows)), timeline.bounds[:-1], timeline.bounds[1:]
    is_known = has_value[timeline.rows]
    if not is_known.any():
        raise InputError(f"no row of {timeline.source} has a value to forecast from")
    firsts = np.minimum.reduceat(np.where(is_known, steps, len(steps)), starts)
    ends = np.maximum.reduceat(np.where(is_known, steps + 1, 0), starts)
    ends = np.where(stops - ends >= horizon, ends, stops)
    is_kept = (steps >= firsts.repeat(timeline.lengths)) & (steps < ends.repeat(timeline.lengths))
    if is_kept.all():
        return timeline
    first = int(is_kept.argmin())
    finding = f"left out {counted(int(np.count_nonzero(~is_kept)), 'empty row')} at the start or the end of a series"
    emit(Notice(f"{timeline.source}: {finding}, beginning with {timeline.rows[first]} (from 0)"))
    remains = firsts < ends
    return replace(
        timeline,
        rows=timeline.rows[is_kept],
        times=timeline.times[is_kept],
        bounds=np.append(0, np.cumsum((ends - firsts)[remains])),
        names=None if timeline.names is None else timeline.names[remains],
    )


def _frequency(timeline: Timeline, window: Window | None) -> Frequency:
    """The stated one, if the times agree with it."""
    follows = _follows(timeline)
    found = Frequency.of(timeline.times, np.diff(timeline.times)[follows], are_dates=timeline.are_dates)
    if not (window and window.frequency):
        return found
    stated = Frequency.parse(window.frequency)
    steps = np.diff(stated.positions(timeline.times))[follows]
    if len(steps) and window.gaps != "ignore" and np.mean(np.abs(steps - 1) < 0.25) < 0.1:
        raise InputError(
            f"the rows of {timeline.source} are {found} apart, but the model's steps are {stated} apart; "
            "resample them, or train on rows like these without a data.window.frequency"
        )
    return stated


def at_even_steps(timeline: Timeline, window: Window | None, emit: Listener, most_steps: int | None = None) -> Timeline:
    """With a step for each time that a short gap lacks, and a break at each longer gap."""
    frequency = _frequency(timeline, window)
    missing = np.rint(np.diff(frequency.positions(timeline.times)) - 1).clip(0, 1e15) * _follows(timeline)
    gaps = 1 + np.flatnonzero(missing)
    finding = (
        f"{timeline.source} has {counted(len(gaps), 'gap')} in its steps of {frequency}: "
        f"between {_between(timeline, gaps)}"
    )
    if window and window.gaps == "auto" and np.minimum(missing, window.length).sum() > len(timeline.rows):
        window = window.replace(gaps="ignore")  # the times follow no grid, or only one of opening hours
    elif window and window.gaps == "ignore":
        gaps = gaps[:0]  # which are no news then
    timeline = replace(timeline, window=window and window.replace(frequency=str(frequency)))
    if not len(gaps):
        return timeline
    if not window or window.gaps == "ignore":
        emit(Notice(f"{finding}; the rows are taken as consecutive steps"))
        return timeline
    is_long = (missing > max(1, window.length // 4)) & (window.gaps == "auto")
    added = np.where(is_long, 0, np.minimum(missing, window.span)).astype(int)
    if most_steps and len(timeline.rows) + added.sum() > most_steps:
        raise InputError(f"{finding}; filling them passes the limit of {most_steps:,} steps, so give fewer rows")
    cures = [f"filled in {counted(int(added.sum()), 'step')} from the row before"] if added.any() else []
    cures += [f"no window crosses the {counted(int(is_long.sum()), 'long gap')}"] if is_long.any() else []
    emit(Notice(f"{finding}; {', and '.join(cures)}"))
    copies = np.append(added, 0) + 1
    places = np.append(0, np.cumsum(copies))  # of the rows among the steps
    return replace(
        timeline,
        rows=timeline.rows.repeat(copies),
        times=frequency.after(timeline.times.repeat(copies), np.arange(places[-1]) - places[:-1].repeat(copies)),
        bounds=places[timeline.bounds],
        breaks=places[1 + np.flatnonzero(is_long)],
    )
