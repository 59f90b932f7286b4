"""A table file's rows as blocks of numbers, and whole files as one set."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nnctl.core.arrays import Array
from nnctl.data.columns import Coded, Column, Named, collected
from nnctl.data.keys import Keys
from nnctl.data.readers.base import Reading
from nnctl.data.readers.files import Files
from nnctl.data.readers.records import Cells, TableFile
from nnctl.data.samples import Samples
from nnctl.data.streaming import prefetched
from nnctl.data.tables.cells import as_categories, as_numbers, folded
from nnctl.data.tables.inference import infer_schema, not_a_number, require
from nnctl.data.tables.schema import UNLISTED, Field, Schema
from nnctl.errors import InputError
from nnctl.events import Notice

HELD_BYTES = 1 << 27  # raw rows are read only a few times before they are encoded, so a large table waits on disk
MOST_CATEGORIES = 100_000  # that are told apart in one input column while it is read


def parse(cells: Cells, fields: Sequence[Field], decimal: str | None, *, labels: bool = False) -> Array:
    """(rows, fields) numbers. `labels` keep their spelling, and have no bound on their number."""
    columns = np.empty((len(fields), len(cells.table)))
    for field, column in zip(fields, columns, strict=True):
        if field.kind == "number":
            column[:], odd = as_numbers(cells.table[field.name], decimal)
            if odd.any():
                raise not_a_number(cells, field.name, int(odd.argmax()))
            continue
        texts, indices = as_categories(cells.table[field.name], as_written=labels)
        known = field.categories
        for cell, text in texts.items():
            if text is not None and (labels or len(known) < MOST_CATEGORIES):
                known.setdefault(text, len(known))
                if cell != text and len(field.spellings) < MOST_CATEGORIES:
                    field.spellings[cell] = text
        codes = [np.nan if text is None else known.get(text, UNLISTED) for text in texts.values()]
        column[:] = np.array(codes)[indices]
    return columns.T


def cells_of(
    file: TableFile, schema: Schema, fields: Sequence[Field], as_text: Collection[str] = ()
) -> Iterator[Cells]:
    """The blocks of a file that should have these fields, and the columns `as_text`."""
    if not file.headed:  # columns are then known by their place, with or without the targets
        targets, inputs = {each.name for each in schema.targets}, [each.name for each in schema.inputs]
        orders = schema.columns, [name for name in schema.columns if name not in targets], inputs
        file.rename(next((order for order in orders if len(order) == len(file.names)), file.names))
    require(file, [*(each.name for each in fields if not (file.may_omit and each.may_be_absent)), *as_text])
    numbers = {each.name for each in fields if each.kind == "number"} - set(as_text)
    blocks = file.blocks(list(dict.fromkeys([*(each.name for each in fields), *as_text])), numbers)
    return blocks if file.is_pipe else prefetched(blocks)  # a thread that waits on a pipe could not be stopped


def expected_names(schema: Schema | None, *names: str) -> list[str]:
    return [*names, *(each.name for each in (schema.inputs + schema.targets if schema else ()))]


class _Gathering:
    """Reads files one after another. Inputs are handed on in blocks; targets and groups are small, and kept."""

    def __init__(self, files: Files, x: Sequence[str] | None, y: Sequence[str], reading: Reading) -> None:
        self._files, self._reading = files.tables(expected_names(reading.schema, *(x or ()), *y)), reading
        self._file: TableFile | None = next(self._files)
        self.name = self._file.name + (f" with {len(files.paths) - 1} more" if files.paths[1:] else "")
        if reading.schema:
            self.schema = replace(
                reading.schema, inputs=[replace(each, categories={}, spellings={}) for each in reading.schema.inputs]
            ).copy()
            targets = [replace(old, name=new) for old, new in zip(self.schema.targets, y, strict=False)]
            if y:
                self.schema = replace(self.schema, targets=targets or [Field(name, "category") for name in y])
        else:
            self.schema = infer_schema(self._file, x, y, reading)
        self._targets = self.schema.targets if y else []
        self._groups = [Field(group, "category")] if (group := reading.data.group) else []
        self.parts: dict[Hashable, int] = {}
        self.others: list[Array] = []

    def inputs(self) -> Iterator[Array]:
        fields, groups = self.schema.inputs + self._targets, [each.name for each in self._groups]
        while file := self._file:
            self.parts[file.identity] = 0
            for cells in cells_of(file, self.schema, fields, groups):
                self.parts[file.identity] += len(cells.table)
                self.others.append(parse(cells, self._targets + self._groups, file.decimal, labels=True))
                yield np.ascontiguousarray(parse(cells, self.schema.inputs, file.decimal))
            self._file = next(self._files, None)
        hold_their_names = all({each.name, folded(each.name)} & each.categories.keys() for each in fields)
        if hold_their_names and len(fields) > 1 and not self._reading.schema:
            raise InputError(
                f"{self.name} repeats its header among its rows; remove that line, or list the files apart"
            )
        if not self.others:
            raise InputError(f"{self.name} has no rows")


def _check_spellings(labels: Field, name: str) -> None:
    """Predictions repeat a label as it was written, so it cannot have two spellings."""
    first: dict[str, str] = {}
    for label in labels.categories:
        if (other := first.setdefault(folded(label), label)) != label:
            raise InputError(
                f"column {labels.name!r} of {name} has both {other!r} and {label!r}; write one class one way"
            )


def read_tables(files: Files, x: Sequence[str] | None, y: Sequence[str], reading: Reading) -> Samples:
    """Rows without a target stay, unmarked in `keep`, so that every reading of a file numbers its rows alike."""
    gathering = _Gathering(files, x, y, reading)
    name, schema = gathering.name, gathering.schema
    if not reading.schema:
        for column, reason in schema.left_out.items():
            reading.emit(Notice(f"column {column!r} is left out: {reason}"))
    store = reading.store or partial(collected, memory=min(reading.memory // 2, HELD_BYTES))
    inputs = Named(store(gathering.inputs()), name)
    targets, groups = np.split(np.concatenate(gathering.others), [len(y)], axis=1)
    labelled = ~np.isnan(targets).any(axis=1)
    if not labelled.any():
        raise InputError(f"no row of {name} has a value for {', '.join(y)}")
    if unlabelled := int(np.count_nonzero(~labelled)):
        reading.emit(Notice(f"{name}: left out {unlabelled:,} rows that have no {' or '.join(y)}"))
        targets[~labelled] = targets[labelled.argmax()]
    stored: Column = np.ascontiguousarray(targets)
    if y and schema.targets[0].kind == "category":
        _check_spellings(schema.targets[0], name)
        stored = Coded(targets[:, 0].astype(np.int32), list(schema.targets[0].categories))
    return Samples(
        inputs,
        Named(stored, f"column {', '.join(y)} in {name}") if y else None,
        Keys(name, ", ".join(y) or None),
        gathering.parts,
        labelled if unlabelled else None,
        schema,
        groups[:, 0] if groups.size else None,
    )
