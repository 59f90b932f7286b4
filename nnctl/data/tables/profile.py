"""What each column of a whole source holds. Memory is bounded, and no figure depends on the order of rows or blocks."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnctl.core.arrays import Array
from nnctl.data.readers.records import Cells, TableFile
from nnctl.data.tables.cells import ColumnCells
from nnctl.data.tables.dates import compact_dates
from nnctl.data.tables.numbers import currencies, matches
from nnctl.data.tables.schema import MISSING, Notation
from nnctl.data.tables.sketch import Sketch, hash_numbers, hash_texts

IN_LIST = re.compile(r"\[\d+\]$")
MOST_WORDS = 256  # distinct ones; a column with more is text, whatever else it holds
IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid)|index|idx|row(id|_?n[a-z]*|\.names)?|no\.?|#|unnamed: \d+|__index.*)$|.*[a-z](Id|ID)$"
)
CODE = r"^([A-Za-z]{1,3}[-_]?\d{3,}[A-Za-z]?|\d{4,}[A-JLN-Z])$"  # C500040 and 85123A, but not 1500K
WITH_UNIT = r"^[-+−]?\d+([.,]\d+)*( [^\d\s]{1,5}|(?i:[kmc]?[gml]|lbs?|ft|°[cf]?))$"


class ColumnProfile:
    """Numbers that come parsed are counted only as far as a column of numbers needs, unless it is `thorough`."""

    def __init__(self, *, thorough: bool, may_identify: bool) -> None:
        self.thorough = thorough
        self.has_skipped = False
        self.sketch = Sketch()  # of the cells as text
        self.whole_numbers = Sketch() if may_identify else None
        self.rows = self.numbers = self.dates = self.words = self.codes = self.with_units = 0  # cells of each sort
        self.gaps = Counter[str]()  # cells of text that mean a gap
        self.distinct_words: set[str] = set()  # without those with units; complete only up to MOST_WORDS
        self.low, self.high, self.total = math.inf, -math.inf, 0
        self.all_whole = self.all_compact_dates = True
        self.has_leading_zeros = self.has_doubtful_number = False
        self.is_nested = self.is_dictionary = self.has_text = False
        self.notations: set[Notation] = set()
        self.currencies: set[str] = set()

    @property
    def is_text(self) -> bool:
        return len(self.distinct_words) > MOST_WORDS

    @property
    def needs_text(self) -> bool:
        """Whether it matters how its numbers were spelt."""
        return bool(self.words or self.dates or (self.has_leading_zeros and self.all_whole) or self.is_dictionary)

    @property
    def may_come_parsed(self) -> bool:
        return not (self.thorough or self.needs_text)

    @property
    def counts_up(self) -> bool:
        """Whether it has each whole number from its lowest to its highest, once."""
        is_spanned = self.all_whole and self.numbers == self.high - self.low + 1
        return is_spanned and 2 * self.total == self.numbers * (int(self.low) + int(self.high))

    def add(self, cells: ColumnCells) -> None:
        self.rows += len(cells.cells)
        self.is_dictionary |= cells.is_dictionary
        if pa.types.is_nested(cells.cells.type):
            self.is_nested = True
        elif cells.is_temporal:
            self.dates += int(np.count_nonzero(~cells.gaps))
        elif cells.is_numeric:
            self._add_parsed(cells)
        else:
            self._add_text(cells)

    def _add_parsed(self, cells: ColumnCells) -> None:
        if self.thorough or cells.is_dictionary:
            self._add_to_sketch(cells)
        elif cells.cells.null_count < len(cells.cells):
            self.has_skipped = True
        if self.all_whole or self.thorough:
            self._add_numbers(cells.numbers.first[~cells.gaps], None)

    def _add_to_sketch(self, cells: ColumnCells) -> None:
        present = cells.text.is_valid().to_numpy(zero_copy_only=False)
        self.sketch.add(hash_texts(cells.text.drop_null()), cells.counts[present])

    def _add_numbers(self, values: Array, counts: Array | None) -> None:
        if not len(values):
            return
        self.numbers += len(values) if counts is None else int(counts.sum())
        self.low, self.high = min(self.low, float(values.min())), max(self.high, float(values.max()))
        self.all_whole = self.all_whole and bool((values == np.rint(values)).all())
        if self.all_whole and max(-self.low, self.high) < 2**40:
            self.total += int((values.astype(np.int64) * (1 if counts is None else counts)).sum())
        if self.all_whole and self.whole_numbers:
            self.whole_numbers.add(hash_numbers(values), counts)
        self.all_compact_dates = self.all_compact_dates and not np.isnan(compact_dates(values)).any()

    def _add_text(self, cells: ColumnCells) -> None:
        self.has_text = True
        self._add_to_sketch(cells)
        if cells.text.null_count:
            trimmed = pc.utf8_trim_whitespace(cells.distinct[0])
            for index in np.flatnonzero(pc.is_in(trimmed, pa.array(MISSING)).to_numpy(zero_copy_only=False)):
                self.gaps[trimmed[index].as_py()] += int(cells.counts[index])
        if self.is_text:
            return
        values = cells.numbers.either
        if (are_numbers := ~np.isnan(values)).any():
            self._add_numbers(values[are_numbers], cells.counts[are_numbers])
            self._add_forms_of_numbers(cells, cells.text.filter(are_numbers))
        if (others := ~are_numbers & ~cells.gaps).any():
            are_dates = others & ~np.isnan(cells.dates.either)
            self.dates += int(cells.counts[are_dates].sum())
            self.notations |= cells.dates.evidence("date").keys()
            self._add_words(cells.text.filter(others & ~are_dates), cells.counts[others & ~are_dates])

    def _add_forms_of_numbers(self, cells: ColumnCells, text: pa.Array) -> None:
        numbers = cells.numbers
        self.notations |= numbers.evidence("number").keys()
        self.has_doubtful_number |= bool((numbers.ambiguous & ~np.bool_(numbers.usually_first)).any())
        if len(unusual := text.filter(matches(text, r"^0\d+$|[^-+\d.,]"))):
            self.has_leading_zeros |= bool(matches(unusual, r"^0\d+$").any())
            self.currencies.update(pc.unique(currencies(unusual)).drop_null().to_pylist())

    def _add_words(self, words: pa.Array, counts: Array) -> None:
        if not len(words):
            return
        have_units = matches(words, WITH_UNIT)
        self.words += int(counts.sum())
        self.with_units += int(counts[have_units].sum())
        self.codes += int(counts[matches(words, CODE)].sum())
        self.distinct_words.update(pc.unique(words.filter(~have_units))[: MOST_WORDS + 1].to_pylist())


class Profile:
    """Of all the files of a source."""

    def __init__(self) -> None:
        self.columns: dict[str, ColumnProfile] = {}
        self.rows = 0
        self.headed = True
        self.has_stored_types = False  # such as Parquet's, where text was meant as text
        self.files: dict[str, set[str] | None] = {}  # each one's columns, or None where rows may leave some out
        self._names: dict[str, None] = {}
        self._rows_with = Counter[
            str
        ]()  # for each key of rows that may leave some out: those in blocks where all have it
        self._delimiters: set[str | None] = set()
        self.is_begun_again = False
        self._finished: set[str] = set()  # columns that an earlier pass has profiled

    @property
    def delimiter(self) -> str | None:
        return next(iter(self._delimiters)) if len(self._delimiters) == 1 else None

    @property
    def has_semicolons(self) -> bool:
        """Such files come from where 2.500 often means thousands."""
        return ";" in self._delimiters

    @property
    def names(self) -> list[str]:
        """In the files' order. Keys that only some rows have come last, where the order of rows cannot move them."""
        if not self._rows_with:
            return list(self._names)
        most = max(self._rows_with.values())
        places = {
            key: (0, index) if rows == most else (1, key) for index, (key, rows) in enumerate(self._rows_with.items())
        }
        return sorted(self._names, key=lambda name: places.get(IN_LIST.sub("", name), (1, name)))

    def add_file(self, file: TableFile) -> None:
        self.headed = file.headed if not self.files else self.headed
        self.files[file.name] = None if file.may_omit else set(file.names)
        self.has_stored_types |= file.has_stored_types
        self._delimiters.add(file.delimiter)

    def add(self, block: Cells, columns: Iterable[ColumnCells]) -> None:
        """`columns` are those of the block that are to be profiled."""
        if not self.is_begun_again:
            self.rows += len(block.table)
            self._names |= dict.fromkeys(block.table.column_names)
            for key in dict.fromkeys(IN_LIST.sub("", name) for name in block.table.column_names) if block.rows else ():
                self._rows_with[key] += 0 if key in block.optional else len(block.table)
        for cells in columns:
            if cells.name not in self.columns:
                self._begin(cells.name, thorough=False)
            if cells.name not in self._finished:
                self.columns[cells.name].add(cells)

    def _begin(self, name: str, *, thorough: bool) -> None:
        may_identify = bool(IDENTIFIER_NAME.match(name)) or (name == "c1" and not self.headed)
        self.columns[name] = ColumnProfile(thorough=thorough, may_identify=may_identify)

    def begin_again(self, names: Collection[str]) -> None:
        """For a further pass, in which these columns are profiled thoroughly and the others are left as they are."""
        self.is_begun_again = True
        self._finished = set(self.columns).difference(names)
        for name in names:
            self._begin(name, thorough=True)
