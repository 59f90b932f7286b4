"""Inputs that are indices into an embedding: for categories, and for whole numbers that act as codes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnctl.data.tables.schema import Field
from nnctl.ops.arrays import Array

MISSING_KEY, NO_KEY = -(2**62), 2**62  # of a gap, and of a value that is no whole number
FEWEST_ROWS = 2  # that have a value, for it to get an index of its own
NEIGHBOURHOODS = 32  # of equally many rows, whose means are what a number tells as a quantity
PRIOR_ROWS = 4  # by which the mean of a value's other rows is shrunk toward zero
CODE_GAIN = 0.01  # of the squared error


def keys_of(values: Array) -> Array:
    is_whole = (np.abs(values) < 2**53) & (values == np.floor(values))
    return np.where(is_whole, values, np.where(np.isnan(values), MISSING_KEY, NO_KEY)).astype(np.int64)


@dataclass(frozen=True)
class Lookup:
    """A value's index is 1 + its place among the `keys`, or 0 if it is rare or new."""

    field: int  # the place of its column among the inputs
    keys: list[int]  # a code itself, or the number of a category

    @property
    def size(self) -> int:
        return len(self.keys) + 1

    @cached_property
    def _by_key(self) -> tuple[Array, Array]:
        keys = np.array([*self.keys, NO_KEY + 1], np.int64)
        order = np.argsort(keys)
        return keys[order], order + 1

    def indices(self, rows: Array) -> Array:
        keys, (known, indices) = keys_of(rows[:, self.field]), self._by_key
        places = np.searchsorted(known, keys)
        return np.where(known[places] == keys, indices[places], 0)


def indices_of(lookups: Sequence[Lookup], rows: Array) -> Array:
    """(lookups, rows)"""
    return np.array([lookup.indices(rows) for lookup in lookups], np.int64).reshape(len(lookups), len(rows))


def _group_sums(groups: Array, values: Array) -> tuple[Array, Array]:
    """For each row: the sum of its group's values, and the group's size."""
    sums = np.stack([np.bincount(groups, column) for column in values.T], axis=1)
    return sums[groups], np.bincount(groups)[groups, None]


def is_code(values: Array, targets: Array) -> bool:
    """Whether rows with the very same whole number tell more about the target than rows with nearby numbers do."""
    if NO_KEY in (keys := keys_of(values)):
        return False
    _, same, counts = np.unique(keys, return_inverse=True, return_counts=True)
    if len(counts) <= 2:
        return False
    sums, sizes = _group_sums(((np.cumsum(counts) - counts) * NEIGHBOURHOODS // len(keys))[same], targets)
    errors = targets - sums / sizes
    sums, sizes = _group_sums(same, errors)
    from_other_rows = (sums - errors) / (sizes - 1 + PRIOR_ROWS)
    return bool(np.sum((errors - from_other_rows) ** 2) < (1 - CODE_GAIN) * np.sum(errors**2))


def common_keys(blocks: Iterable[Array], fields: Sequence[int]) -> list[list[int]]:
    """Those of each field that enough rows have."""
    parts = [[np.unique(keys_of(rows[:, field]), return_counts=True) for field in fields] for rows in blocks]
    common = []
    for own in zip(*parts, strict=True):
        keys, places = np.unique(np.concatenate([keys for keys, _ in own]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([counts for _, counts in own]))
        common.append(keys[(counts >= FEWEST_ROWS) & (keys != NO_KEY)].tolist())
    return common


def fit_lookups(fields: Sequence[Field], blocks: Iterable[Array], sample: Array, targets: Array) -> list[Lookup]:
    """`blocks` are all training rows. The `sample` of them, with its `targets`, tells which numbers are codes."""
    chosen = [
        number
        for number, field in enumerate(fields)
        if field.kind == "category" or (field.kind == "number" and is_code(sample[:, number], targets))
    ]
    return list(map(Lookup, chosen, common_keys(blocks, chosen))) if chosen else []
