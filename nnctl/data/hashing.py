"""Rows known by their content: a 64-bit hash of the values, whatever their type, file or place.

Checkpoints store these hashes, so the function is part of their format.
"""

import hashlib
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.tables.schema import Schema
from nnctl.data.tables.tokens import normalized
from nnctl.ops.arrays import Array

LARGEST_HASH = 2**64 - 1
PIECE = 1 << 16  # values whose float32 copy stays in cache
TEXT_VALUES = 4  # that stand for a text, since one float32 would confuse some of a million


def _mixed(values: Array) -> Array:
    """SplitMix64's finalizer, after which every bit depends on every other."""
    values = (values ^ (values >> 30)) * 0xBF58476D1CE4E5B9
    values = (values ^ (values >> 27)) * 0x94D049BB133111EB
    return np.asarray(values ^ (values >> 31))


@lru_cache(4)
def _multipliers(pairs: int) -> Array:
    """(2, pairs): for the even values, and for the odd ones."""
    multipliers = _mixed(np.arange(1, 2 * pairs + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15) | 1
    return np.ascontiguousarray(multipliers.reshape(pairs, 2).T)


def _hash_halves(block: Array) -> Array:
    """(2, rows): a multilinear hash of each row's even values, and one of its odd values, rounded to float32."""
    values = block.reshape(len(block), -1)
    size = values.shape[1]
    even, odd = _multipliers(-(-size // 2))
    sums = np.empty((2, len(values)), np.uint64)
    step = max(1, PIECE // size)
    rounded = np.zeros((min(step, len(values)), 2 * len(even)), "<f4")
    for start in range(0, len(values), step):
        piece = values[start : start + step]
        with np.errstate(over="ignore", invalid="ignore"):
            np.add(piece, 0, out=rounded[: len(piece), :size], dtype=np.float32)  # -0 + 0 is 0
        pairs = rounded[: len(piece)].view("<u8")
        sums[0, start : start + step] = np.einsum("ij,j->i", pairs & 0xFFFFFFFF, even)
        sums[1, start : start + step] = np.einsum("ij,j->i", pairs >> 32, odd)
    return _mixed(sums + size)


def hash_rows(block: Array) -> Array:
    even, odd = _hash_halves(block)
    return np.asarray(even + odd)


def threshold_for(rows: int, most: int) -> int:
    """The hash up to which about `most` of so many rows lie."""
    return LARGEST_HASH * min(most, rows) // rows


@dataclass(frozen=True)
class RowHashes:
    """Of the rows whose inputs hash to at most `threshold`: a sample that takes all of a row's copies or none."""

    rows: Array  # their indices
    inputs: Array
    even_inputs: Array  # of every other input
    labelled: Array  # of the inputs and the targets together
    threshold: int

    @classmethod
    def of(cls, blocks: Iterable[Array], keep: Array | None, threshold: int) -> Self:
        parts = []
        start = 0
        for block in blocks:
            even, odd = _hash_halves(block)
            inputs = even + odd
            is_taken = inputs <= threshold
            if keep is not None:
                is_taken &= keep[start : start + len(block)]
            parts.append((start + np.flatnonzero(is_taken), inputs[is_taken], even[is_taken]))
            start += len(block)
        rows, inputs, even = map(np.concatenate, zip(*parts, strict=True))
        return cls(rows, inputs, even, inputs, threshold)

    def with_targets(self, blocks: Iterable[Array]) -> Self:
        labelled = self.inputs.copy()
        start = 0
        for block in blocks:
            here = slice(*np.searchsorted(self.rows, [start, start + len(block)]))
            if here.stop > here.start:
                labelled[here] += _mixed(hash_rows(block[self.rows[here] - start]))
            start += len(block)
        return replace(self, labelled=labelled)

    def without_targets(self) -> Self:
        return replace(self, labelled=self.inputs)

    def among(self, keep: Array | None) -> Self:
        """Those of the rows that `keep` marks."""
        return self if keep is None else self._taking(keep[self.rows])

    def unlike(self, other: Self) -> Self:
        """Those whose inputs no row of `other` has."""
        return self._taking(~np.isin(self.inputs, other.inputs))

    def up_to(self, threshold: int) -> Self:
        if threshold >= self.threshold:
            return self
        return replace(self._taking(self.inputs <= threshold), threshold=threshold)

    def _taking(self, marks: Array) -> Self:
        return type(self)(
            self.rows[marks], self.inputs[marks], self.even_inputs[marks], self.labelled[marks], self.threshold
        )


def _text_hashes(cells: list[str]) -> Array:
    """(cells, TEXT_VALUES) of 16 bits each. Case and spacing make no difference, as they make none to a model."""
    texts = (" ".join(normalized(cell).split()).encode() for cell in cells)
    digests = b"".join(hashlib.blake2s(text, digest_size=2 * TEXT_VALUES).digest() for text in texts)
    return np.frombuffer(digests, "<u2").reshape(-1, TEXT_VALUES)


class TableContent:
    """A table's rows in the columns of `wanted`, with categories and texts known by their content rather than an index.

    Encoded rows would not do: they merge rare categories, so that different rows look alike.
    """

    def __init__(self, source: LazyArray, found: Schema, wanted: Schema) -> None:
        places = {field.name: index for index, field in enumerate(found.inputs)}
        self._source = source
        self._places = [places[field.name] for field in wanted.inputs]
        self._categories = [found.inputs[place].categories for place in self._places]
        self._checksums: dict[int, Array] = {}
        fields = [found.inputs[place] for place in self._places]
        self._texts = {index: field for index, field in enumerate(fields) if field.kind == "text"}
        self.shape = (source.shape[0], len(fields) + (TEXT_VALUES - 1) * len(self._texts))
        self.dtype = source.dtype

    def _by_text(self, index: int, codes: Array) -> Array:
        if index not in self._checksums:
            categories = self._categories[index]
            checksums = np.zeros(max(categories.values()) + 2)  # the last stands for those that are not listed
            # float32 holds 24 bits.
            checksums[list(categories.values())] = [zlib.crc32(text.encode()) >> 8 for text in categories]
            self._checksums[index] = checksums
        is_missing = np.isnan(codes)
        return np.where(is_missing, np.nan, self._checksums[index][np.where(is_missing, 0, codes).astype(int)])

    def __getitem__(self, rows: slice) -> Array:
        block = self._source[rows].take(self._places, axis=1)
        for index, categories in enumerate(self._categories):
            if categories:
                block[:, index] = self._by_text(index, block[:, index])
        block[np.isnan(block)] = np.nan  # which has many bit patterns
        if not self._texts:
            return block
        hashes = [_text_hashes(field.cells_at(block[:, index])) for index, field in self._texts.items()]
        return np.hstack([np.delete(block, list(self._texts), axis=1), *hashes])
