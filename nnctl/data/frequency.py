"""The usual distance between the times of a series. Dates are seconds since 1970 in UTC."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from nnctl.ops.arrays import Array

SECONDS = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}
DAY = SECONDS["day"]
MONTH = 30.44 * DAY
CALENDAR_UNITS = ("weekday", "month", "month end")
WRITTEN = re.compile(rf"(\d+\.?\d*(?:e[-+]?\d+)?)(?: ?({'|'.join([*SECONDS, *CALENDAR_UNITS])})s?)?")
CYCLES = {"weekday": (5,), "month": (12,), "month end": (12,), "week": (52,), "": ()}  # in their units


def _days(times: Array) -> Array:
    return (times // DAY).astype(np.int64).astype("datetime64[D]")


def _months(times: Array) -> Array:
    return _days(times).astype("datetime64[M]")


def _usual(distances: Array) -> float:
    """Neither gaps nor jitter move it."""
    short = np.quantile(distances, 0.25, method="lower")
    return float(np.quantile(distances[distances < 1.5 * short], 0.5, method="lower"))


@dataclass(frozen=True)
class Frequency:
    count: float = 1.0
    unit: str = ""  # none, for times that are plain numbers

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := WRITTEN.fullmatch(text)) or not float(match[1]):
            raise ValueError("write it like 15 minutes, 1 day, 1 weekday, 3 months or 1 month end, or as a number")
        return cls(float(match[1]), match[2] or "")

    @classmethod
    def of(cls, times: Array, distances: Array, *, are_dates: bool) -> Self:
        """`distances` are those from each time to the next of its series."""
        step = _usual(distances) if len(distances) else 1.0
        if not are_dates:
            return cls(float(f"{step:.9g}"))
        months = round(step / MONTH)
        if months and abs(step / MONTH - months) < 0.09 and (distances != step).any():
            are_ends = _months(times + DAY) != _months(times)
            return cls(months, "month end" if are_ends.all() else "month")
        if step == DAY and np.ptp(times) > 7 * DAY and np.is_busday(_days(times)).all():
            return cls(1, "weekday")
        unit = next((unit for unit, seconds in SECONDS.items() if step % seconds == 0), "second")
        return cls(round(step / SECONDS[unit], 6), unit)

    def __str__(self) -> str:
        return f"{self.count:.12g} {self.unit}{'s' if self.unit and self.count != 1 else ''}".strip()

    @property
    def seasons(self) -> list[int]:
        """The steps in which the calendar repeats itself, the shortest first."""
        cycles = CYCLES.get(self.unit) if self.unit in CYCLES else [n * DAY / SECONDS[self.unit] for n in (1, 7)]
        return [round(steps) for cycle in cycles or () if (steps := cycle / self.count) >= 2 and steps % 1 == 0]

    def positions(self, times: Array) -> Array:
        """Counted in steps."""
        if self.unit == "weekday":
            return np.asarray(np.busday_count(np.datetime64(0, "D"), _days(times)) / self.count)
        if self.unit in CALENDAR_UNITS:
            return np.asarray(_months(times).astype(np.int64) / self.count)
        return np.asarray(times / (self.count * SECONDS.get(self.unit, 1)))

    def after(self, times: Array, steps: Array) -> Array:
        if self.unit not in CALENDAR_UNITS:
            return np.asarray(times + steps * self.count * SECONDS.get(self.unit, 1))
        units = np.rint(steps * self.count).astype(np.int64)
        if self.unit == "weekday":
            days = np.busday_offset(_days(times), units, roll="backward")
        else:
            months = _months(times) + units
            days = (months + 1).astype("datetime64[D]") - 1
            if self.unit == "month":
                days = np.minimum(days, months + (_days(times) - _months(times)))
        return np.where(steps == 0, times, days.astype(np.int64) * DAY + times % DAY)


def as_written(times: Array, *, are_dates: bool) -> Array:
    """In the coarsest type that holds them: whole numbers, or dates to the day, the second or the microsecond."""
    are_whole = not (times % 1).any()
    if not are_dates:
        return times.astype(np.int64) if are_whole else times.round(9)
    if not are_whole:
        return np.rint(times * 1e6).astype(np.int64).astype("datetime64[us]")
    return times.astype(np.int64).astype("datetime64[s]") if (times % DAY).any() else _days(times)
