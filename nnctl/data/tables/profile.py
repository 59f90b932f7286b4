"""What each column of a whole source holds. Memory is bounded, and no figure depends on the order of rows or blocks."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnctl.data.readers.records import Cells, TableFile
from nnctl.data.tables.cells import ColumnCells
from nnctl.data.tables.dates import FIRST_COMPACT_DATE, compact_dates
from nnctl.data.tables.numbers import WITH_UNIT, as_marks, currencies, matches
from nnctl.data.tables.schema import IN_LIST, MISSING, Notation
from nnctl.data.tables.sketch import Sketch, hash_numbers, hash_texts
from nnctl.ops.arrays import Array

MOST_WORDS = 256  # distinct ones; a column with more is text, whatever else it holds
IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid)|index|idx|row(id|_?n[a-z]*|\.names)?|no\.?|#|unnamed: \d+|__index.*)$|.*[a-z](Id|ID)$"
)
CODE = r"^([A-Za-z]{1,3}[-_]?\d{3,}[A-Za-z]?|\d{4,}[A-JLN-Z])$"  # C500040 and 85123A, but not 1500K
RANGE_PIECE = 1 << 16
TWO_WITHOUT_SPACES = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]{2}"  # about a word
)
SAMPLED_CHARACTERS = 40  # at the start of a cell, in which those are counted


def _checksum(values: Array, counts: Array | None = None) -> int:
    """The same in any order."""
    return int(hash_numbers(values if counts is None else values.repeat(counts)).sum())


class ColumnProfile:
    """Unless it is `thorough`, a column that holds only numbers or only dates is looked at as far as those need."""

    def __init__(self, *, thorough: bool, may_identify: bool) -> None:
        self.thorough = thorough
        self.has_skipped = False
        self.sketch = Sketch()  # of the cells as text
        self.whole_numbers = Sketch() if may_identify else None
        self.rows = self.numbers = self.dates = self.words = self.codes = self.with_units = 0  # cells of each sort
        self.spaces = 0  # between words, or where a script would have them if it had any
        self.gaps: set[str] = set()  # cells of text that mean a gap
        self.distinct_words: set[str] = set()  # without those with units; complete only up to MOST_WORDS
        self.low = math.inf
        self.high = -math.inf
        self._checksum: int | None = 0  # of the numbers, for as long as they may count up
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
        """Whether it may hold categories, so that it matters how its cells were spelt."""
        is_mixed = self.words or (self.dates and self.numbers)
        return bool(is_mixed or (self.has_leading_zeros and self.all_whole) or self.is_dictionary)

    @property
    def may_skip(self) -> bool:
        return not (self.thorough or self.needs_text)

    @property
    def counts_up(self) -> bool:
        """Whether it has each whole number from its lowest to its highest, once."""
        if self._checksum is None or self.numbers != self.high - self.low + 1:
            return False
        starts = range(0, self.numbers, RANGE_PIECE)
        pieces = (self.low + np.arange(start, min(start + RANGE_PIECE, self.numbers)) for start in starts)
        return (sum(map(_checksum, pieces)) - self._checksum) % 2**64 == 0

    def add(self, cells: ColumnCells) -> None:
        self.rows += len(cells.cells)
        self.is_dictionary |= cells.is_dictionary
        if not cells.is_typed and pa.types.is_nested(cells.cells.type):
            self.is_nested = True
            return
        if cells.is_temporal:
            self.dates += cells.count(~cells.gaps)
        elif not cells.is_numeric:
            self._add_text(cells)
        elif self.all_whole or self.thorough:
            self._add_numbers(cells, ~cells.gaps)
        if self.may_skip:
            self.has_skipped = self.has_skipped or not cells.gaps.all()
        else:
            self.sketch.add(hash_texts(cells.text.drop_null()), cells.counts(as_marks(cells.text.is_valid())))

    def _add_numbers(self, cells: ColumnCells, are_numbers: Array) -> None:
        values = cells.numbers.either if are_numbers.all() else cells.numbers.either[are_numbers]
        if not len(values):
            return
        counts = cells.counts(are_numbers)
        self.numbers += cells.count(are_numbers)
        self.low = min(self.low, float(values.min()))
        self.high = max(self.high, float(values.max()))
        self.all_whole = self.all_whole and bool((values == np.rint(values)).all())
        if self._checksum is not None:
            may_count_up = self.all_whole and self.numbers <= self.high - self.low + 1
            self._checksum = self._checksum + _checksum(values, counts) if may_count_up else None
        if self.all_whole and self.whole_numbers:
            self.whole_numbers.add(hash_numbers(values), counts)
        if self.all_compact_dates:
            self.all_compact_dates = self.low >= FIRST_COMPACT_DATE and not np.isnan(compact_dates(values)).any()

    def _add_text(self, cells: ColumnCells) -> None:
        self.has_text = True
        if cells.text.null_count:
            self.gaps |= set(cells.trimmed.filter(cells.text.is_null()).unique().to_pylist()).intersection(MISSING)
        self._add_spaces(cells)
        if self.is_text:
            return
        if (are_numbers := ~np.isnan(cells.numbers.either)).any():
            self._add_numbers(cells, are_numbers)
            self._add_forms_of_numbers(cells, are_numbers)
        if (others := ~are_numbers & ~cells.gaps).any():
            are_dates = others & ~np.isnan(cells.dates.either)
            self.dates += cells.count(are_dates)
            self.notations |= cells.dates.evidence("date").keys()
            self._add_words(cells, others & ~are_dates)

    def _add_spaces(self, cells: ColumnCells) -> None:
        spaces = pc.count_substring(cells.text, " ")
        if not pc.all(pc.string_is_ascii(cells.text), min_count=0).as_py():
            starts = pc.utf8_slice_codeunits(cells.text, 0, SAMPLED_CHARACTERS)
            spaces = pc.add(spaces, pc.count_substring_regex(starts, TWO_WITHOUT_SPACES))
        self.spaces += int(cells.by_row(spaces.fill_null(0).to_numpy()).sum())

    def _add_forms_of_numbers(self, cells: ColumnCells, are_numbers: Array) -> None:
        numbers = cells.numbers
        self.notations |= numbers.evidence("number").keys()
        if self.all_whole and not self.has_leading_zeros:
            may_be_padded = are_numbers & as_marks(pc.starts_with(cells.text, "0"))
            self.has_leading_zeros = bool(
                may_be_padded.any() and matches(cells.text.filter(may_be_padded), r"^0\d+$").any()
            )
        if not cells.has_plain_numbers:
            self.has_doubtful_number |= bool((numbers.ambiguous & ~np.bool_(numbers.usually_first)).any())
            self.currencies.update(currencies(cells.text.filter(are_numbers)).drop_null().unique().to_pylist())

    def _add_words(self, cells: ColumnCells, are_words: Array) -> None:
        if not are_words.any():
            return
        have_units = are_words & matches(cells.text, WITH_UNIT)
        self.words += cells.count(are_words)
        self.with_units += cells.count(have_units)
        self.codes += cells.count(are_words & matches(cells.text, CODE))
        self.distinct_words.update(cells.text.filter(are_words & ~have_units).unique()[: MOST_WORDS + 1].to_pylist())


class Profile:
    """Of all the files of a source."""

    def __init__(self) -> None:
        self.columns: dict[str, ColumnProfile] = {}
        self.headed = True
        self.has_stored_types = False  # such as Parquet's, where text was meant as text
        self.files: dict[str, set[str] | None] = {}  # each one's columns, or None where rows may leave some out
        self._names: dict[str, None] = {}
        # Where rows may leave out keys: for each key, the rows of the blocks in which none did.
        self._rows_with = Counter[str]()
        self._delimiters: set[str | None] = set()
        self._is_begun_again = False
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
        if not self._is_begun_again:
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
        self._is_begun_again = True
        self._finished = set(self.columns).difference(names)
        for name in names:
            self._begin(name, thorough=True)
