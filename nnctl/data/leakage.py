"""Keeping a held-out row out of the other splits, however it got into them."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from nnctl.data.duplicates import RowCounts, is_among
from nnctl.data.hashing import RowHashes
from nnctl.data.scanning import Scan
from nnctl.data.settings import SplitName
from nnctl.errors import InputError
from nnctl.events import Listener, Notice, Status
from nnctl.ops.arrays import Array

PRECEDENCE: tuple[SplitName, ...] = ("train", "validation", "test")  # a row that two of them have stays in the later
ROWS_OF: dict[SplitName, str] = {"train": "training", "validation": "validation", "test": "test"}
ODD_SHARE = 0.02  # of a source's rows, up to which copies are no news and move no held-out row

Marks = dict[SplitName, Array | None]


def _are_the_same(one: RowHashes, other: RowHashes) -> bool:
    return 0 < len(one.rows) == len(other.rows) and np.array_equal(np.sort(one.labelled), np.sort(other.labelled))


def _copied_rows(scans: Mapping[SplitName, Scan], name: SplitName, held_out: SplitName, emit: Listener) -> Array:
    """The indices of the rows of one source that are copies of rows of a held-out one."""
    ours = scans[name]
    theirs = scans[held_out]
    threshold = min(ours.hashes.threshold, theirs.hashes.threshold)
    counts = RowCounts.of(ours.hashes.up_to(threshold))
    overlap = counts.overlap(theirs.hashes)
    if overlap.excess and ours.all_hashes is not ours.hashes:
        counts = RowCounts.of(ours.all_hashes)
    if overlap.excess:
        overlap = counts.overlap(theirs.all_hashes)
    if not overlap.shared:
        return np.empty(0, int)
    finding = (
        f"{overlap.describe(theirs.count())} of the {held_out} source, {theirs.samples.x}, "
        f"are also {ROWS_OF[name]} rows, in {ours.samples.x}"
    )
    refusal = InputError(
        f"{finding}, so its scores would mean nothing; remove them from one of the two, "
        f"or set data.{held_out} to a share such as 0.2, or to 0",
        ("data", held_out),
    )
    if overlap.excess > 0.5 or _are_the_same(ours.hashes, theirs.hashes):
        raise refusal
    if not overlap.excess:
        emit(Status(f"{finding}; so many duplicates can come by chance"))
        return np.empty(0, int)
    shared = np.intersect1d(counts.rare, theirs.all_hashes.labelled)
    copied: Array = ours.all_hashes.rows[is_among(ours.all_hashes.labelled, shared)]
    if len(copied) > 0.9 * ours.count():
        raise refusal
    emit(Notice(f"{finding}; left {len(copied):,} rows out of {name if name != 'train' else 'training'}"))
    return copied


def separate_sources(scans: Mapping[SplitName, Scan], emit: Listener) -> Marks:
    """For each source that has copies of another's held-out rows, marks on the rows that it may keep."""
    allowed: Marks = {}
    for name, held_out in combinations([name for name in PRECEDENCE if name in scans], 2):
        if len(copied := _copied_rows(scans, name, held_out, emit)):
            marks = np.ones(scans[name].samples.x.shape[0], bool)
            marks[copied] = False
            allowed[name] = both(allowed.get(name), marks)
    return allowed


def both(marks: Array | None, others: Array | None) -> Array | None:
    if marks is None or others is None:
        return others if marks is None else marks
    return np.asarray(marks & others)


def separate_shares(scan: Scan, marks: Marks, emit: Listener, *, is_random: bool) -> Marks:
    """Shares of one source with no copy of a row in two of them.

    A held-out row's copies are left out. If that would waste many rows of a random draw, each joins its first copy.
    """
    drawn = {name: mark for name in PRECEDENCE if (mark := marks.get(name)) is not None}
    if len(drawn) < 2 or RowCounts.of(scan.hashes).counts.sum() == len(scan.hashes.rows):
        return marks
    hashes = scan.all_hashes
    is_rare = is_among(hashes.labelled, RowCounts.of(hashes).rare)
    rows = hashes.rows[is_rare]
    _, first, originals = np.unique(hashes.labelled[is_rare], return_index=True, return_inverse=True)
    separated = {name: mark.copy() for name, mark in drawn.items()}
    copies = len(rows) - len(first)
    are_many = copies > ODD_SHARE * len(hashes.rows)
    may_move = is_random and are_many
    is_taken = np.zeros(len(first), bool)
    for name, mark in reversed(drawn.items()):
        if may_move:
            separated[name][rows] = mark[rows[first]][originals]
        else:
            separated[name][rows] &= ~is_taken[originals]
            is_taken[originals[mark[rows]]] = True
    if is_random and scan.labels is not None:
        _keep_every_class(separated, drawn["train"], scan.labels)
    if changed := int(np.count_nonzero(np.any([separated[name] != drawn[name] for name in drawn], axis=0))):
        cure = "joined the split of their first copy" if may_move else "were left out, as duplicates of held-out rows"
        finding = f"{copies:,} rows of {scan.samples.x} are copies of others; {changed:,} {cure}"
        emit(Notice(finding) if are_many else Status(finding))
    return {**separated}


def _keep_every_class(separated: dict[SplitName, Array], train: Array, labels: Array) -> None:
    """A class whose training rows were all copies of held-out ones goes to training whole."""
    is_lost = np.isin(labels, np.setdiff1d(labels[train], labels[separated["train"]]))
    is_lost &= np.any(list(separated.values()), axis=0)
    for name, mark in separated.items():
        mark[is_lost] = name == "train"
