"""Dates and times as people write them, as seconds since 1970 in UTC. A time without a zone counts as UTC."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnctl.data.tables.calendar import DAY
from nnctl.data.tables.notations import Alternatives
from nnctl.data.tables.numbers import as_floats, as_marks, cast_or_none, matches
from nnctl.ops.arrays import Array

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
FIRST_COMPACT_DATE = 1900_0000
PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_NAME = rf"(?P<name>{'|'.join(MONTHS)})(?:[a-z]{{0,4}}(?:ary|ch|il|ust|ber)|[eyt])?\.?"
_YEAR = r"(?P<year>(?:1[6-9]|2[01])\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_ZONE = r" ?(?:z|utc|gmt)?(?:(?P<zone>[-+]\d\d):?(?P<zone_minute>\d\d)?)?"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
_TIME = rf"(?:(?:t|,? +){_CLOCK}{_ZONE})?"
_COMPACT_TIME = rf"(?:[t _](?P<hour>\d\d):?(?P<minute>\d\d):?(?P<second>\d\d(?:\.\d+)?)?{_ZONE})?"
# `one` and `other` are the day and the month, in either order. Short years need slashes or padding: 1.2.10 is no date.
FORMS = [
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME}",
    rf"(?P<year>\d{{4}})-(?P<month>\d\d)-(?P<day>\d\d)[t ](?P<hour>\d\d){_ZONE}",
    rf"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d){_COMPACT_TIME}",
    rf"(?P<one>\d\d?)[-/.] ?(?P<other>\d\d?)[-/.] ?(?P<year>\d{{4}}){_TIME}",
    rf"(?P<one>\d\d?)/(?P<other>\d\d?)/(?P<year>\d\d){_TIME}",
    rf"(?P<one>\d\d)\.(?P<other>\d\d)\.(?P<year>\d\d){_TIME}",
    rf"{_WEEKDAY}{_DAY}[- /]?{_NAME},?[- /]?(?P<year>\d{{4}}|\d\d){_TIME}",
    rf"{_WEEKDAY}{_NAME}[- ]{_DAY},?[- ](?P<year>\d{{4}}){_TIME}",
    rf"{_YEAR}[-/](?P<month>\d\d)",
    r"(?P<month>\d\d)/(?P<year>(?:19|20)\d\d)",
    rf"{_NAME},?[- ](?P<year>\d{{4}})",
    rf"{_YEAR}[- ]{_NAME}",
    rf"{_YEAR}[- ]?q(?P<quarter>[1-4])",
    rf"q(?P<quarter>[1-4])[- /]{_YEAR}",
]
ANY_FORM = re.sub(r"P<\w+>", ":", f"(?i)^(?:{'|'.join(FORMS)})$")  # without the groups


def is_temporal(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def stored_seconds(cells: pa.Array) -> Array:
    """Of Arrow's dates or timestamps."""
    stamps = cells if pa.types.is_timestamp(cells.type) else cells.cast(pa.timestamp("ms"))
    return np.asarray(as_floats(stamps.cast(pa.int64())) / PER_SECOND[stamps.type.unit])


def iso_seconds(text: pa.Array) -> Array | None:
    """If all cells are in ISO 8601, and all or none have zones. This is the usual case, which Arrow reads quickly."""
    for zone in (None, "UTC"):
        if (stamps := cast_or_none(text, pa.timestamp("us", zone))) is not None:
            return stored_seconds(stamps)
    return None


def _midnights(year: Array, month: Array, day: Array) -> Array:
    """NaN where the calendar has no such day."""
    months = np.nan_to_num(12 * (year - 1970) + month - 1).astype(np.int64).astype("datetime64[M]")
    first, following = (each.astype("datetime64[D]").astype(np.int64) for each in (months, months + 1))
    exists = (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    return np.where(exists, (first + day - 1) * DAY, np.nan)


def compact_dates(numbers: Array) -> Array:
    """Of whole numbers such as 20141013."""
    plausible = np.where((numbers >= FIRST_COMPACT_DATE) & (numbers < 2100_0000) & (numbers % 1 == 0), numbers, 0)
    return _midnights(plausible // 10_000, plausible // 100 % 100, plausible % 100)


class _Parts:
    """The named groups of cells that all have one form."""

    def __init__(self, found: pa.StructArray) -> None:
        self._size = len(found)
        self.text = dict(zip((each.name for each in found.type), found.flatten(), strict=True))

    def number(self, name: str, default: float = 0.0) -> Array:
        if (text := self.text.get(name)) is None:
            return np.full(self._size, default)
        text = pc.replace_substring(pc.utf8_ltrim(text, "+"), ",", ".")
        return np.nan_to_num(as_floats(pc.if_else(pc.equal(text, ""), None, text)), nan=default)

    def year(self) -> Array:
        year = self.number("year")
        is_short = matches(self.text["year"], r"^\d\d$")
        return np.where(is_short, year + np.where(year < 69, 2000, 1900), year)  # as in POSIX

    def month(self) -> Array:
        if "name" in self.text:
            return as_floats(pc.index_in(pc.utf8_lower(self.text["name"]), pa.array(MONTHS))) + 1
        return 3 * self.number("quarter") - 2 if "quarter" in self.text else self.number("month")

    def time_of_day(self) -> Array:
        hour, minute, second = map(self.number, ("hour", "minute", "second"))
        if (half := self.text.get("half")) is not None:
            hour = np.where(matches(half, "."), hour % 12 + 12 * matches(half, "[pP]"), hour)
        seconds = np.where((hour <= 24) & (minute < 60) & (second < 61), 3600 * hour + 60 * minute + second, np.nan)
        if "zone" not in self.text:
            return seconds
        offset = 3600 * np.abs(self.number("zone")) + 60 * self.number("zone_minute")
        return np.asarray(seconds - np.where(matches(self.text["zone"], "-"), -offset, offset))

    def seconds(self) -> tuple[Array, Array]:
        """With the day first, and with the month first."""
        year, time = self.year(), self.time_of_day()
        if "one" not in self.text:
            return (seconds := _midnights(year, self.month(), self.number("day", 1.0)) + time), seconds
        one, other = self.number("one"), self.number("other")
        return _midnights(year, other, one) + time, _midnights(year, one, other) + time


def read_dates(text: pa.Array) -> Alternatives:
    """With the day first, and with the month first."""
    day_first, month_first = np.full((2, len(text)), np.nan)
    unread = np.flatnonzero(matches(text, ANY_FORM))
    for form in FORMS:
        if len(unread):
            found = pc.extract_regex(text.take(unread), f"(?i)^{form}$")
            have_form = as_marks(found.is_valid())
            if have_form.any():
                day_first[unread[have_form]], month_first[unread[have_form]] = _Parts(found.drop_null()).seconds()
                unread = unread[~have_form]
    is_ambiguous = (np.abs(day_first - month_first) > 0).any()
    return Alternatives(day_first, month_first, matches(text, r"^\d+\.") if is_ambiguous else False)
