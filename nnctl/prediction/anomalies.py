"""From an autoencoder's errors on windows to anomalous steps, and to stretches of them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnctl.data.samples import Samples
from nnctl.data.series.patterns import run_lengths
from nnctl.data.timeline import Timeline
from nnctl.encoders.series import SeriesEncoder
from nnctl.events import Listener, Notice
from nnctl.heads.base import Columns
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array
from nnctl.wording import counted

MOST_NAMED = 3


@dataclass(frozen=True)
class Anomalies:
    timeline: Timeline
    steps: Array  # the real ones that some window covers; the other arrays have a value for each
    errors: Array
    is_anomaly: Array
    frozen: dict[str, Array]  # marks, for each column that can freeze

    def _frozen_names(self, marks: Iterable[Array], count: int) -> Array:
        names = np.full(count, "", object)
        for name, own in zip(self.frozen, marks, strict=True):
            names[own] = np.where(names[own] == "", name, names[own] + f", {name}")
        return names

    def by_step(self) -> tuple[Array, Columns]:
        frozen = self._frozen_names(self.frozen.values(), len(self.steps))
        return self.steps, {"reconstruction_error": self.errors, "anomaly": self.is_anomaly, "frozen": frozen}

    def by_stretch(self) -> tuple[Array, Columns]:
        """Each one's first step, and what is known of it."""
        flagged = np.flatnonzero(self.is_anomaly)
        steps = self.steps[flagged]
        stretch = np.searchsorted(self.timeline.stretches, steps, side="right")
        firsts = np.flatnonzero((np.diff(flagged, prepend=-2) > 1) | (np.diff(stretch, prepend=-1) > 0))
        starts, ends = steps[firsts], np.maximum.reduceat(steps, firsts)
        frozen = (np.logical_or.reduceat(marks[flagged], firsts) for marks in self.frozen.values())
        return starts, {
            "start": self.timeline.written(self.timeline.times[starts]),
            "end": self.timeline.written(self.timeline.times[ends]),
            "steps": ends - starts + 1,
            "reconstruction_error": np.maximum.reduceat(self.errors[flagged], firsts),
            "frozen": self._frozen_names(frozen, len(firsts)),
        }

    def report(self, emit: Listener) -> None:
        starts, found = self.by_stretch()
        worst = np.lexsort([-found["reconstruction_error"], found["frozen"] == ""])[:MOST_NAMED]
        places = [
            f"{counted(found['steps'][index], 'step')} from {self.timeline.moment(starts[index])}"
            + (f", with {found['frozen'][index]} frozen" if found["frozen"][index] else "")
            for index in worst
        ]
        if places:
            count = f"anomalous stretches: {len(starts):,}, which --stretches lists"
            emit(Notice(f"{count}. The worst: {'; '.join(places)}"))


def _frozen(encoder: SeriesEncoder, steps: Samples, timeline: Timeline) -> dict[str, Array]:
    """Marks on all steps."""
    marks = {}
    for name, runs in zip(encoder.channels, run_lengths(steps.x, timeline, None), strict=True):
        if longest := encoder.series.longest_runs.get(name):
            marks[name] = np.zeros(len(timeline.rows), bool)
            marks[name][timeline.is_real] = (runs > longest).repeat(runs)
    return marks


def anomalous_steps(model: Model, steps: Samples, blocks: Iterable[Columns]) -> Anomalies:
    """`blocks` have each window's `row` and error.

    A step's error is the least among the windows that cover it, so a fault does not spill onto its neighbours.
    A frozen sensor is easy to reconstruct, and is found by its repeats instead.
    """
    timeline, encoder = steps.timeline, model.encoder
    assert timeline
    assert isinstance(encoder, SeriesEncoder)
    length = encoder.shape[0]
    by_last_step = np.full(len(timeline.rows) + length - 1, np.nan, np.float32)
    for block in blocks:
        by_last_step[timeline.last_steps(block["row"])] = np.nan_to_num(block["reconstruction_error"], nan=np.inf)
    errors = np.fmin.reduce(sliding_window_view(by_last_step, length), axis=1)
    covered = np.flatnonzero(~np.isnan(errors) & timeline.is_real)
    frozen = {name: marks[covered] for name, marks in _frozen(encoder, steps, timeline).items()}
    is_anomaly = np.any([model.head.decode(errors[covered])["anomaly"], *frozen.values()], axis=0)
    return Anomalies(timeline, covered, errors[covered], is_anomaly, frozen)
