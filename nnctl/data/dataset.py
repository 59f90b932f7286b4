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
from nnctl.data.samples import Samples
from nnctl.data.settings import Data, SplitName, Task
from nnctl.data.splits import draw_shares
from nnctl.errors import InputError
from nnctl.system.ranks import world


@dataclass(frozen=True)
class Dataset:
    splits: dict[SplitName, Rows]
    fingerprints: dict[SplitName, str]  # of each split that has rows of its own
    # By a stored array's identity: its validation and test rows, or None for all.
    held_out: dict[Hashable, Array | None]

    def without_held_out(self, samples: Samples) -> Samples:
        """Other samples, less any rows that this set keeps for validation or testing."""
        masks = [self.held_out.get(identity, np.zeros(rows, bool)) for identity, rows in samples.parts.items()]
        free = [
            np.zeros(rows, bool) if mask is None else ~mask
            for mask, rows in zip(masks, samples.parts.values(), strict=True)
        ]
        return samples.keeping(np.concatenate(free))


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


def _fingerprint(samples: Samples, x: Column, memory: int, *, check: bool) -> str:
    checksums = [_scan(x, samples.x, memory, check=check)]
    if samples.y is not None:
        checksums.append(_scan(samples.y, samples.y, memory, check=check))
    if samples.keep is not None:
        checksums.append(zlib.crc32(samples.keep.data))
    return "".join(f"{checksum:08x}" for checksum in checksums)


def same_inputs(fingerprint: str, other: str) -> bool:
    return fingerprint[:8] == other[:8]


def load_rows(
    samples: Samples, task: Task, classes: list[Label] | None, memory: int, *, hold: bool
) -> tuple[Rows, str]:
    """All of their rows, and their fingerprint."""
    x, y = samples.x[:] if hold else samples.x, samples.y
    fingerprint = world().from_first(partial(_fingerprint, samples, x, memory, check=True))
    if y is not None and classes is not None:
        y = encode_labels(y, classes, samples.keep)
    elif y is not None:
        check_numbers(y, task)
        y = y[:] if hold else y
    return Rows(x, y, samples.keep, memory), fingerprint


def load_dataset(
    by_split: dict[SplitName, Samples],
    data: Data,
    task: Task,
    classes: list[Label] | None,
    memory: int,
    wanted: Collection[SplitName],
) -> Dataset:
    """The `wanted` splits that have rows. The others are only fingerprinted."""
    needed = [name for name in by_split if name in wanted or (name == "train" and set(wanted) - set(by_split))]
    hold = sum(by_split[name].nbytes for name in needed) <= memory
    splits: dict[SplitName, Rows] = {}
    fingerprints: dict[SplitName, str] = {}
    for name, samples in by_split.items():
        if name in needed:
            splits[name], fingerprints[name] = load_rows(samples, task, classes, memory, hold=hold)
        else:
            fingerprints[name] = world().from_first(partial(_fingerprint, samples, samples.x, memory, check=False))
    held_out: dict[Hashable, Array | None] = {
        identity: None for name, samples in by_split.items() if name != "train" for identity in samples.parts
    }
    if "train" in splits:
        marks, parts = draw_shares(by_split["train"], data, classes), by_split["train"].parts
        if held := [mark for name, mark in marks.items() if name != "train" and mark is not None]:
            held_out |= zip(parts, np.split(np.any(held, axis=0), np.cumsum(list(parts.values()))), strict=False)
        splits |= {name: replace(splits["train"], keep=mark) for name, mark in marks.items()}
    return Dataset(
        {name: rows for name, rows in splits.items() if name in wanted and rows.count}, fingerprints, held_out
    )
