"""Times that a table spreads over several columns: a date or a year first, and then finer parts."""

import calendar
import re
from collections.abc import Mapping

import numpy as np

from nnctl.data.frequency import DAY, SECONDS
from nnctl.data.tables.schema import Schema
from nnctl.errors import InputError
from nnctl.ops.arrays import Array

PART_NAMES = {
    "year": "year|yr",
    "quarter": "quarter|qtr",
    "month": "month|mnth",
    "week": "week",
    "day": "day",
    "hour": "hour|hr",
    "minute": "minute",
    "second": "second",
    "time": "time",  # of the day, such as 18:30
}
RANGES = {"quarter": (1, 4), "month": (1, 12), "week": (0, 53), "day": (1, 366), "hour": (0, 25)}
CLOCK = re.compile(r"(\d\d?)[:.](\d\d)(?:[:.](\d\d(?:\.\d+)?))? ?([ap]m)?")
MONTHS = {name.lower(): number for number, name in enumerate(calendar.month_abbr) if name}
WITHIN_A_DAY = ("hour", "minute", "second", "time")


def part_of(column: str) -> str | None:
    """Which part of a time a column's name stands for."""
    return next((part for part, names in PART_NAMES.items() if re.fullmatch(names, column.strip().lower())), None)


def find_time_columns(schema: Schema) -> list[str]:
    """Going by their names and kinds. Empty if no time is spread over several."""
    kinds = {each.name: each.kind for each in schema.inputs}
    named = {part_of(name): name for name in schema.columns if kinds.get(name) != "date"}
    has_clock = "time" in named and kinds.get(named["time"]) != "number"
    clock = ["time"] if has_clock else [part for part in ("hour", "minute", "second") if part in named]
    if dates := [name for name, kind in kinds.items() if kind == "date"]:
        return [dates[0], *map(named.__getitem__, clock)] if clock else []
    for days in (["month", "day"], ["month"], ["week"], ["quarter"]):
        if {"year", *days} <= named.keys():
            return [named[part] for part in ("year", *days, *(clock if "day" in days else ()))]
    return []


def _seconds_of_the_day(text: str) -> float:
    if not (match := CLOCK.fullmatch(text)):
        return np.nan
    hour, minute, second, half = match.groups()
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    return 3600 * hours + 60 * int(minute) + float(second or 0)


def _number(text: str, part: str) -> float:
    """NaN if the text is no such part."""
    text = text.strip().lower()
    if part == "time":
        return _seconds_of_the_day(text)
    if part == "month" and text[:3] in MONTHS:
        return MONTHS[text[:3]]
    if part == "hour" and ":" in text:
        return _seconds_of_the_day(text) / 3600
    lowest, highest = RANGES.get(part, (0, 60))
    match = re.fullmatch(r"[qw]?(\d+\.?\d*)", text)
    return float(match[1]) if match and lowest <= float(match[1]) <= highest else np.nan


def read_part(column: str, indices: Array, texts: Array) -> Array:
    """A number for each row, from its index among the column's texts. An empty cell stays NaN."""
    if (part := part_of(column)) in (None, "year"):
        finer = ", ".join(list(PART_NAMES)[1:])
        raise InputError(f"after a date or a year, data.time takes columns named {finer}; rename {column!r}")
    numbers = np.array([_number(text, str(part)) for text in texts])
    if np.isnan(numbers).any():
        cell = texts[np.isnan(numbers).argmax()]
        raise InputError(f"column {column!r} of data.time holds {cell!r}, which is no {part}; correct that cell")
    return np.asarray(np.append(numbers, np.nan)[np.nan_to_num(indices, nan=-1).astype(int)])


def _month_starts(years: Array, months: Array | float) -> Array:
    """In seconds since 1970. January is month 1."""
    count = (years - 1970) * 12 + months - 1
    starts = np.nan_to_num(count).astype(np.int64).astype("datetime64[M]").astype("datetime64[s]")
    return np.where(np.isnan(count), np.nan, starts.astype(np.int64))


def joined_times(first: Array, columns: Mapping[str, Array]) -> Array:
    """In seconds since 1970, from dates or years and the numbers of further columns. Weeks are those of ISO 8601."""
    parts = {part_of(name): numbers for name, numbers in columns.items()}
    is_date = not (first % DAY > 0).any()
    if is_date and parts.keys() - set(WITHIN_A_DAY):
        raise InputError("a date in data.time has its month and its day; list only a time of the day after it")
    if not is_date and ((first < 1000) | (first > 9999)).any():
        raise InputError("the first of several columns in data.time must hold plain dates, or years of four digits")
    times = first if is_date else _month_starts(first, parts.get("month", 3 * parts.get("quarter", 1.0) - 2))
    if "week" in parts:
        weekday = (times // DAY + 6) % 7  # of 4 January, which is in week 1; Monday is 0
        times = times + (3 - weekday + 7 * (parts["week"] - 1)) * DAY
    clock = sum(parts.get(part, 0.0) * SECONDS.get(part, 1) for part in WITHIN_A_DAY)
    return np.asarray(times + (parts.get("day", 1.0) - 1) * DAY + clock)


def compact_months(numbers: Array) -> Array | None:
    """In seconds since 1970, if all are like 202401."""
    years, months = np.divmod(numbers, 100)
    are_months = (years >= 1900) & (years < 2200) & np.isin(months, range(1, 13))
    return _month_starts(years, months) if (are_months | np.isnan(numbers)).all() else None
