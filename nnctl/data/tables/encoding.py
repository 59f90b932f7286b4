"""A table's columns as a network's inputs. All of it is fitted on training rows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np

from nnctl.data.scaling import over_rows
from nnctl.data.tables.calendar import Cycle, CycleFinder, cycle_inputs
from nnctl.data.tables.image_encoding import ImageEncoding
from nnctl.data.tables.lookups import FEWEST_ROWS, Lookup
from nnctl.data.tables.schema import KINDS_WITH_CELLS, Field, Schema
from nnctl.data.tables.target_encoding import TargetEncoding
from nnctl.data.tables.text_encoding import TextEncoding
from nnctl.ops.arrays import Array

# How far past the training range a value still counts, in widths of that range. Dates are expected to run on.
MARGINS = {"number": 0.5, "date": 1.0}


@dataclass(frozen=True)
class Code:
    """A number or a boolean is one input, a date its trend and its calendar inputs, and a category one-hot.

    Any of them may be followed by flags.
    """

    fill: float = 0.0  # for a missing value: the mean
    missing: int = 0  # training cells; if any, a flag says that the cell is missing
    rare: int = 0  # training cells of the categories past the bound; if any, a flag stands for those and for new ones
    extremes: tuple[float, float] | None = None  # of a number or a date
    cycles: list[Cycle] = field(default_factory=list)
    is_indexed: bool = False  # of a category that has a lookup in place of inputs of its own

    def width(self, field: Field) -> int:
        if self.is_indexed or field.kind in KINDS_WITH_CELLS:
            return 0
        calendar = sum(cycle_inputs(cycle).shape[1] for cycle in self.cycles)
        values = len(field.categories) if field.kind == "category" else 1 + calendar
        return values + bool(self.missing) + bool(self.rare)

    def bounds(self, field: Field) -> tuple[float, float]:
        """Outside these, a value is far from those of training."""
        if not self.extremes:
            return -np.inf, np.inf
        low, high = self.extremes
        margin = MARGINS[field.kind] * (high - low)
        return low - margin, high + margin


def count_by_column(marks: Array) -> Array:
    """Quick where few are set."""
    return np.bincount(np.flatnonzero(marks) % marks.shape[1], minlength=marks.shape[1])


class _Statistics:
    """Of each column of raw rows."""

    def __init__(self, fields: list[Field], blocks: Iterable[Array]) -> None:
        self.rows = 0
        self.sums = np.zeros(len(fields))
        self.missing = np.zeros(len(fields), int)
        self.low = np.full(len(fields), np.nan)
        self.high = np.full(len(fields), np.nan)
        kinds = list(enumerate(each.kind for each in fields))
        self.counts = {n: np.zeros(len(fields[n].categories), int) for n, kind in kinds if kind == "category"}
        self.cycles = {index: CycleFinder() for index, kind in kinds if kind == "date"}
        for block in blocks:
            self._add(block)

    def _add(self, block: Array) -> None:
        is_missing = np.isnan(block)
        self.rows += len(block)
        self.sums += (np.where(is_missing, 0, block) if is_missing.any() else block).sum(axis=0)
        self.missing += count_by_column(is_missing)
        self.low = np.fmin(self.low, over_rows(np.fmin, block))
        self.high = np.fmax(self.high, over_rows(np.fmax, block))
        for index, counts in self.counts.items():
            indices = block[:, index]
            counts += np.bincount(indices[indices >= 0].astype(int), minlength=len(counts))
        for index, finder in self.cycles.items():
            finder.add(block[:, index])


def _commonest(field: Field, counts: list[int], most: int) -> Field:
    """With only those categories. Of equally common ones, the first in the alphabet stay."""
    by_text = Counter({text: counts[index] for text, index in sorted(field.categories.items()) if counts[index]})
    categories = {text: place for place, text in enumerate(sorted(dict(by_text.most_common(most))))}
    spellings = {cell: text for cell, text in sorted(field.spellings.items()) if text in categories}
    aliases = {value: text for value, text in field.aliases.items() if text in categories}
    return replace(field, categories=categories, spellings=spellings, aliases=aliases)


@dataclass(frozen=True)
class Encoding:
    schema: Schema  # with only the categories that have an input
    codes: list[Code]
    clips: bool = False  # whether values are held within their bounds
    lookups: list[Lookup] = field(default_factory=list)  # an index each, after the inputs of the columns
    target_encoding: TargetEncoding | None = None  # of the lookups, whose inputs come just before them
    text: TextEncoding | None = None  # whose inputs come last
    image: ImageEncoding | None = None  # or else its pixels do

    @classmethod
    def fit(cls, schema: Schema, blocks: Iterable[Array], most_categories: int | None, *, clips: bool) -> Self:
        """Without a bound on the categories, they are left for lookups."""
        statistics = _Statistics(schema.inputs, blocks)
        fields, codes = [], []
        for index, each in enumerate(schema.inputs):
            code = Code(missing=int(statistics.missing[index]))
            present = statistics.rows - code.missing
            if each.kind == "category":
                counts = statistics.counts[index].tolist()
                fitted = _commonest(each, counts, most_categories or sum(count >= FEWEST_ROWS for count in counts))
                code = replace(
                    code,
                    is_indexed=not most_categories,
                    rare=present - sum(counts[each.categories[text]] for text in fitted.categories),
                )
                each = fitted
            elif each.kind in KINDS_WITH_CELLS:
                each = each.emptied()
            elif present:
                low, high = float(statistics.low[index]), float(statistics.high[index])
                cycles = statistics.cycles[index].cycles(high - low) if each.kind == "date" else []
                extremes = (low, high) if each.kind in MARGINS else None
                code = replace(code, fill=float(statistics.sums[index] / present), extremes=extremes, cycles=cycles)
            fields.append(replace(each, may_be_absent=code.missing > 0))
            codes.append(code)
        return cls(replace(schema, inputs=fields, targets=[each.emptied() for each in schema.targets]), codes, clips)

    @property
    def columns(self) -> list[tuple[Field, Code]]:
        return list(zip(self.schema.inputs, self.codes, strict=True))

    @cached_property
    def starts(self) -> list[int]:
        """Where each field's inputs begin, and then their total."""
        return list(accumulate((code.width(field) for field, code in self.columns), initial=0))

    @property
    def first_index(self) -> int:
        return self.starts[-1] + (self.target_encoding.width if self.target_encoding else 0)

    @property
    def first_token(self) -> int:
        return self.first_index + len(self.lookups)

    @property
    def first_pixel(self) -> int:
        """0 where the image is the only input."""
        return self.first_token

    @property
    def width(self) -> int:
        return self.first_token + (self.text.length if self.text else self.image.width if self.image else 0)

    @property
    def is_number(self) -> Array:
        """Marks the inputs that need scaling: numbers and trends, but no flags or calendar inputs."""
        marks = np.zeros(self.width, bool)
        starts = zip(self.starts, self.schema.inputs, strict=False)
        marks[[start for start, field in starts if field.kind in MARGINS]] = True
        marks[self.starts[-1] : self.first_index] = True
        return marks
