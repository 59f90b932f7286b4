"""The steps of a source's series: one series after another, each in time order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnctl.data.frequency import as_written
from nnctl.data.lazy_arrays import LazyArray, locate
from nnctl.data.settings import Window
from nnctl.ops.arrays import Array

WIDEST_SPACING = 8  # in lengths of a window, since the steps between windows are read too


def sums_between(values: Array, starts: Array, stops: Array) -> Array:
    """Of marks, or of hashes, whose sums wrap around."""
    totals = np.append(np.uint64(0), np.cumsum(values, dtype=np.uint64))
    return np.asarray(totals[stops] - totals[starts])


@dataclass(frozen=True)
class Timeline:
    source: LazyArray  # for messages
    rows: Array  # for each step, its row of the source; one that fills a gap has that of the step before
    times: Array
    bounds: Array  # each series' first step, and then the number of steps
    names: Array | None  # (series, columns) of text, if any columns tell series apart
    are_dates: bool
    window: Window | None  # with what the times decided spelt out
    breaks: Array  # the steps that follow a gap too long to fill

    @property
    def lengths(self) -> Array:
        return np.diff(self.bounds)

    @property
    def is_real(self) -> Array:
        """Marks the steps that fill no gap."""
        return np.asarray(np.diff(self.rows, prepend=-1) != 0)

    @property
    def stretches(self) -> Array:
        """As `bounds`, of the runs of steps that a window may cover."""
        return np.union1d(self.bounds, self.breaks)

    @cached_property
    def spacing(self) -> int:
        """The steps from one row of windows to the next: as much of the stride as all stretches begin in step with."""
        assert self.window
        shared = int(np.gcd.reduce(self.stretches[:-1], initial=self.window.stride))
        return shared if shared <= WIDEST_SPACING * self.window.length else 1

    def last_steps(self, windows: Array) -> Array:
        """Of the inputs of the windows in these rows."""
        assert self.window
        return np.asarray(windows * self.spacing + self.window.length - 1)

    def labelled_steps(self, has_target: Array | None) -> Array:
        """For each series, its last step that has a target, or else its last."""
        ends = self.bounds[1:] - 1
        if has_target is None:
            return ends
        latest = np.maximum.accumulate(np.where(has_target, np.arange(len(has_target)), -1))[ends]
        return np.where(latest >= self.bounds[:-1], latest, ends)

    def series_of(self, steps: Array) -> Array:
        return np.asarray(np.searchsorted(self.bounds, steps, side="right") - 1)

    def written(self, times: Array) -> Array:
        """In one type, whichever of the times are asked for."""
        usual = as_written(np.append(self.times[:: 1 + len(self.times) // 997], times), are_dates=self.are_dates)
        return usual[len(usual) - times.size :].reshape(times.shape)

    def name(self, series: int) -> str:
        """For a message."""
        return "the series" if self.names is None else repr(", ".join(self.names[series]))

    def moment(self, step: int) -> str:
        """For a message."""
        time = str(self.written(self.times[[step]])[0]).replace("T", " ")
        return time if self.names is None else f"{time} of {self.name(int(self.series_of(np.array(step))))}"

    def place(self, step: int) -> str:
        return locate(self.source, int(self.rows[step]))
