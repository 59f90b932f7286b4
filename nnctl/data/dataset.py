"""A data set: its splits checked, fingerprinted, drawn, and held in memory if they fit."""

import zlib
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nnctl.core.arrays import Array
from nnctl.data.columns import Column, locate
from nnctl.data.labels import Label, check_numbers, encode_labels
from nnctl.data.rows import Rows, ranges
from nnctl.data.settings import Data, SplitName, Task
from nnctl.data.splits import draw_shares
from nnctl.data.table import Table
from nnctl.errors import InputError
from nnctl.ranks import world


@dataclass(frozen=True)
class Dataset:
    splits: dict[SplitName, Rows]
    fingerprints: dict[SplitName, str]  # of each split that has rows of its own
    held_out: dict[
        Hashable, Array | None
    ]  # by a stored array's identity: its validation and test rows, or None for all

    def without_held_out(self, table: Table) -> Table:
        """Another table, less any of its rows that this set keeps for validation or testing."""
        masks = [self.held_out.get(identity, np.zeros(rows, bool)) for identity, rows in table.parts.items()]
        free = [
            np.zeros(rows, bool) if mask is None else ~mask
            for mask, rows in zip(masks, table.parts.values(), strict=True)
        ]
        return table.keeping(np.concatenate(free))


def check_finite(block: Array, origin: Column, first_row: int) -> None:
    if block.dtype.kind == "f" and not np.isfinite(block).all():
        values = block.reshape(len(block), -1)
        row, position = np.argwhere(~np.isfinite(values))[0]
        raise InputError(
            f"{locate(origin, first_row + row)} holds {str(values[row, position]).replace('nan', 'NaN')} "
            f"at position {position}; remove that row or fill in the value"
        )


def _scan(column: Column, origin: Column, memory: int, *, check: bool) -> int:
    """A checksum of the values; with `check`, NaN and infinity are refused on the way."""
    checksum = zlib.crc32(repr(column.shape).encode())
    for rows in ranges(column, memory):
        block: Array = column[rows]
        if check:
            check_finite(block, origin, rows.start)
        checksum = zlib.crc32(b"\0".join([*block.ravel(), b""]) if block.dtype == object else block.data, checksum)
    return checksum


def _fingerprint(table: Table, x: Column, memory: int, *, check: bool) -> str:
    checksums = [_scan(x, table.x, memory, check=check)]
    if table.y is not None:
        checksums.append(_scan(table.y, table.y, memory, check=check))
    if table.keep is not None:
        checksums.append(zlib.crc32(table.keep.data))
    return "".join(f"{checksum:08x}" for checksum in checksums)


def same_inputs(fingerprint: str, other: str) -> bool:
    return fingerprint[:8] == other[:8]


def load_table(table: Table, task: Task, classes: list[Label] | None, memory: int, *, hold: bool) -> tuple[Rows, str]:
    """All of a table's rows, and their fingerprint."""
    x, y = table.x[:] if hold else table.x, table.y
    fingerprint = world().from_first(partial(_fingerprint, table, x, memory, check=True))
    if y is not None and classes is not None:
        y = encode_labels(y, classes, table.keep)
    elif y is not None:
        check_numbers(y, task)
        y = y[:] if hold else y
    return Rows(x, y, table.keep, memory), fingerprint


def load_dataset(
    tables: dict[SplitName, Table],
    data: Data,
    task: Task,
    classes: list[Label] | None,
    memory: int,
    wanted: Collection[SplitName],
) -> Dataset:
    """The `wanted` splits that have rows. The others' tables are only fingerprinted."""
    needed = [name for name in tables if name in wanted or (name == "train" and set(wanted) - set(tables))]
    hold = sum(tables[name].nbytes for name in needed) <= memory
    splits: dict[SplitName, Rows] = {}
    fingerprints: dict[SplitName, str] = {}
    for name, table in tables.items():
        if name in needed:
            splits[name], fingerprints[name] = load_table(table, task, classes, memory, hold=hold)
        else:
            fingerprints[name] = world().from_first(partial(_fingerprint, table, table.x, memory, check=False))
    held_out: dict[Hashable, Array | None] = {
        identity: None for name, table in tables.items() if name != "train" for identity in table.parts
    }
    if "train" in splits:
        marks, parts = draw_shares(tables["train"], data, classes), tables["train"].parts
        if held := [mark for name, mark in marks.items() if name != "train" and mark is not None]:
            held_out |= zip(parts, np.split(np.any(held, axis=0), np.cumsum(list(parts.values()))), strict=False)
        splits |= {name: replace(splits["train"], keep=mark) for name, mark in marks.items()}
    return Dataset(
        {name: rows for name, rows in splits.items() if name in wanted and rows.count}, fingerprints, held_out
    )
