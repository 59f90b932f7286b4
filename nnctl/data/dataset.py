"""A data set: its splits checked, fingerprinted, drawn, kept apart, and held in memory if they fit."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nnctl.data.duplicates import RowCounts, SeenRows, is_among
from nnctl.data.folds import NO_FOLD, draw_folds
from nnctl.data.hashing import RowHashes
from nnctl.data.labels import Label, encode_labels
from nnctl.data.lazy_arrays import SPARSE_MEMORY, LazyArray, is_sparse
from nnctl.data.leakage import Marks, both, separate_shares, separate_sources
from nnctl.data.readers.base import READER_VERSION
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.scanning import Scan
from nnctl.data.settings import HELD_OUT, Data, SplitName
from nnctl.data.splits import draw_shares
from nnctl.data.transforms import TargetTransform
from nnctl.errors import InputError
from nnctl.events import Listener, ignore
from nnctl.ops.arrays import Array
from nnctl.system.ranks import ALONE, World


@dataclass(frozen=True)
class Dataset:
    splits: dict[SplitName, Rows]
    fingerprints: dict[SplitName, str]  # of each split that has rows of its own
    marks: Marks  # of each split, on its own source or else on the training source
    scans: dict[SplitName, Scan]  # of each source, on rank 0 only
    seen: SeenRows = field(default_factory=SeenRows)  # grows with each source run and pretraining stage
    folds: Array | None = None  # of an ensemble, on the training source

    def scan_of(self, split: SplitName) -> Scan:
        return self.scans.get(split) or self.scans["train"]

    def count(self, split: SplitName) -> int:
        return self.scan_of(split).count(self.marks[split])

    def hashes(self, split: SplitName) -> RowHashes:
        return self.scan_of(split).hashes.among(self.marks[split])

    def record_training_rows(self, *, with_targets: bool) -> None:
        self.seen.add(RowCounts.of(self.hashes("train").without_targets()), with_targets=with_targets)

    @cached_property
    def _held_out_inputs(self) -> Array:
        """A held-out source counts whole, whatever its classes. Inputs that training has too are no secret."""
        held_out = [np.empty(0, np.uint64)]
        for name in (name for name in HELD_OUT if name in self.marks):
            if name in self.scans:
                held_out.append(self.scans[name].input_hashes())
            else:
                held_out.append(self.scans["train"].all_hashes.among(self.marks[name]).inputs)
        return np.setdiff1d(np.concatenate(held_out), self.scans["train"].all_hashes.among(self.marks["train"]).inputs)

    def not_held_out(self, other: Scan) -> Array:
        """Marks on the rows of another source that this set does not keep for validation or testing."""
        hashes = other.all_hashes
        keep = np.zeros(other.samples.x.shape[0], bool)
        keep[hashes.rows] = ~is_among(hashes.inputs, self._held_out_inputs)
        return keep


def _memory_for(sources: Iterable[Samples], memory: int) -> int:
    limits = (getattr(samples.x, "most_held", SPARSE_MEMORY) for samples in sources if is_sparse(samples.x))
    return min([memory, *limits])


def _rows(samples: Samples, x: LazyArray, head: TargetTransform, memory: int) -> Rows:
    if samples.y is None:
        return Rows(x, None, samples.keep, memory, samples.weights)
    y = head.encode(samples.y, samples.keep)
    return Rows(x, y[:] if isinstance(x, np.ndarray) else y, samples.keep, memory, samples.weights)


def _labels(samples: Samples, rows: Rows | None, classes: list[Label] | None) -> Array | None:
    """Class indices. A source that is not loaded as `rows` has its labels checked only when it is."""
    if classes is None or samples.y is None:
        return None
    if rows and rows.y is not None:
        return rows.y[:]
    with suppress(InputError):
        return encode_labels(samples.y, classes, np.zeros(samples.y.shape[0], bool))
    return None


def load_rows(samples: Samples, head: TargetTransform, memory: int) -> tuple[Rows, Scan]:
    """All the rows of a source that is no split."""
    memory = _memory_for([samples], memory)
    x = samples.x[:] if samples.nbytes <= memory else samples.x
    rows = _rows(samples, x, head, memory)
    scan = Scan(samples, x, _labels(samples, rows, head.classes), memory, finite=True)
    scan.check_fill_values()
    return rows, scan


def load_dataset(
    by_split: dict[SplitName, Samples],
    data: Data,
    head: TargetTransform,
    memory: int,
    wanted: Collection[SplitName],
    emit: Listener = ignore,
    reader_version: int = READER_VERSION,
    world: World = ALONE,
    members: int = 1,
) -> Dataset:
    """The `wanted` splits that have rows. The others are only scanned. A run of format 1 keeps its splits as drawn.

    An ensemble of several `members` that has no validation rows validates on its training rows, out of fold.
    """
    needed = [name for name in by_split if name in wanted or (name == "train" and set(wanted) - set(by_split))]
    memory = _memory_for(by_split.values(), memory)
    hold = sum(by_split[name].nbytes for name in needed) <= memory
    inputs = {name: each.x[:] if hold and name in needed else each.x for name, each in by_split.items()}
    sources = {name: _rows(by_split[name], inputs[name], head, memory) for name in needed}
    scans: dict[SplitName, Scan] = {}

    def scan_sources() -> dict[SplitName, str]:
        for name, samples in by_split.items():
            labels = _labels(samples, sources.get(name), head.classes)
            scans[name] = Scan(samples, inputs[name], labels, memory, finite=name in needed)
            if reader_version > 1:
                scans[name].check_fill_values()
        return {name: scan.fingerprint for name, scan in scans.items()}

    def mark_splits() -> Marks:
        drawn = draw_shares(by_split["train"], data, head.classes, scans["train"].labels) if "train" in sources else {}
        own: Marks = {name: samples.keep for name, samples in by_split.items()}
        if reader_version == 1:
            return own | drawn
        allowed = separate_sources(scans, emit)
        drawn = separate_shares(scans["train"], drawn, emit, is_random=data.split == "stratified")
        marks = own | drawn
        return {name: both(mark, allowed.get(name if name in own else "train")) for name, mark in marks.items()}

    fingerprints = world.on_rank_zero(scan_sources)
    marks = world.on_rank_zero(mark_splits)
    splits = {
        name: replace(sources.get(name) or sources["train"], keep=marks[name]) for name in wanted if name in marks
    }
    splits = {name: rows for name, rows in splits.items() if rows.count}
    if members == 1 or "train" not in sources:
        return Dataset(splits, fingerprints, marks, scans)

    def fold_rows() -> Array:
        scan = scans["train"]
        return draw_folds(by_split["train"], data, scan.all_hashes.among(marks["train"]), scan.labels, members)

    folds = world.on_rank_zero(fold_rows)
    if "validation" in wanted:
        splits.setdefault("validation", replace(sources["train"], keep=folds != NO_FOLD, folds=folds))
    return Dataset(splits, fingerprints, marks, scans, folds=folds)
