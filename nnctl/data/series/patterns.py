"""What training steps tell of a series: its season, how long a channel may stand still, and its faults."""

import numpy as np

from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.rows import Rows
from nnctl.data.series.arrays import MEMORY
from nnctl.data.timeline import Timeline
from nnctl.ops.arrays import Array

MOST_STEPS = 100_000  # in which a season is sought
LEAST_CORRELATION = 0.1
WANDERING = 0.2  # the share of the variance that lies between windows
FEWEST_REPEATS = 10  # of a frozen sensor's value
FEWEST_CHANGES = 20  # of a channel that can be told to be frozen
FAULTS = 3  # that the training steps, and the validation steps, may hold themselves
FAULT_DEVIATIONS = 5  # of the logarithms of errors
MOST_FAULTY = 0.3  # of the windows


def _autocorrelation(values: Array, longest: int) -> Array:
    """Of the steps' changes, which a trend does not affect; the mean over the columns, for the lags up to `longest`."""
    changes = np.nan_to_num(np.diff(values, axis=0))
    changes -= changes.mean(axis=0)
    size = 2 * max(len(changes), longest + 1)
    products = np.fft.irfft(np.abs(np.fft.rfft(changes, size, axis=0)) ** 2, axis=0)[: longest + 1]
    return np.asarray((products / np.where(products[0] > 0, products[0], 1)).mean(axis=1))


def find_season(y: LazyArray, keep: Array | None, timeline: Timeline, longest: int) -> int | None:
    """The calendar's shortest, or else the lag at which the first steps that `keep` marks are most like themselves."""
    assert timeline.window
    if (seasons := timeline.window.calendar_seasons) and seasons[0] <= longest:
        return seasons[0]
    values = y[:MOST_STEPS].astype(np.float64)
    values = values if keep is None else values[keep[:MOST_STEPS]]
    if len(values) < 8 or longest < 2:
        return None
    values -= np.nan_to_num(values).mean(axis=0)
    smooth = np.cumsum(np.nan_to_num(values), axis=0)  # whose changes are the values themselves
    chance = max(LEAST_CORRELATION, 4 / np.sqrt(len(values)))
    for series in (smooth, values):
        correlation = _autocorrelation(series, longest + 1)
        # Only a peak that follows a trough is a season. Of nearly equal ones, the others are multiples of the first.
        rises = (correlation - np.minimum.accumulate(correlation))[:-1]
        rises[correlation[:-1] < chance] = 0
        if rises.max() > 2 * chance:
            first = int(np.argmax(rises >= 0.9 * rises.max()))
            return first + int(rises[first : first + first // 2 + 1].argmax())
    return None


def level_wanders(windows: Array) -> bool:
    """Whether a channel's mean differs much between (windows, steps, channels), as with trends or unequal series."""
    return bool((windows.mean(axis=1).var(axis=0) > WANDERING * windows.var(axis=(0, 1))).any())


def run_lengths(x: LazyArray, timeline: Timeline, keep: Array | None) -> list[Array]:
    """For each channel, the lengths of its runs of one value. Steps that fill a gap, or are not kept, do not count."""
    keep = timeline.is_real if keep is None else keep & timeline.is_real
    changes, latest = [], np.full((1, x.shape[1]), np.nan)
    for block, _ in Rows(x, None, keep, MEMORY).blocks():
        changes.append(block != np.vstack([latest, block[:-1]]))
        latest = block[-1:]
    begins = np.concatenate(changes)
    begins[np.diff(timeline.series_of(np.flatnonzero(keep)), prepend=-1) != 0] = True
    return [np.diff(np.flatnonzero(column), append=len(column)) for column in begins.T]


def longest_usual_run(lengths: Array) -> int | None:
    """A channel that keeps a value for longer is frozen. None for one that seldom changes anyway."""
    if len(lengths) < FEWEST_CHANGES:
        return None
    return max(FEWEST_REPEATS, 2 * int(np.sort(lengths)[-1 - FAULTS]))


def in_faults(errors: Array, length: int) -> Array:
    """Marks windows, in time order, whose errors stand far apart in a few episodes. More are part of normal life."""
    logs = np.log(np.maximum(errors, np.finfo(np.float32).tiny))
    deviation = 1.4826 * np.median(np.abs(logs - np.median(logs)))  # as of a normal distribution
    is_far = logs > np.median(logs) + max(FAULT_DEVIATIONS * deviation, np.log(2))
    episodes = np.count_nonzero(np.diff(np.flatnonzero(is_far), prepend=-np.inf) > length)
    return np.asarray(is_far & (episodes <= FAULTS and is_far.mean() <= MOST_FAULTY))
