"""One column of one block, seen as numbers, dates, booleans or categories. Each view is worked out once."""

import json
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnctl.data.tables.dates import compact_dates, is_temporal, iso_seconds, read_dates, stored_seconds
from nnctl.data.tables.notations import Alternatives
from nnctl.data.tables.numbers import (
    NOT_FINITE,
    as_floats,
    as_marks,
    gap_codes,
    holds_numbers,
    plain_numbers,
    read_numbers,
)
from nnctl.data.tables.schema import GAPS, TRUTH
from nnctl.data.tables.sketch import byte_offsets
from nnctl.ops.arrays import Array

LONGEST_QUOTE = 80
SAMPLED_ROWS = 1024  # which show whether a column repeats its cells


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        lists = (
            None if each is None else json.dumps(each, default=str, ensure_ascii=False) for each in cells.to_pylist()
        )
        return pa.chunked_array([pa.array(lists, pa.string())])
    try:
        return cells if pa.types.is_string(cells.type) else pc.cast(cells, pa.string())
    except pa.ArrowException:  # bytes or nested values, which can still tell rows apart
        texts = (cells.slice(row, 1).to_string(window=1000, skip_new_lines=True) for row in range(len(cells)))
        return pa.chunked_array([pc.if_else(cells.is_valid().combine_chunks(), pa.array(texts, pa.string()), None)])


def folded(text: str) -> str:
    """Without the case or final stop that typing adds, except in short codes, where Co is not CO."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".") if len(text) > 2 else text


def truth_of(text: str) -> bool | None:
    return TRUTH.get(folded(text).lower())


def _may_have_outer_space(text: pa.Array) -> bool:
    """Looking at each cell's first and last bytes is far quicker than trimming, unless the cells are few."""
    if len(text) < SAMPLED_ROWS or not (content := text.buffers()[2]):
        return True
    ends = byte_offsets(text)
    codes = np.frombuffer(content, np.int8)  # in which what is not ASCII is negative
    return any(codes.take(places, mode="clip").min() <= ord(" ") for places in (ends[:-1], ends[1:] - 1))


def _longest_gap(*missing: str) -> int:
    return max(len(gap.encode()) for gap in (*GAPS, *NOT_FINITE, *missing))


@lru_cache
def _gaps_as_text(*missing: str) -> pc.SetLookupOptions:
    return pc.SetLookupOptions(pa.array([*GAPS, *NOT_FINITE, *missing], pa.string()))


@dataclass(frozen=True)
class Quote:
    """A cell for a message. Finding its line is slow, so that waits until the message is written."""

    column: str
    cell: str
    row: int
    place: Callable[[int], str]

    def __str__(self) -> str:
        return f"{self.place(self.row)}: column {self.column!r} holds {self.cell[:LONGEST_QUOTE]!r}"


