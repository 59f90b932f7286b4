"""Telling copied rows from rows that are alike by chance, as they are in a table of few distinct rows."""

import base64
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nnctl.data.hashing import LARGEST_HASH, RowHashes
from nnctl.ops.arrays import Array

STORED_HASHES = 8192  # in a checkpoint
FEWEST_DISTINCT = 20  # rows, below which nothing shows that repeats are copies
SATURATED = 0.8  # where chance alone makes more of the rows match, a match says nothing
DEVIATIONS = 4


def _are_individuals(hashes: RowHashes) -> bool:
    """Whether either half of a row's inputs identifies it. Chance would repeat halves far more often than rows."""
    distinct = np.unique(hashes.labelled, return_index=True)[1]
    even = hashes.even_inputs[distinct]
    odd = hashes.inputs[distinct] - even
    are_many = len(distinct) >= max(FEWEST_DISTINCT, len(hashes.rows) / 5)
    return are_many and all(1 + np.count_nonzero(np.diff(np.sort(half))) > 0.9 * len(half) for half in (even, odd))


def _copies_of_each(counts: Array) -> int:
    """2 or 3 if more rows come just that often than chance allows, and otherwise 1.

    Counts by chance are a mixture of Poisson laws, so if n(k) rows come k times, k!·n(k) is log-convex.
    """
    frequencies = np.bincount(np.minimum(counts, 5), minlength=5)
    least = np.maximum(frequencies - 2 * np.sqrt(frequencies), 0)
    most = frequencies + 2 * np.sqrt(frequencies) + 3
    for times in (3, 2):
        is_spike = times * least[times] ** 2 > (times + 1) * most[times - 1] * most[times + 1]
        if is_spike and frequencies[times] >= FEWEST_DISTINCT:
            return times
    return 1


def _without_copies(hashes: RowHashes, counts: Array) -> Array:
    if counts.max(initial=1) == 1:
        return counts
    if _are_individuals(hashes):
        is_blank = counts > max(10, len(hashes.rows) / 20)  # such as a silent recording
        return np.where(is_blank, counts, 1)
    return -(-counts // _copies_of_each(counts))


@dataclass(frozen=True)
class Overlap:
    checked: int  # rows of one set
    shared: int  # of those, the ones that another set has too
    chance: float  # that an independent row is in the other set
    reference: int  # rows of the other set, from which `chance` is estimated

    @property
    def excess(self) -> float:
        """The share of the rows that are copies, or 0 if chance explains the matches."""
        if self.chance > SATURATED or not self.shared:
            return 0.0
        expected = self.checked * self.chance
        variance = expected * (1 - self.chance) * (1 + self.checked / self.reference)
        is_significant = self.shared > expected + DEVIATIONS * math.sqrt(variance)
        return (self.shared - expected) / (self.checked - expected) if is_significant else 0.0

    def describe(self, rows: int) -> str:
        """Of all the `rows` that those checked are a sample of."""
        if self.checked == rows:
            return f"{self.shared:,} of the {rows:,} rows"
        return f"about {round(rows * self.shared / self.checked):,} of the {rows:,} rows"


@dataclass(frozen=True)
class RowCounts:
    """Distinct hashes in ascending order, and how often each would come if no row had been copied."""

    hashes: Array
    counts: Array
    threshold: int  # of the sample, as in RowHashes

    @classmethod
    def of(cls, hashes: RowHashes) -> Self:
        distinct, counts = np.unique(hashes.labelled, return_counts=True)
        return cls(distinct, _without_copies(hashes, counts), hashes.threshold)

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(0, np.uint64), np.empty(0, np.uint8), LARGEST_HASH)

    @property
    def rare(self) -> Array:
        """The hashes of the rows that a network could only learn by heart."""
        return np.asarray(self.hashes[self.counts <= 2])

    def overlap(self, other: RowHashes) -> Overlap:
        """Other rows match by chance as often as one of these matches the rest (the Good-Turing estimate)."""
        checked = other.up_to(self.threshold).labelled
        rows = int(self.counts.sum())
        chance = (rows - np.count_nonzero(self.counts == 1) + 1) / (rows + 2)
        return Overlap(len(checked), int(np.count_nonzero(is_among(checked, self.hashes))), float(chance), rows)

    def merged(self, other: Self) -> Self:
        """The smallest hashes of both, which are a sample of their union. Neither may include targets."""
        enough = slice(STORED_HASHES + 1)
        hashes, places = np.unique(np.concatenate([self.hashes[enough], other.hashes[enough]]), return_inverse=True)
        counts = np.zeros(len(hashes), np.uint8)
        found = np.concatenate([self.counts[enough], other.counts[enough]])
        np.maximum.at(counts, places, found.clip(max=255).astype(np.uint8))
        threshold = min(self.threshold, other.threshold)
        if len(hashes) > STORED_HASHES:
            threshold = min(threshold, int(hashes[STORED_HASHES - 1]))
        return type(self)(hashes[hashes <= threshold], counts[hashes <= threshold], threshold)

    def to_json(self) -> dict[str, Any]:
        return {
            "hashes": base64.b64encode(self.hashes.astype("<u8").data).decode(),
            "counts": base64.b64encode(self.counts.astype(np.uint8).data).decode(),
            "threshold": f"{self.threshold:x}",
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        hashes = np.frombuffer(base64.b64decode(stored["hashes"]), "<u8")
        counts = np.frombuffer(base64.b64decode(stored["counts"]), np.uint8, len(hashes))
        return cls(hashes, counts, int(stored["threshold"], 16))


def is_among(hashes: Array, ascending: Array) -> Array:
    if not len(ascending):
        return np.zeros(len(hashes), bool)
    return np.asarray(ascending.take(np.searchsorted(ascending, hashes), mode="clip") == hashes)


class SeenRows:
    """A bounded sample of the inputs that a model's weights have learned from, in any run or stage."""

    def __init__(self) -> None:
        self.supervised = RowCounts.empty()
        self.unsupervised = RowCounts.empty()

    def add(self, rows: RowCounts, *, with_targets: bool) -> None:
        if with_targets:
            self.supervised = self.supervised.merged(rows)
        else:
            self.unsupervised = self.unsupervised.merged(rows)

    def update(self, other: Self) -> None:
        self.add(other.supervised, with_targets=True)
        self.add(other.unsupervised, with_targets=False)

    def overlap(self, hashes: RowHashes) -> Overlap:
        overlaps = [sample.overlap(hashes.without_targets()) for sample in (self.supervised, self.unsupervised)]
        return max(overlaps, key=lambda overlap: (overlap.excess, overlap.shared))

    def to_json(self) -> dict[str, Any]:
        return {"supervised": self.supervised.to_json(), "unsupervised": self.unsupervised.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        seen = cls()
        if stored:  # format 1 has none
            seen.supervised = RowCounts.from_json(stored["supervised"])
            seen.unsupervised = RowCounts.from_json(stored["unsupervised"])
        return seen
