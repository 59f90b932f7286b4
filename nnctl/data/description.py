"""What data holds: shapes, types, gaps and the balance of classes."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nnctl.core.arrays import Array
from nnctl.data.labels import count_labels
from nnctl.data.readers.base import ArrayFile, Reading, Stored
from nnctl.data.readers.files import Files
from nnctl.data.rows import BLOCK_BYTES, ranges
from nnctl.data.tables.schema import Field
from nnctl.errors import InputError

MOST_LISTED = 50  # distinct values


class _Summary:
    """Of each column of (rows, columns) blocks. Values are counted for as long as they are few and whole."""

    def __init__(self, blocks: Iterable[Array], columns: int) -> None:
        self.rows, self.missing = 0, np.zeros(columns, int)
        self.low, self.high = np.full(columns, np.nan), np.full(columns, np.nan)
        self.counts = {index: Counter[int]() for index in range(columns)}
        for block in blocks:
            self.rows += len(block)
            self.missing += np.isnan(block).sum(axis=0)
            self.low, self.high = np.fmin(self.low, np.fmin.reduce(block)), np.fmax(self.high, np.fmax.reduce(block))
            for index in list(self.counts):
                values, times = np.unique(block[~np.isnan(block[:, index]), index], return_counts=True)
                are_few = len(self.counts[index]) + len(values) <= 2 * MOST_LISTED
                if not (are_few and all(map(float.is_integer, values.astype(float)))):
                    del self.counts[index]
                else:
                    self.counts[index].update(dict(zip(map(int, values), times.tolist(), strict=True)))

    def of(self, index: int, field: Field) -> dict[str, Any]:
        written = {category: cell.strip() for cell, category in reversed(field.spellings.items())}
        counts, names = self.counts.get(index), [written.get(category, category) for category in field.categories]
        entry: dict[str, Any] = {"name": field.name, "type": field.kind, "missing": int(self.missing[index])}
        if field.kind == "number":
            entry |= {"min": float(self.low[index]), "max": float(self.high[index])}
        else:
            entry["distinct"] = len(names)
        if counts and len(counts) <= MOST_LISTED:
            entry["counts"] = {names[value] if names else str(value): counts[value] for value in sorted(counts)}
        return entry


def describe_table(files: Files, reading: Reading) -> dict[str, Any]:
    from nnctl.data.tables.inference import infer_schema
    from nnctl.data.tables.parsing import cells_of, parse

    first = next(tables := files.tables())
    schema, left_out = infer_schema(first, first.names, (), reading), {}
    with suppress(InputError):
        left_out = infer_schema(first, None, (), reading).left_out
    blocks = (
        parse(cells, schema.inputs, file.decimal, labels=False)
        for each in ([first], tables)
        for file in each
        for cells in cells_of(file, schema, schema.inputs)
    )
    summary = _Summary(blocks, len(schema.inputs))
    columns = [summary.of(index, field) for index, field in enumerate(schema.inputs)]
    return {"rows": summary.rows, "columns": [entry | {"left_out": left_out.get(entry["name"])} for entry in columns]}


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
