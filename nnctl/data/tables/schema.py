"""The columns of a table. Its rows are held as numbers: a category as its index, and a missing cell as NaN."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

Kind = Literal["number", "category"]

MISSING = ["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "\\N"]
SCHEMA_ATTRIBUTE = "nnctl_schema"  # on an imported table's inputs
UNLISTED = -1  # the index of a category that came after the vocabulary was full


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    categories: dict[str, int] = field(default_factory=dict)  # grows as rows are read
    spellings: dict[str, str] = field(default_factory=dict)  # of categories, as the file had them
    may_be_absent: bool = False  # from a row that can leave out what it lacks

    def copy(self) -> Self:
        return replace(self, categories=dict(self.categories), spellings=dict(self.spellings))


@dataclass(frozen=True)
class Schema:
    inputs: list[Field]
    targets: list[Field]
    columns: list[str]  # all that the file has, in order
    left_out: dict[str, str] = field(default_factory=dict)  # each with the reason

    def copy(self) -> Self:
        return replace(
            self, inputs=[each.copy() for each in self.inputs], targets=[each.copy() for each in self.targets]
        )
