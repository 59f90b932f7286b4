"""Row weights: found among a file's arrays, and checked."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnctl.data.keys import sibling, split_of
from nnctl.data.lazy_arrays import LazyArray, joined, locate
from nnctl.data.readers.base import ArrayFile
from nnctl.data.samples import Samples
from nnctl.errors import InputError


def weighted(samples: Samples, column: LazyArray) -> Samples:
    """Rows of weight 0 are no longer kept, so that no split or fold can consist of them alone."""
    if column.dtype.kind not in "biuf" or math.prod(column.shape[1:]) > 1 or column.shape[:1] != samples.x.shape[:1]:
        raise InputError(f"{column} must hold one number for each of the {samples.x.shape[0]:,} rows to be its weight")
    weights = column[:].ravel().astype(np.float64)
    if samples.keep is not None:
        weights[~samples.keep] = 0
    if (is_wrong := ~np.isfinite(weights) | (weights < 0)).any():
        row = int(is_wrong.argmax())
        found = "missing" if np.isnan(weights[row]) else f"{weights[row]:g}"
        raise InputError(f"the weight in {locate(column, row)} is {found}; give each row a finite weight of 0 or more")
    if not weights.any():
        raise InputError(f"every weight in {column} is 0; give some rows a positive one, or remove data.weight")
    samples = replace(samples, weights=weights)
    return samples if weights.all() else samples.keeping(weights > 0)


def weight_keys(file: ArrayFile, name: str | None) -> set[str]:
    """Of every split. They are no inputs and no targets."""
    if not name:
        return set()
    name = file.aliases.get(name, name).strip("/")
    return {key for key in file.shapes if key == name or key == sibling(name, split_of(key), file.shapes)}


def with_array_weights(samples: Samples, files: Sequence[ArrayFile], name: str | None) -> Samples:
    """Those of the inputs' own split, if the files have any."""
    keys = sorted(weight_keys(files[0], name))
    split = split_of(samples.keys.x)
    own = [key for key in keys if split_of(key) == split]
    if not own and split in ("train", None):
        own = [key for key in keys if split_of(key) in ("train", None)]
    if not own:
        return samples
    if lacking := next((file for file in files if own[0] not in file.shapes), None):
        raise InputError(f"there is no array {own[0]!r} of weights; add it. {lacking.contents()}")
    return weighted(samples, joined([file.column(own[0]) for file in files]))


def unweighted_notice(samples: Samples, name: str) -> str:
    return f"{samples.x} has no weights {name!r}, so its rows count equally"
