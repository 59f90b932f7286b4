"""One column of one block, seen as numbers, dates, booleans or categories. Each view is worked out once."""

import unicodedata
from collections.abc import Callable, Collection
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnctl.core.arrays import Array
from nnctl.data.tables.dates import compact_dates, is_temporal, read_dates, stored_seconds
from nnctl.data.tables.notations import Alternatives
from nnctl.data.tables.numbers import INFINITY, as_floats, holds_numbers, matches, read_numbers
from nnctl.data.tables.schema import GAPS, TRUTH

LONGEST_QUOTE = 80


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return pc.cast(cells, pa.string())
    except pa.ArrowException:  # bytes or nested values, which can still tell rows apart
        texts = (cells.slice(row, 1).to_string(window=1000, skip_new_lines=True) for row in range(len(cells)))
        return pa.chunked_array([pc.if_else(cells.is_valid().combine_chunks(), pa.array(texts, pa.string()), None)])


def folded(text: str) -> str:
    """Without the case or final stop that typing adds, except in short codes, where Co is not CO."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".") if len(text) > 2 else text


def truth_of(text: str) -> bool | None:
    return TRUTH.get(folded(text).lower())


class ColumnCells:
    """Text is held as its distinct cells, so that most work is done once for each. Views have one entry for each."""

    def __init__(
        self, name: str, cells: pa.ChunkedArray, place: Callable[[int], str], missing: Collection[str]
    ) -> None:
        self.name, self._place, self.missing = name, place, missing
        self.is_dictionary = pa.types.is_dictionary(cells.type)
        self.cells = cells.cast(cells.type.value_type) if self.is_dictionary else cells
        self.is_numeric = holds_numbers(self.cells)
        self.is_temporal = is_temporal(self.cells.type)
        self.is_typed = self.is_numeric or self.is_temporal  # and then there is an entry for each row

    @cached_property
    def distinct(self) -> tuple[pa.Array, Array]:
        """The distinct cells as they were written, and each row's index among them."""
        coded = pc.dictionary_encode(pc.fill_null(as_text(self.cells), "").combine_chunks())
        return coded.dictionary, coded.indices.to_numpy()

    @cached_property
    def counts(self) -> Array:
        """The rows of each distinct cell."""
        return np.bincount(self.distinct[1], minlength=len(self.distinct[0]))

    @cached_property
    def text(self) -> pa.Array:
        """The distinct cells without the space around them, and null for those that are gaps."""
        trimmed = pc.utf8_trim_whitespace(self.distinct[0])
        return pc.if_else(pc.is_in(trimmed, pa.array([*GAPS, *self.missing])), None, trimmed)

    def by_row(self, entries: Array) -> Array:
        return entries if self.is_typed else entries[self.distinct[1]]

    def quote(self, marks: Array) -> str:
        """The place and the content of the first marked cell."""
        row = int(self.by_row(marks).argmax())
        cell = as_text(self.cells.slice(row, 1))[0].as_py() or ""
        return f"{self._place(row)}: column {self.name!r} holds {cell[:LONGEST_QUOTE]!r}"

    @cached_property
    def _raw_numbers(self) -> Alternatives:
        if not self.is_typed:
            return read_numbers(self.text)
        values = as_floats(self.cells) if self.is_numeric else np.full(len(self.cells), np.nan)
        return Alternatives(values, values)

    @cached_property
    def _unusable_numbers(self) -> Array:
        """Infinities, and the numbers that were said to mean a gap."""
        values = self._raw_numbers.first
        codes = read_numbers(pa.array(self.missing, pa.string())).either if self.missing else None
        return np.asarray(np.isinf(values) | np.isin(values, codes) if codes is not None else np.isinf(values))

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
        gaps = self.text.is_null().to_numpy(zero_copy_only=False) | self._unusable_numbers
        others = np.flatnonzero(~gaps & np.isnan(self.numbers.either))
        gaps[others] = matches(self.text.take(others), f"{INFINITY}|^[-+]?nan$")
        return np.asarray(gaps)

    @cached_property
    def dates(self) -> Alternatives:
        if not self.is_typed:
            return read_dates(self.text)
        seconds = stored_seconds(self.cells) if self.is_temporal else compact_dates(self.numbers.first)
        return Alternatives(seconds, seconds)

    @cached_property
    def booleans(self) -> Array:
        """1, 0, or NaN for anything else."""
        if self.is_typed:
            return np.where(np.isin(self.numbers.first, (0, 1)), self.numbers.first, np.nan)
        return np.array([truth_of(text or "") for text in self.text.to_pylist()], float)
