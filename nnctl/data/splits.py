"""Holding out a share of the rows, with every class in proportion."""

import numpy as np

from nnctl.core.arrays import Array

BLOCK_ROWS = 1 << 20  # bounds the memory of the draw


def hold_out(available: Array, classes: Array | None, share: float, seed: list[int]) -> Array:
    """Mark `share` of the `available` rows. A class of two rows or more ends up on both sides."""
    strata = np.zeros(len(available), np.uint8) if classes is None else classes
    starts = range(0, len(available), BLOCK_ROWS)
    kinds = int(strata.max()) + 1

    def count(start: int) -> Array:
        rows = slice(start, start + BLOCK_ROWS)
        return np.bincount(strata[rows][available[rows]], minlength=kinds)

    sizes = np.sum([count(start) for start in starts], axis=0)
    quotas = _quotas(sizes, share)
    random, held, seen = np.random.default_rng(seed), np.zeros(len(available), bool), np.zeros(kinds, int)
    for start in starts:
        rows = start + random.permutation(np.flatnonzero(available[start : start + BLOCK_ROWS]))
        rows = rows[np.argsort(strata[rows], kind="stable")]
        # Each class's shuffled rows give up as many as keeps its running total in proportion.
        counts = count(start)
        due = (seen + counts) * quotas // np.maximum(sizes, 1) - seen * quotas // np.maximum(sizes, 1)
        rank = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
        held[rows[rank < np.repeat(due, counts)]] = True
        seen += counts
    return held


def _quotas(sizes: Array, share: float) -> Array:
    """Rows to hold out of each class; the rounding is carried along, so that the total is right too."""
    quotas = np.diff(np.floor(np.cumsum(sizes) * share + 0.5).astype(int), prepend=0)
    return np.asarray(np.minimum(np.maximum(quotas, 1), np.maximum(sizes - 1, 0)))
