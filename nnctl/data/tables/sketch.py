"""How many distinct cells a column has, and how common its commonest is, in bounded memory and in any order."""

import numpy as np
import pyarrow as pa

from nnctl.ops.arrays import Array

KEPT_HASHES = 4096  # the count is exact up to this, and then within about 2%
BUCKETS = 256
WORD = 8  # bytes
LONGEST_HASHED = 128  # bytes at the start of a text; its length and its last word count too
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def _mixed(bits: Array) -> Array:
    return np.asarray((bits ^ (bits >> np.uint64(32))) * MULTIPLIER)


def hash_numbers(values: Array) -> Array:
    return _mixed(_mixed((values + 0.0).view(np.uint64)))  # -0 + 0 is 0


def byte_offsets(texts: pa.Array) -> Array:
    """Where each string begins, and then where the last one ends."""
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)


def hash_texts(texts: pa.Array) -> Array:
    """Of strings that are not empty. Arrow has no hash function, and Python's differs from run to run."""
    content = texts.buffers()[2]
    ends = byte_offsets(texts)
    starts, lengths = ends[:-1], np.diff(ends)
    padded = (content.to_pybytes() if content else b"") + bytes(WORD)
    words: Array = np.ndarray(len(padded) - WORD + 1, "<u8", padded, strides=(1,))  # one from each byte on
    excess_bits = (8 * (WORD - lengths.clip(1, WORD))).astype(np.uint64)
    last_starts = starts + (lengths - WORD).clip(0)
    hashes = _mixed(_mixed(words[last_starts] << excess_bits) ^ lengths.astype(np.uint64))
    for offset in range(0, min(lengths.max(initial=0) - WORD, LONGEST_HASHED), WORD):
        word = words[np.minimum(starts + offset, last_starts)]
        hashes = np.where(starts + offset < last_starts, _mixed(hashes ^ word), hashes)
    return hashes


class Sketch:
    """The smallest hashes seen (a k-minimum-values sketch), and the rows that fall into each of a few buckets."""

    def __init__(self) -> None:
        self._smallest = np.empty(0, np.uint64)
        self._buckets = np.zeros(BUCKETS)

    def add(self, hashes: Array, counts: Array | None) -> None:
        """`counts` are the rows of each hash, if there are several."""
        self._buckets += np.bincount((hashes >> np.uint64(56)).astype(np.intp), counts, BUCKETS)
        if len(self._smallest) == KEPT_HASHES:
            hashes = hashes[hashes < self._smallest[-1]]
        merged = np.sort(np.concatenate([self._smallest, hashes]))
        self._smallest = np.delete(merged, np.flatnonzero(merged[1:] == merged[:-1]))[:KEPT_HASHES]

    @property
    def distinct(self) -> int:
        if len(self._smallest) < KEPT_HASHES:
            return len(self._smallest)
        return min(self.rows, round((KEPT_HASHES - 1) * 2.0**64 / float(self._smallest[-1])))

    @property
    def rows(self) -> int:
        return int(self._buckets.sum())

    @property
    def commonest(self) -> int:
        """The rows of the commonest cell, and of the few others in its bucket."""
        return int(self._buckets.max())
