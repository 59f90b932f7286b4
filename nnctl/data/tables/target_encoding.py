"""Target encoding: for columns with many values and for their pairs, what the training rows with the same value had.

An embedding must learn that slowly for each value, and overfits on the way. A row's own target must never reach its
inputs. So rows fall into folds by a hash of their indices, and a row gets the statistics of the other folds. New rows
are treated just like training rows, and the network sees the same kind of input for both.
"""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np

from nnctl.ops.arrays import Array

MANY_VALUES = 30
FEWEST_COLUMNS, MOST_COLUMNS = 3, 8  # with many values. With fewer, the rows of a pair would share one fold
FOLDS = 8
HASH_FACTOR, HASH_MODULUS = 48_271, 2**31 - 1
PRIOR_ROWS = 2  # by which a mean is shrunk toward that of all rows
MOST_VALUES = 8_000_000  # in all tables, since a checkpoint stores them


def _folds(indices: Array) -> Array:
    hashes = np.zeros(indices.shape[1], np.int64)
    for own in indices:
        hashes = (hashes + own + 1) * HASH_FACTOR % HASH_MODULUS
    return hashes % FOLDS


def _keys(indices: Array, sizes: Sequence[int], columns: Sequence[int]) -> Array:
    return np.asarray(np.ravel_multi_index(tuple(indices[list(columns)]), [sizes[column] for column in columns]))


def _table(keys: Array, folds: Array, targets: Array, most_keys: int) -> tuple[Array, Array]:
    """The commonest keys, sorted, and (keys, folds, inputs): the other folds' mean targets, and ln(1 + their rows)."""
    known, places, rows = np.unique(keys, return_inverse=True, return_counts=True)
    cells = places * FOLDS + folds
    sums = np.stack([np.bincount(cells, column, len(known) * FOLDS) for column in (*targets.T, None)], axis=1)
    sums = sums.reshape(len(known), FOLDS, -1)
    others = sums.sum(axis=1, keepdims=True) - sums
    counts = others[..., -1:]
    table = np.concatenate([others[..., :-1] / (counts + PRIOR_ROWS), np.log1p(counts)], axis=2)
    kept = np.sort(np.argsort(-rows, kind="stable")[:most_keys])
    return known[kept], table[kept].astype(np.float16)


@dataclass(frozen=True)
class TargetEncoding:
    sizes: list[int]  # of all lookups when it was fitted. An index that is added later counts as unknown
    columns: list[list[int]]  # each a lookup, or a pair of them
    width: int  # inputs in all
    packed: str  # the keys and the table of each, as a compressed NPZ file in base 64

    @classmethod
    def fit(cls, sizes: list[int], indices: Array, targets: Array) -> Self | None:
        """From (lookups, rows) and (rows, targets). None where there are too few columns with many values."""
        largest = np.argsort(np.negative(sizes), kind="stable")[:MOST_COLUMNS].tolist()
        chosen = sorted(column for column in largest if sizes[column] > MANY_VALUES)
        if len(chosen) < FEWEST_COLUMNS:
            return None
        columns = [list(each) for count in (1, 2) for each in combinations(chosen, count)]
        width = len(columns) * (targets.shape[1] + 1)
        folds, centred = _folds(indices), targets - targets.mean(axis=0)
        tables = [
            _table(_keys(indices, sizes, each), folds, centred, MOST_VALUES // (width * FOLDS)) for each in columns
        ]
        np.savez_compressed(content := io.BytesIO(), *(array for table in tables for array in table))
        return cls(sizes, columns, width, base64.b64encode(content.getvalue()).decode())

    @cached_property
    def tables(self) -> list[tuple[Array, Array]]:
        """The keys of each, and (keys · folds, inputs) with a last stretch of zeros for any other key."""
        with np.load(io.BytesIO(base64.b64decode(self.packed))) as file:
            arrays = list(file.values())
        padded = (np.pad(table, ((0, 1), (0, 0), (0, 0))) for table in arrays[1::2])
        return [(keys, table.reshape(-1, table.shape[2])) for keys, table in zip(arrays[::2], padded, strict=True)]

    def inputs(self, indices: Array) -> Array:
        """(rows, width), from (lookups, rows)."""
        indices = np.where(indices < np.array(self.sizes)[:, None], indices, 0)
        folds, parts = _folds(indices), []
        for columns, (known, table) in zip(self.columns, self.tables, strict=True):
            keys = _keys(indices, self.sizes, columns)
            places = np.searchsorted(known, keys)
            places[known.take(places, mode="clip") != keys] = len(known)
            parts.append(table.take(places * FOLDS + folds, axis=0))
        return np.hstack(parts)
