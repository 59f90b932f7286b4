"""The folds of an ensemble: for each training row, the member that holds it out."""

import numpy as np

from nnctl.data.hashing import RowHashes
from nnctl.data.samples import Samples
from nnctl.data.settings import Data
from nnctl.errors import InputError
from nnctl.ops.arrays import Array

FEWEST_FOLDS = 5  # with fewer members, some rows are held out by none
NO_FOLD = 255
FEWEST_ROWS_A_FOLD = 2


def draw_folds(samples: Samples, data: Data, hashes: RowHashes, labels: Array | None, members: int) -> Array:
    """`hashes` are those of the training rows. Copies of a row stay together, and so do groups and equal times."""
    count, rows = max(members, FEWEST_FOLDS), hashes.rows
    random = np.random.default_rng([data.split_seed, 3])
    if data.window and samples.groups is None:
        raise InputError(
            "an ensemble's folds would share the steps of overlapping windows; "
            "remove train.ensemble, or keep series whole with `data.split: {group: COLUMN}`",
            ("train", "ensemble"),
        )
    if samples.groups is not None:
        unit = "groups"
        groups, group_of_row = np.unique(np.nan_to_num(samples.groups[rows], nan=-1), return_inverse=True)
        folds = _stretches(random.permutation(len(groups))[group_of_row], count)
    elif data.split == "tail":
        unit = "times"
        folds = _stretches(rows if samples.times is None else np.nan_to_num(samples.times[rows], nan=-np.inf), count)
    else:
        unit = "different rows"
        shuffled = hashes.inputs * (2 * random.integers(1 << 62, dtype=np.uint64) + np.uint64(1))
        _, first, copy_of = np.unique(shuffled, return_index=True, return_inverse=True)
        by_class = np.arange(len(first)) if labels is None else np.argsort(labels[rows[first]], kind="stable")
        folds = (np.argsort(by_class) % count)[copy_of]
    folds = count - 1 - folds  # the first members hold out the latest rows
    if np.bincount(folds, minlength=count).min() < FEWEST_ROWS_A_FOLD:
        raise InputError(
            f"the training rows have too few {unit} for {count} folds of {FEWEST_ROWS_A_FOLD} rows or more; "
            + ("lower train.ensemble, or remove it" if members > FEWEST_FOLDS else "remove train.ensemble"),
            ("train", "ensemble"),
        )
    result = np.full(samples.x.shape[0], NO_FOLD, np.uint8)
    result[rows] = np.where(folds < members, folds, NO_FOLD)
    return result


def _stretches(keys: Array, count: int) -> Array:
    """Consecutive ranges of the keys, with about as many rows in each, and with a key in each if there are enough."""
    _, key_of_row, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    places = np.arange(len(sizes))
    wanted = ((np.cumsum(sizes) - sizes / 2) * count / len(keys)).astype(int)
    without_gaps = places + np.minimum.accumulate(np.minimum(wanted, places) - places)
    return np.asarray(np.maximum(without_gaps, count - len(sizes) + places).clip(0)[key_of_row])
