"""What data holds: shapes, types, gaps and the balance of classes."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nnctl.data.labels import count_labels
from nnctl.data.readers.base import ArrayFile, ReadOptions, Stored
from nnctl.data.readers.files import Files
from nnctl.data.rows import BLOCK_BYTES, ranges
from nnctl.data.tables.calendar import written_date
from nnctl.data.tables.schema import Field, missing_cells
from nnctl.errors import InputError
from nnctl.events import Notice
from nnctl.ops.arrays import Array

if TYPE_CHECKING:
    from nnctl.data.tables.profile import ColumnProfile

MOST_LISTED = 50  # distinct values


class _Summary:
    """Of each column of (rows, columns) blocks. Values are counted for as long as they are few and whole."""

    def __init__(self, blocks: Iterable[Array], columns: int) -> None:
        self.rows, self.missing = 0, np.zeros(columns, int)
        self.low = np.full(columns, np.nan)
        self.high = np.full(columns, np.nan)
        self.counts = {index: Counter[int]() for index in range(columns)}
        for block in blocks:
            self.rows += len(block)
            self.missing += np.isnan(block).sum(axis=0)
            self.low = np.fmin(self.low, np.fmin.reduce(block))
            self.high = np.fmax(self.high, np.fmax.reduce(block))
            for index in list(self.counts):
                values, times = np.unique(block[~np.isnan(block[:, index]), index], return_counts=True)
                are_few = len(self.counts[index]) + len(values) <= 2 * MOST_LISTED
                if not (are_few and all(map(float.is_integer, values.astype(float)))):
                    del self.counts[index]
                else:
                    self.counts[index].update(dict(zip(map(int, values), times.tolist(), strict=True)))

    def of(self, index: int, field: Field) -> dict[str, Any]:
        written = {category: cell.strip() for cell, category in reversed(field.spellings.items())}
        counts = self.counts.get(index) if field.kind not in ("date", "text") else None
        names = ["false", "true"] if field.kind == "boolean" else [written.get(each, each) for each in field.categories]
        entry: dict[str, Any] = {"name": field.name, "type": field.kind, "missing": int(self.missing[index])}
        if field.kind == "number":
            entry |= {"min": float(self.low[index]), "max": float(self.high[index])}
        elif field.kind == "date" and self.missing[index] < self.rows:
            entry |= {"min": written_date(self.low[index]), "max": written_date(self.high[index])}
        elif field.kind == "text":
            entry["distinct"] = len({cell.strip() for cell in field.cells}.difference(missing_cells(field)))
        else:
            entry["distinct"] = len(names)
        if counts and len(counts) <= MOST_LISTED:
            entry["counts"] = {names[value] if names else str(value): counts[value] for value in sorted(counts)}
        return entry


def _describe_left_out(name: str, column: "ColumnProfile") -> dict[str, Any]:
    if column.numbers and not column.words:
        entry = {"type": "number", "missing": column.rows - column.numbers, "min": column.low, "max": column.high}
    elif column.is_nested:
        entry = {"type": "nested"}
    else:
        entry = {"type": "category", "missing": column.rows - column.sketch.rows, "distinct": column.sketch.distinct}
    return {"name": name, **entry}


def describe_table(files: Files, options: ReadOptions) -> dict[str, Any]:
    from nnctl.data.tables.passes import Passes

    passes = Passes(files, (), (), replace(options, finds_text=True), needs_inputs=False)
    read = passes.run(lambda blocks, schema: _Summary(blocks, len(schema.inputs)))
    schema, profiles = read.schema, passes.profile.columns
    assert read.inputs
    for notice in read.notices:
        options.emit(Notice(notice))
    entries = {field.name: read.inputs.of(index, field) for index, field in enumerate(schema.inputs)}
    entries |= {
        name: _describe_left_out(name, profiles[name]) if name in profiles else {"name": name}
        for name in schema.left_out
    }
    columns = [entries[name] | {"left_out": schema.left_out.get(name)} for name in schema.columns if name in entries]
    return {"rows": read.inputs.rows, "columns": columns}


def _describe_array(column: Stored) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    if column.dtype.kind in "biuf":
        summary = _Summary((column[rows].reshape(-1, 1) for rows in ranges(column, 64 * BLOCK_BYTES)), 1)
        entry = {"missing": int(summary.missing[0]), "min": float(summary.low[0]), "max": float(summary.high[0])}
        if 0 not in summary.counts or (math.prod(column.shape[1:]) > 1 and summary.high[0] != 1):
            return entry
    with suppress(InputError):  # which says that these are no labels
        if len(counts := count_labels(column)) <= MOST_LISTED:
            entry["counts"] = {str(label): counts[label] for label in sorted(counts)}
    return entry


def describe_arrays(files: Sequence[ArrayFile]) -> dict[str, Any]:
    arrays = []
    for file in files:
        for key, shape in file.shapes.items():
            entry = {
                "name": f"{key} in {file.name}" if files[1:] else key,
                "shape": list(shape),
                "type": file.types[key],
            }
            try:
                arrays.append(entry | _describe_array(file.column(key)))
            except InputError as error:
                arrays.append(entry | {"problem": str(error)})
        arrays += [{"name": key, "problem": f"a broken link to {target}"} for key, target in file.broken_links.items()]
    if all("problem" in entry for entry in arrays):
        raise InputError("\n".join(str(entry["problem"]) for entry in arrays) or f"{files[0].name} holds no arrays")
    return {"arrays": arrays}