class ColumnCells:
    """Each view has an entry for each row, or, where text repeats, for each distinct cell."""

    def __init__(self, name: str, cells: pa.ChunkedArray, place: Callable[[int], str], missing: Sequence[str]) -> None:
        self.name = name
        self.missing = missing
        self._place = place
        self.is_dictionary = pa.types.is_dictionary(cells.type)
        self.cells = cells.cast(cells.type.value_type) if self.is_dictionary else cells
        self.is_numeric = holds_numbers(self.cells)
        self.is_temporal = not self.is_numeric and is_temporal(self.cells.type)
        self.is_typed = self.is_numeric or self.is_temporal

    @cached_property
    def _written(self) -> pa.Array:
        text = as_text(self.cells).combine_chunks()
        return text.fill_null("") if text.null_count else text

    @cached_property
    def distinct(self) -> tuple[pa.Array, Array]:
        """The distinct cells as they were written, and each row's index among them."""
        coded = self._written.dictionary_encode()
        return coded.dictionary, coded.indices.to_numpy()

    @cached_property
    def _repeats(self) -> bool:
        """Whether finding the distinct cells saves more work than it takes."""
        if self.is_typed or len(self.cells) < SAMPLED_ROWS:
            return False
        return len(self._written[:SAMPLED_ROWS].unique()) < 0.99 * SAMPLED_ROWS

    def by_row(self, entries: Array) -> Array:
        return entries[self.distinct[1]] if self._repeats else entries

    @cached_property
    def _counts(self) -> Array:
        return np.bincount(self.distinct[1])

    def counts(self, marks: Array) -> Array | None:
        """The rows of each marked entry, or None where each has one."""
        return self._counts[marks] if self._repeats else None

    def count(self, marks: Array) -> int:
        """The rows of all the marked entries."""
        return int(self._counts[marks].sum() if self._repeats else np.count_nonzero(marks))

    @cached_property
    def trimmed(self) -> pa.Array:
        text = self.distinct[0] if self._repeats else self._written
        return pc.utf8_trim_whitespace(text) if _may_have_outer_space(text) else text

    @cached_property
    def _says_gap(self) -> Array:
        if len(self.trimmed) >= SAMPLED_ROWS and np.diff(byte_offsets(self.trimmed)).min() > _longest_gap(
            *self.missing
        ):
            return np.zeros(len(self.trimmed), bool)
        return as_marks(pc.is_in(self.trimmed, options=_gaps_as_text(*self.missing)))

    @cached_property
    def text(self) -> pa.Array:
        """Trimmed, and null for what means a gap."""
        return pc.if_else(self._says_gap, None, self.trimmed) if self._says_gap.any() else self.trimmed

    def quote(self, marks: Array) -> Quote:
        """The first marked cell."""
        row = int(self.by_row(marks).argmax())
        return Quote(self.name, self._written[row].as_py(), row, self._place)

    @cached_property
    def _plain_numbers(self) -> Alternatives | None:
        if self.is_numeric:
            return Alternatives.certain(as_floats(self.cells))
        return None if self.is_temporal else plain_numbers(self.text)

    @cached_property
    def _plain_dates(self) -> Alternatives | None:
        seconds = stored_seconds(self.cells) if self.is_temporal else iso_seconds(self.text)
        return None if seconds is None else Alternatives.certain(seconds)

    @property
    def has_plain_numbers(self) -> bool:
        """Whether it holds nothing but gaps and numbers that Arrow reads."""
        return self._plain_numbers is not None

    @cached_property
    def _raw_numbers(self) -> Alternatives:
        if self._plain_numbers:
            return self._plain_numbers
        if self._plain_dates:
            return Alternatives.certain(np.full_like(self._plain_dates.first, np.nan))
        return read_numbers(self.text)

    @cached_property
    def _unusable_numbers(self) -> Array:
        """Infinities, and the numbers that were said to mean a gap."""
        values = self._raw_numbers.either
        marks: Array = np.isinf(values)
        return marks | np.isin(values, gap_codes(*self.missing)) if self.missing else marks

    @cached_property
    def numbers(self) -> Alternatives:
        raw = self._raw_numbers
        if not self._unusable_numbers.any():
            return raw
        first, second = (np.where(self._unusable_numbers, np.nan, values) for values in (raw.first, raw.second))
        return raw._replace(first=first, second=second)

    @cached_property
    def gaps(self) -> Array:
        """Marks what is missing, if the column holds numbers, dates or booleans."""
        if self.is_typed:
            return np.isnan((self.numbers if self.is_numeric else self.dates).first)
        return np.asarray(self._says_gap | self._unusable_numbers)

    @cached_property
    def dates(self) -> Alternatives:
        if self.is_numeric:
            return Alternatives.certain(compact_dates(self.numbers.first))
        return self._plain_dates or read_dates(self.text)

    @cached_property
    def booleans(self) -> Array:
        """1, 0, or NaN for anything else."""
        if self.is_typed:
            return np.where(np.isin(self.numbers.first, (0, 1)), self.numbers.first, np.nan)
        return np.array([truth_of(text or "") for text in self.text.to_pylist()], float)
