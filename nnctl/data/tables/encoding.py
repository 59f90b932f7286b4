"""A table's columns as a network's inputs: gaps filled, and categories one-hot. Fitted on training rows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nnctl.core.arrays import Array
from nnctl.data.columns import Column
from nnctl.data.tables.schema import Field, Schema
from nnctl.errors import InputError
from nnctl.wording import some_of

PIECE = 1 << 18  # values that are encoded at a time


@dataclass(frozen=True)
class Code:
    """A number is one input, and a category one for each in its field. Either may be followed by flags."""

    fill: float = 0.0  # for a missing number: the mean
    missing: int = 0  # training cells; if any, a flag says that the cell is missing
    rare: int = 0  # training cells of the categories past the bound; if any, a flag stands for those and for new ones

    def width(self, field: Field) -> int:
        return (1 if field.kind == "number" else len(field.categories)) + bool(self.missing) + bool(self.rare)


@dataclass(frozen=True)
class Encoding:
    schema: Schema  # with only the categories that have an input
    codes: list[Code]

    @classmethod
    def fit(cls, schema: Schema, blocks: Iterable[Array], most_categories: int) -> Self:
        size = len(schema.inputs)
        sums, present, rows = np.zeros(size), np.zeros(size, int), 0
        counts = {index: Counter[int]() for index, field in enumerate(schema.inputs) if field.kind == "category"}
        for block in blocks:
            is_present = ~np.isnan(block)
            sums += block.sum(axis=0, where=is_present)
            present += is_present.sum(axis=0)
            rows += len(block)
            for index, counter in counts.items():
                found, times = np.unique(block[is_present[:, index], index].astype(int), return_counts=True)
                counter.update(dict(zip(found.tolist(), times.tolist(), strict=True)))
        fields, codes = [], []
        for index, field in enumerate(schema.inputs):
            missing, seen = rows - int(present[index]), counts.get(index, Counter())
            by_text = {text: seen[code] for text, code in sorted(field.categories.items()) if seen[code]}
            usual = dict(Counter(by_text).most_common(most_categories))
            categories = {text: place for place, text in enumerate(sorted(usual))}
            spellings = {cell: text for cell, text in field.spellings.items() if text in categories}
            fields.append(replace(field, categories=categories, spellings=spellings, may_be_absent=missing > 0))
            fill = float(sums[index] / max(1, present[index])) if field.kind == "number" else 0.0
            codes.append(Code(fill, missing, seen.total() - sum(usual.values())))
        targets = [Field(each.name, each.kind) for each in schema.targets]
        return cls(replace(schema, inputs=fields, targets=targets), codes)

    @property
    def starts(self) -> list[int]:
        """Where each field's inputs begin, and then their total."""
        widths = (code.width(field) for field, code in zip(self.schema.inputs, self.codes, strict=True))
        return [0, *np.cumsum(list(widths)).tolist()]

    @property
    def is_number(self) -> Array:
        """Marks the inputs that are numbers, not flags."""
        marks = np.zeros(self.starts[-1], bool)
        marks[self.starts[:-1]] = [field.kind == "number" for field in self.schema.inputs]
        return marks


class Encoder:
    """Encodes blocks of one reading of a table, and counts what was missing or new in them."""

    def __init__(self, encoding: Encoding, found: Schema | None, width: int, name: object) -> None:
        self.encoding, self.missing, self.unseen = encoding, Counter[str](), Counter[str]()
        wanted = encoding.schema.inputs
        if found is None and (width != len(wanted) or any(field.kind == "category" for field in wanted)):
            names = some_of([field.name for field in wanted], 30)
            raise InputError(f"the model takes a table with the columns {names}, which {name} cannot stand for")
        self._found = found.inputs if found else wanted
        places = {field.name: index for index, field in enumerate(self._found)}
        for field in wanted:
            if field.name not in places or self._found[places[field.name]].kind != field.kind:
                raise InputError(f"{name} has no {field.kind} column {field.name!r}")
        self._places, self._starts = [places[field.name] for field in wanted], encoding.starts
        self._is_plain = encoding.is_number.all() and self._places == list(range(width))

    def __call__(self, block: Array) -> Array:
        if self._is_plain and not np.isnan(block).any():
            return block
        out = np.zeros((self._starts[-1], len(block)))
        for index, (field, code) in enumerate(zip(self.encoding.schema.inputs, self.encoding.codes, strict=True)):
            cells, inputs = block[:, self._places[index]], out[self._starts[index] : self._starts[index + 1]]
            missing = np.isnan(cells)
            self.missing[field.name] += int(np.count_nonzero(missing))
            if code.missing:
                inputs[-1] = missing
            if field.kind == "number":
                inputs[0] = np.where(missing, code.fill, cells)
                continue
            found, known = self._found[self._places[index]].categories, len(field.categories)
            for text, place in field.categories.items():
                inputs[place] = cells == found.get(text, np.nan)
            other = ~(missing | inputs[:known].any(axis=0))
            self.unseen[field.name] += int(np.count_nonzero(other))
            if code.rare:
                inputs[known] = other
        return out.T

    def notices(self) -> list[str]:
        kinds = {
            "missing cells, filled in from the training rows": self.missing,
            "unseen or rare categories": self.unseen,
        }
        return [
            f"{kind}: {', '.join(f'{name} {count:,}' for name, count in (+counts).items())}"
            for kind, counts in kinds.items()
            if +counts
        ]


class Encoded:
    """A table's column of raw rows, read as network inputs."""

    def __init__(self, source: Column, encoder: Encoder) -> None:
        self.source, self._encoder = source, encoder
        self.shape, self.dtype = (source.shape[0], encoder.encoding.starts[-1]), np.dtype(np.float64)

    def __str__(self) -> str:
        return str(self.source)

    def __getitem__(self, rows: slice) -> Array:
        first, stop, _ = rows.indices(self.shape[0])
        encoded, step = np.empty((stop - first, self.shape[1])), max(1, PIECE // self.shape[1])
        for start in range(first, stop, step):
            block = self.source[start : min(stop, start + step)]
            encoded[start - first : start - first + step] = self._encoder(block.reshape(len(block), -1))
        return encoded
