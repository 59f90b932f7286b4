"""The columns of a table.

Its rows are held as numbers: a category as its index, a text or an image's path as its place among its field's `cells`,
a boolean as 0 or 1, a date as seconds since 1970 in UTC, and a missing cell as NaN.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from nnctl.ops.arrays import Array

Kind = Literal["number", "category", "boolean", "date", "text", "image"]
KINDS_WITH_CELLS = ("text", "image")
# What settles cells such as 2.500 and 01/02/2024: a decimal mark, or the order of a date.
Notation = Literal[".", ",", "day first", "month first"]

SPREADSHEET_ERRORS = [
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"),
    *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOMBRE!", "#N/D", "#¡DIV/0!", "#¡VALOR!", "#¡REF!"),
]
MISSING = ["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "\\N"]
# These may be categories, but among numbers, dates or booleans they can only mean a gap.
GAPS = [*MISSING, *SPREADSHEET_ERRORS, "na", "None", "none", "NAN", "NaT", "-", "--", "–", "—", "."]
TRUTH = dict.fromkeys(("true", "yes", "t", "y", "1", "1.0"), True)
TRUTH |= dict.fromkeys(("false", "no", "f", "n", "0", "0.0"), False)

IN_LIST = re.compile(r"\[\d+\]$")  # ends the name of a column that holds one place of some lists
SCHEMA_ATTRIBUTE = "nnctl_schema"  # on an imported table's inputs
UNLISTED = -1  # the index of a value that is none of a field's own


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    categories: dict[str, int] = field(default_factory=dict)  # grows as rows are read
    spellings: dict[str, str] = field(default_factory=dict)  # of categories, as the file had them
    may_be_absent: bool = False  # from a row that can leave out what it lacks
    notation: Notation | None = None
    currency: str | None = None
    is_text: bool = False  # whether its categories were text, in which 3.1 is not 3.10
    is_list: bool = False  # of labels, for a target. An empty cell then has none, and is no gap
    aliases: dict[str, str] = field(default_factory=dict)  # what a number makes of a category: 2134 of 02134
    missing: list[str] = field(default_factory=list)  # further cells that mean a gap
    not_missing: list[str] = field(default_factory=list)  # labels that would otherwise mean one
    cells: list[str] = field(default_factory=list)  # as they were written; grows as rows are read

    def emptied(self) -> Self:
        return replace(self, categories={}, spellings={}, cells=[])

    def cells_at(self, places: Array) -> list[str]:
        """For a column of raw rows. A gap is an empty cell."""
        return [self.cells[int(place)] if place >= 0 else "" for place in places.tolist()]


def missing_cells(field: Field) -> list[str]:
    gaps = [*MISSING, *(SPREADSHEET_ERRORS if field.is_text else ()), *field.missing]
    return [cell for cell in gaps if cell not in field.not_missing and (cell or not field.is_list)]


@dataclass(frozen=True)
class Schema:
    inputs: list[Field]
    targets: list[Field]
    columns: list[str]  # all that the file has, in order
    left_out: dict[str, str] = field(default_factory=dict)  # each with the reason
    delimiter: str | None = None  # of the text that the notations were found in

    @property
    def text_columns(self) -> list[str]:
        return [each.name for each in self.inputs if each.kind == "text"]

    @property
    def only_text_column(self) -> str | None:
        """Its name, if there are no other inputs."""
        return self.inputs[0].name if [each.kind for each in self.inputs] == ["text"] else None

    @property
    def image_column(self) -> Field | None:
        return next((each for each in self.inputs if each.kind == "image"), None)

    def without_cells(self) -> Self:
        """For reading further rows by categories that are settled."""
        inputs = [replace(each, cells=[]) if each.kind in KINDS_WITH_CELLS else each for each in self.inputs]
        return replace(self, inputs=inputs)

    def emptied(self) -> Self:
        """For reading rows, whose categories it will gather."""
        inputs, targets = ([each.emptied() for each in fields] for fields in (self.inputs, self.targets))
        return replace(self, inputs=inputs, targets=targets)
