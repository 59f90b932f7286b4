"""A data set: its splits checked, fingerprinted, drawn, and held in memory if they fit."""

import zlib
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from nnctl.core.arrays import Array
from nnctl.data.columns import Column, locate, row_bytes
from nnctl.data.labels import Label, check_numbers, encode_labels
from nnctl.data.rows import Rows, ranges
from nnctl.data.settings import Data, SplitName, Task
from nnctl.data.sources import Table
from nnctl.data.splits import hold_out
from nnctl.errors import InputError


@dataclass(frozen=True)
class Dataset:
    splits: dict[SplitName, Rows]
    fingerprints: dict[SplitName, str]  # of each split that has rows of its own
    held_out: dict[int, Array | None]  # by a stored array's identity: its validation and test rows, or None for all

    def without_held_out(self, table: Table) -> Table:
        """Another table, less any of its rows that this set keeps for validation or testing."""
        masks = [self.held_out.get(identity, np.zeros(rows, bool)) for identity, rows in table.parts.items()]
        free = [
            np.zeros(rows, bool) if mask is None else ~mask
            for mask, rows in zip(masks, table.parts.values(), strict=True)
        ]
        return replace(table, keep=np.concatenate(free) & (True if table.keep is None else table.keep))


def _scan(column: Column, origin: Column, memory: int, *, check: bool) -> int:
    """A checksum of the values; with `check`, NaN and infinity are refused on the way."""
    checksum = zlib.crc32(repr(column.shape).encode())
    for rows in ranges(column, memory):
        block: Array = column[rows]
        if check and block.dtype.kind == "f" and not np.isfinite(block).all():
            values = block.reshape(len(block), -1)
            row, position = np.argwhere(~np.isfinite(values))[0]
            raise InputError(
                f"{locate(origin, rows.start + row)} holds {str(values[row, position]).replace('nan', 'NaN')} "
                f"at position {position}; remove that row or fill in the value"
            )
        checksum = zlib.crc32(b"\0".join([*block.ravel(), b""]) if block.dtype == object else block.data, checksum)
    return checksum


def _fingerprint(table: Table, x: Column, memory: int, *, check: bool) -> str:
    checksums = [_scan(x, table.x, memory, check=check)]
    if table.y is not None:
        checksums.append(_scan(table.y, table.y, memory, check=check))
    if table.keep is not None:
        checksums.append(zlib.crc32(table.keep.data))
    return "".join(f"{checksum:08x}" for checksum in checksums)


def table_bytes(table: Table) -> int:
    return table.x.shape[0] * (row_bytes(table.x) + row_bytes(table.y))


def load_table(table: Table, task: Task, classes: list[Label] | None, memory: int, *, hold: bool) -> tuple[Rows, str]:
    """All of a table's rows, and their fingerprint."""
    x, y = table.x[:] if hold else table.x, table.y
    fingerprint = _fingerprint(table, x, memory, check=True)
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
    hold = sum(table_bytes(tables[name]) for name in needed) <= memory
    splits: dict[SplitName, Rows] = {}
    fingerprints: dict[SplitName, str] = {}
    for name, table in tables.items():
        if name in needed:
            splits[name], fingerprints[name] = load_table(table, task, classes, memory, hold=hold)
        else:
            fingerprints[name] = _fingerprint(table, table.x, memory, check=False)
    held_out: dict[int, Array | None] = {
        identity: None for name, table in tables.items() if name != "train" for identity in table.parts
    }
    if "train" in splits:
        drawn, parts = _draw_shares(splits["train"], data, stratified=classes is not None), tables["train"].parts
        if masks := [rows.keep for name, rows in drawn.items() if name != "train" and rows.keep is not None]:
            held_out |= zip(parts, np.split(np.any(masks, axis=0), np.cumsum(list(parts.values()))), strict=False)
        splits |= drawn
    return Dataset(
        {name: rows for name, rows in splits.items() if name in wanted and rows.count}, fingerprints, held_out
    )


def _draw_shares(rows: Rows, data: Data, *, stratified: bool) -> dict[SplitName, Rows]:
    """The test rows are drawn first, so that no other setting moves them."""
    drawn: dict[SplitName, Rows] = {}
    strata = rows.y[:] if stratified and rows.y is not None else None
    left, left_share = np.ones(rows.count, bool) if rows.keep is None else rows.keep, 1.0
    order: tuple[SplitName, ...] = ("test", "validation")
    for index, name in enumerate(order):
        if isinstance(share := getattr(data, name), float) and share:
            held = hold_out(left, strata, share / left_share, [data.split_seed, index])
            drawn[name], left, left_share = replace(rows, keep=held), left & ~held, left_share - share
    return drawn | {"train": replace(rows, keep=left) if drawn else rows}
