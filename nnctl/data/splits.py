"""Holding out shares of the rows: with every class in proportion, by whole groups, or from the end."""

from dataclasses import replace

import numpy as np

from nnctl.data.labels import Label, encode_labels
from nnctl.data.samples import Samples
from nnctl.data.settings import Data, SplitName
from nnctl.data.timeline import Timeline, sums_between
from nnctl.ops.arrays import Array

BLOCK_ROWS = 1 << 20  # bounds the memory of the draw


def draw_shares(
    samples: Samples, data: Data, classes: list[Label] | None, strata: Array | None = None
) -> dict[SplitName, Array | None]:
    """Marks on the training samples. The test rows are drawn first, so that no other setting moves them.

    `strata` are the rows' class indices, if they are known already.
    """
    order: tuple[SplitName, ...] = ("test", "validation")
    shares = {name: share for name in order if isinstance(share := getattr(data, name), float) and share}
    if not shares:
        return {"train": samples.keep}
    if samples.steps:
        marks = draw_shares(samples.steps, data, classes)
        return {name: _lying_within(samples, mark) for name, mark in marks.items()}
    if samples.timeline:
        return _shares_of_steps(replace(samples, timeline=None), samples.timeline, data, classes)
    if strata is None and classes and samples.y:
        strata = encode_labels(samples.y, classes, samples.keep)
    left = np.ones(samples.x.shape[0], bool) if samples.keep is None else samples.keep
    left_share = 1.0

    def draw(available: Array, share: float, stream: int) -> Array:
        if samples.groups is not None:
            return _whole_groups(available, samples.groups, share, [data.split_seed, stream])
        if samples.times is not None:
            return _latest(available, samples.times, share)
        if data.split == "tail":
            kept = max(1, round(np.count_nonzero(available) * (1 - share)))
            return np.asarray(available & (np.cumsum(available) > kept))
        return hold_out(available, strata, share, [data.split_seed, stream])

    drawn: dict[SplitName, Array | None] = {}
    for name, share in shares.items():
        if name == "validation" and (fold := data.fold):
            # Each fold is drawn from what the earlier ones left. A series trains only on what came before its fold.
            rest, parts = left, fold.of + (data.split == "tail")
            for index in range(fold.index + 1):
                held = draw(rest, 1 / (parts - index), 1 + index) if index < parts - 1 else rest
                rest = rest & ~held
            left = rest if data.split == "tail" else left
        else:
            held = draw(left, share / left_share, order.index(name))
        drawn[name] = held
        left = left & ~held
        left_share = left_share - share
    return drawn | {"train": left}


def _lying_within(rows: Samples, steps: Array | None) -> Array | None:
    """Marks the windows or series whose targets are all among the marked steps."""
    assert rows.target_steps
    return rows.keep if steps is None else rows.keeping(sums_between(~steps, *rows.target_steps) == 0).keep


def _shares_of_steps(
    steps: Samples, timeline: Timeline, data: Data, classes: list[Label] | None
) -> dict[SplitName, Array | None]:
    """Windows are split by the time or the group of each step, and otherwise whole series stay together."""
    if data.window and data.split != "stratified":
        return draw_shares(replace(steps, keep=None), data, None)
    ends = timeline.labelled_steps(steps.keep)
    series = replace(steps if classes else replace(steps, y=None), x=ends).at(ends)
    marks = draw_shares(series if data.split == "tail" else replace(series, times=None), data, classes)
    return {name: None if mark is None else mark.repeat(timeline.lengths) for name, mark in marks.items()}


def _latest(available: Array, times: Array, share: float) -> Array:
    """Rows of one time stay together, and the earliest is never held out. Rows without a time stay too."""
    moments, sizes = np.unique(times[available & ~np.isnan(times)], return_counts=True)
    if len(moments) < 2:
        return np.zeros_like(available)
    count = 1 + int(np.abs(np.cumsum(sizes[:0:-1]) - share * sizes.sum()).argmin())
    return np.asarray(available & (times >= moments[-count]))


def _whole_groups(available: Array, groups: Array, share: float, seed: list[int]) -> Array:
    """Random groups, as many as come nearest to the share: at least one, but not all."""
    names, sizes = np.unique(np.nan_to_num(groups[available], nan=-1), return_counts=True)
    order = np.random.default_rng(seed).permutation(len(names))
    count = min(len(names) - 1, 1 + int(np.abs(np.cumsum(sizes[order]) - share * sizes.sum()).argmin()))
    return np.asarray(available & np.isin(np.nan_to_num(groups, nan=-1), names[order[:count]]))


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
    random = np.random.default_rng(seed)
    held = np.zeros(len(available), bool)
    seen = np.zeros(kinds, int)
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
