"""The columns of a table.

Its rows are held as numbers: a category as its index, a boolean as 0 or 1, a date as seconds since 1970 in UTC, and a
missing cell as NaN.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Literal, Self

Kind = Literal["number", "category", "boolean", "date"]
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
    aliases: dict[str, str] = field(default_factory=dict)  # what a number makes of a category: 2134 of 02134
    missing: list[str] = field(default_factory=list)  # further cells that mean a gap
    not_missing: list[str] = field(default_factory=list)  # labels that would otherwise mean one

    def emptied(self) -> Self:
        return replace(self, categories={}, spellings={})


@dataclass(frozen=True)
class Schema:
    inputs: list[Field]
    targets: list[Field]
    columns: list[str]  # all that the file has, in order
    left_out: dict[str, str] = field(default_factory=dict)  # each with the reason
    delimiter: str | None = None  # of the text that the notations were found in

    def emptied(self) -> Self:
        """For reading rows, whose categories it will gather."""
        inputs, targets = ([each.emptied() for each in fields] for fields in (self.inputs, self.targets))
        return replace(self, inputs=inputs, targets=targets)
