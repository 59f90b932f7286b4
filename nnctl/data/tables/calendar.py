"""A date's calendar inputs: its weekday, one-hot, and sines and cosines of its place in the day and in the year.

Each cycle is cut into equal steps, and a step's inputs are looked up in a table.
"""

from functools import cache
from typing import Literal

import numpy as np

from nnctl.ops.arrays import Array

Cycle = Literal["day", "week", "year"]

DAY = 86_400  # seconds
PERIODS: dict[Cycle, float] = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}
STEPS: dict[Cycle, int] = {"day": 1440, "week": 7, "year": 1440}
HARMONICS = (1, 2, 3)
MONDAY = 4 * DAY  # the first one of 1970
LEAST_SPREAD = 0.02  # of a cycle: half an hour of the day, or a week of the year


@cache
def cycle_inputs(cycle: Cycle) -> Array:
    """(steps + 1, inputs). The last row, of zeros, is for a missing date."""
    if cycle == "week":
        inputs = np.eye(STEPS[cycle])
    else:
        angles = 2 * np.pi * np.outer(np.arange(STEPS[cycle]) / STEPS[cycle], HARMONICS)
        # Rounded, so that encoded rows have the same fingerprint on every machine.
        inputs = np.hstack([np.sin(angles), np.cos(angles)]).round(6) + 0.0
    return np.vstack([inputs, np.zeros(inputs.shape[1])])


def step_in_cycle(seconds: Array, cycle: Cycle) -> Array:
    """Each date's row of `cycle_inputs`."""
    count = STEPS[cycle]
    steps = np.floor((seconds - MONDAY) / (PERIODS[cycle] / count))
    steps -= count * np.floor(steps / count)  # several times as fast as %
    return np.asarray(np.fmin(steps, count), np.intp)


class CycleFinder:
    """A cycle can be learned if the training dates go all the way round it, and stand at several places in it."""

    def __init__(self) -> None:
        self._is_taken = {cycle: np.zeros(count + 1, bool) for cycle, count in STEPS.items()}

    def add(self, seconds: Array) -> None:
        for cycle, is_taken in self._is_taken.items():
            if not is_taken[:-1].all():
                is_taken[step_in_cycle(seconds, cycle)] = True

    def _spread(self, cycle: Cycle) -> float:
        """The shortest share of the cycle that holds all the dates."""
        steps = np.flatnonzero(self._is_taken[cycle][:-1])
        widest_gap = np.diff(steps, append=steps[0] + STEPS[cycle]).max()
        return float(1 - widest_gap / STEPS[cycle])

    def cycles(self, span: float) -> list[Cycle]:
        """`span` is the time from the first date to the last."""
        return [
            cycle for cycle, period in PERIODS.items() if span >= 0.9 * period and self._spread(cycle) > LEAST_SPREAD
        ]


def written_date(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s")).replace("T", " ").removesuffix(" 00:00:00")
