"""A date's calendar inputs: its weekday, one-hot, and sines and cosines of its place in the day and in the year."""

from typing import Literal

import numpy as np

from nnctl.core.arrays import Array

Cycle = Literal["day", "week", "year"]

DAY = 86_400  # seconds
PERIODS: dict[Cycle, float] = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}
HARMONICS = (1, 2, 3)
WEEKDAYS = 7
MONDAY = 4 * DAY  # the first one of 1970


def cycle_width(cycle: Cycle) -> int:
    return WEEKDAYS if cycle == "week" else 2 * len(HARMONICS)


def calendar_inputs(seconds: Array, cycle: Cycle) -> Array:
    """(rows, inputs), which are 0 for a missing date."""
    turns = (seconds[:, None] - MONDAY) % PERIODS[cycle] / PERIODS[cycle]
    if cycle == "week":
        return np.asarray(np.floor(turns * WEEKDAYS + 1e-9) == np.arange(WEEKDAYS), float)
    angles = 2 * np.pi * turns * HARMONICS
    return np.asarray(np.nan_to_num(np.hstack([np.sin(angles), np.cos(angles)])))


class CycleFinder:
    """A cycle can be learned if the training dates go all the way round it, and stand at several places in it."""

    def __init__(self) -> None:
        self._hours: set[float] = set()
        self._weekdays: set[float] = set()
        self._months: set[float] = set()

    def add(self, seconds: Array) -> None:
        seconds = seconds[~np.isnan(seconds)]
        self._hours.update(np.unique(seconds % DAY // 3600).tolist())
        self._weekdays.update(np.unique(seconds // DAY % WEEKDAYS).tolist())
        self._months.update(np.unique((seconds + 15 * DAY) % PERIODS["year"] // (PERIODS["year"] / 12)).tolist())

    def cycles(self, span: float) -> list[Cycle]:
        places = {"day": self._hours, "week": self._weekdays, "year": self._months}
        return [cycle for cycle, period in PERIODS.items() if len(places[cycle]) > 1 and span >= 0.9 * period]


def written_date(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s")).replace("T", " ").removesuffix(" 00:00:00")
