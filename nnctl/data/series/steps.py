"""A source's rows as the steps of a timeline, with each missing value carried over from the step before."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnctl.data.lazy_arrays import LazyArray, Named, Spooled, chunk_rows, collected, row_bytes
from nnctl.data.outliers import check_fill_values, check_finite, largest_magnitude
from nnctl.data.readers.base import ReadOptions
from nnctl.data.rows import ranges
from nnctl.data.samples import Samples
from nnctl.data.series.arrays import Channels
from nnctl.data.timeline import Timeline
from nnctl.errors import InputError
from nnctl.events import Notice
from nnctl.ops.arrays import Array
from nnctl.wording import counted


def _count_missing(x: LazyArray, used: Array, memory: int) -> tuple[int, int]:
    """The missing values of the `used` rows, and the first row that has one. Fill values are refused on the way."""
    count, first, largest = 0, 0, 0.0
    is_used = np.bincount(used, minlength=x.shape[0]) > 0
    for rows in ranges(x, memory):
        block = x[rows]
        is_missing = np.isnan(block)
        if is_missing.any():
            block = np.where(is_missing, 0, block)
            is_missing &= is_used[rows, None]
            first = first if count else rows.start + int(is_missing.any(axis=1).argmax())
            count += int(np.count_nonzero(is_missing))
        check_finite(block, x, rows.start)
        largest = max(largest, largest_magnitude(block))
    check_fill_values(x, x, is_used, largest, memory)
    return count, first


def _gathered(x: LazyArray, timeline: Timeline, memory: int) -> Iterator[Array]:
    """The steps in blocks. One that fills a gap is NaN."""
    is_real = timeline.is_real
    if (np.diff(timeline.rows) < 0).any():
        if x.shape[0] * row_bytes(x) > memory:
            raise InputError(
                f"{x} must be sorted, which takes more than the {memory / 1e6:,.0f} MB of train.memory; "
                "raise that, or sort the file by series and then by time"
            )
        x = x[:]
    for steps in ranges(np.broadcast_to(0.0, (len(is_real), x.shape[1])), memory):
        rows = timeline.rows[steps]
        block = x[rows.min() : rows.max() + 1][rows - rows.min()]
        block[~is_real[steps]] = np.nan
        yield block


def _carried_forward(blocks: Iterator[Array], timeline: Timeline) -> Iterator[Array]:
    """A series takes nothing from its future, or from another series, so its first values may stay NaN."""
    is_first = np.zeros(len(timeline.rows), bool)
    is_first[timeline.bounds[:-1]] = True
    done, latest = 0, None
    for block in blocks:
        stays = ~np.isnan(block) | is_first[done : done + len(block), None]
        origins = np.maximum.accumulate(np.where(stays, np.arange(1, len(block) + 1)[:, None], 0))
        block = np.take_along_axis(np.vstack([block[:1] if latest is None else latest, block]), origins, axis=0)
        done += len(block)
        latest = block[-1:]
        yield block


def _refuse_missing_starts(x: LazyArray, timeline: Timeline) -> None:
    for step in timeline.bounds[:-1]:
        if np.isnan(x[step : step + 1]).any():
            raise InputError(
                f"{timeline.place(step)} begins a series with NaN, which no earlier value can stand for; "
                "remove that row or fill in the value"
            )


def as_steps(samples: Samples, timeline: Timeline, forecast_columns: int, options: ReadOptions) -> Samples:
    """The first `forecast_columns` of the inputs become the targets too. There a missing value stays NaN."""
    x, memory = samples.x, options.memory
    if chunk_rows(x) > 1 and x.shape[0] * row_bytes(x) > memory:  # or each window would unpack a whole chunk
        x = Named(Spooled(samples.x[rows] for rows in ranges(x, memory)), str(x))
    missing, first = _count_missing(x, timeline.rows, memory)
    is_as_stored = np.array_equal(timeline.rows, np.arange(x.shape[0]))
    steps = replace(
        samples if is_as_stored else samples.at(timeline.rows), x=x, times=timeline.times, timeline=timeline
    )
    if not is_as_stored and steps.y is not None:
        steps = steps.keeping(timeline.is_real)
    y: LazyArray = Channels([x], range(forecast_columns), samples.keys.y or x)
    if missing or not is_as_stored:
        filled = collected(_carried_forward(_gathered(x, timeline, memory), timeline), memory)
        steps = replace(steps, x=Named(filled, str(x), timeline.place))
        if forecast_columns:
            y = Named(collected(_gathered(y, timeline, memory), memory), str(y), timeline.place)
    if missing:
        if not samples.schema:
            _refuse_missing_starts(steps.x, timeline)
        finding = f"{x} lacks {counted(missing, 'value')}, the first in row {first} (counting from 0)"
        unscored = "; as targets they are left out" if forecast_columns else ""
        options.emit(Notice(f"{finding}; each is carried over from the step before{unscored}"))
    return replace(steps, y=y) if forecast_columns else steps
