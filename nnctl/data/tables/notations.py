"""Cells that read one way or another, such as 2.500 and 01/02/2024, and what settles them within one file."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from nnctl.data.settings import Csv
from nnctl.data.tables.schema import Field, Notation
from nnctl.errors import InputError
from nnctl.ops.arrays import Array

NOTATIONS: dict[str, tuple[Notation, Notation]] = {"number": (".", ","), "date": ("day first", "month first")}
QUESTIONS = {
    "number": "may have decimals or thousands",
    "date": "may begin with the day or with the month",
}
CURES = {"number": "set data.csv.decimal to . or ,", "date": "set data.csv.day_first to true or false"}
DESCRIPTIONS = {".": "a decimal point", ",": "a decimal comma"}
DESCRIPTIONS |= {"day first": "the day first", "month first": "the month first"}

Quoter = Callable[[Array], object]  # gives the first of some marked cells, for a message


class UnsettledError(InputError):
    """Nothing so far tells how to read a cell."""


class Alternatives(NamedTuple):
    """What cells are worth in each of their kind's two notations: NaN where one cannot read them."""

    first: Array
    second: Array
    usually_first: Array | bool = False  # marks cells that are written so by custom, unless the table shows otherwise

    @classmethod
    def certain(cls, values: Array) -> Self:
        return cls(values, values)

    @property
    def either(self) -> Array:
        return self.first if self.second is self.first else np.where(np.isnan(self.first), self.second, self.first)

    @property
    def ambiguous(self) -> Array:
        return np.asarray(np.abs(self.first - self.second) > 0)

    def evidence(self, kind: str) -> dict[Notation, Array]:
        """For each notation that some cells need, a mark on those."""
        if self.second is self.first:
            return {}
        first, second = ~np.isnan(self.first), ~np.isnan(self.second)
        marks = zip(NOTATIONS[kind], (first & ~second, second & ~first), strict=True)
        return {notation: cells for notation, cells in marks if cells.any()}


def stated_notation(settings: Csv, kind: str) -> Notation | None:
    if kind == "number":
        return settings.decimal
    if kind == "date" and settings.day_first is not None:
        return "day first" if settings.day_first else "month first"
    return None


class Notations:
    """The notation of each column of one file. A cell reads the same wherever it stands, or the file is refused."""

    def __init__(self, stated: Csv, stored: dict[str, Notation], *, trusts_points: bool) -> None:
        """`stored` is what training found. `trusts_points` says that 2.500 has decimals where nothing else tells."""
        self._stated, self._stored, self._trusts_points = stated, stored, trusts_points
        # Each notation with a cell that shows it: by column, by kind, and by kind where training had the other one.
        self._shown: dict[str, dict[Notation, object]] = defaultdict(dict)
        self._shown_anywhere: dict[str, dict[Notation, object]] = defaultdict(dict)
        self._unexpected: dict[str, dict[Notation, object]] = defaultdict(dict)
        self._assumed: dict[str, tuple[Notation, object]] = {}  # by column, with the first cell that was read by it

    def observe(self, field: Field, cells: Alternatives, quote: Quoter) -> None:
        stated = stated_notation(self._stated, field.kind)
        for notation, marks in cells.evidence(field.kind).items():
            if stated and notation != stated:
                raise InputError(
                    f"{quote(marks)}, which has {DESCRIPTIONS[notation]}, but data.csv says {DESCRIPTIONS[stated]}; "
                    "correct the cell or the setting"
                )
            if notation not in self._shown[field.name]:
                example = self._shown[field.name][notation] = quote(marks)
                self._shown_anywhere[field.kind].setdefault(notation, example)
                if self._stored.get(field.name, notation) != notation:
                    self._unexpected[field.kind].setdefault(notation, example)

    def _candidates(self, field: Field) -> dict[Notation, object]:
        """Each with the reason for it."""
        if stated := stated_notation(self._stated, field.kind):
            return {stated: "data.csv says so"}
        own = self._shown[field.name]
        if stored := self._stored.get(field.name):
            return {stored: f"the training data has {DESCRIPTIONS[stored]}"} | self._unexpected[field.kind] | own
        return own or self._shown_anywhere[field.kind]

    def expected(self, field: Field) -> Notation | None:
        """As far as the file has been read."""
        candidates = self._candidates(field)
        if not candidates and field.kind == "number" and self._trusts_points:
            return "."
        return next(iter(candidates)) if len(candidates) == 1 else None

    def values(self, field: Field, cells: Alternatives, quote: Quoter) -> Array:
        """Once every column of the block has been observed."""
        first, _ = NOTATIONS[field.kind]
        is_in_doubt = cells.second is not cells.first and cells.ambiguous.any()
        if not (is_in_doubt or field.name in self._assumed):
            return cells.either
        candidates = self._candidates(field)
        if not candidates and is_in_doubt:
            has_custom = field.kind == "date" or self._trusts_points
            if (unsettled := cells.ambiguous & ~(cells.usually_first & np.bool_(has_custom))).any():
                raise UnsettledError(f"{quote(unsettled)}, which {QUESTIONS[field.kind]}; {CURES[field.kind]}")
        if field.name not in self._assumed:
            self._assumed[field.name] = next(iter(candidates), first), quote(cells.ambiguous)
        notation, example = self._assumed[field.name]
        if candidates.keys() - {notation}:
            reasons = ", but ".join(map(str, candidates.values()))
            raise InputError(f"{example}, which {QUESTIONS[field.kind]} ({reasons}); {CURES[field.kind]}")
        return cells.either if notation == first else np.where(np.isnan(cells.second), cells.first, cells.second)
