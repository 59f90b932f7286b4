"""The one pass over a source that checks its values, fingerprints it and hashes its rows."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from nnctl.data.hashing import LARGEST_HASH, RowHashes, threshold_for
from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.outliers import check_fill_values, check_finite, largest_magnitude
from nnctl.data.rows import Rows, ranges
from nnctl.data.samples import Samples
from nnctl.data.series.arrays import Windows
from nnctl.ops.arrays import Array

SAMPLED_ROWS = 1 << 19  # whose hashes are kept; those of all rows are computed only where these show copies


def _blocks(array: LazyArray, memory: int) -> Iterator[Array]:
    return (array[rows] for rows in ranges(array, memory))


class _ArrayScan:
    """Blocks of an array, of which a checksum and the largest magnitude are taken on the way."""

    def __init__(self, array: LazyArray, origin: LazyArray, memory: int, *, finite: bool) -> None:
        self.array = array
        self.origin = origin
        self.checksum = zlib.crc32(repr(array.shape).encode())
        self.largest = 0.0
        self.blocks = self._read(memory, finite=finite)

    def _read(self, memory: int, *, finite: bool) -> Iterator[Array]:
        for rows in ranges(self.array, memory):
            block = self.array[rows]
            largest = largest_magnitude(block)
            if finite and not np.isfinite(largest):
                check_finite(block, self.origin, rows.start)
            self.largest = float(np.maximum(self.largest, largest))
            content = b"\0".join([*block.ravel(), b""]) if block.dtype == object else block.data
            self.checksum = zlib.crc32(content, self.checksum)
            yield block

    def finish(self) -> None:
        for _ in self.blocks:
            pass


class Scan:
    """`x` holds the samples' inputs, perhaps in memory, and `labels` their class indices, if they have classes.

    With `finite`, NaN and infinity are refused.
    """

    def __init__(self, samples: Samples, x: LazyArray, labels: Array | None, memory: int, *, finite: bool) -> None:
        if samples.steps and samples.content is not None:  # the steps were checked as they were read
            x = samples.content
            samples = replace(samples, y=None) if isinstance(samples.y, Windows) else samples
        self.samples = samples
        self.labels = labels
        self._memory = memory
        self._content = x if samples.content is None else samples.content
        self._inputs = _ArrayScan(x, samples.x, memory, finite=finite)
        self._targets = None if samples.y is None else _ArrayScan(samples.y, samples.y, memory, finite=finite)
        blocks = self._inputs.blocks if samples.content is None else _blocks(self._content, memory)
        hashes = RowHashes.of(blocks, samples.keep, threshold_for(x.shape[0], SAMPLED_ROWS))
        self._inputs.finish()
        self.hashes = self._with_targets(hashes, self._targets.blocks) if self._targets else hashes
        if self._targets:
            self._targets.finish()

    def _with_targets(self, hashes: RowHashes, blocks: Iterator[Array]) -> RowHashes:
        assert self.samples.y is not None
        if self.labels is not None:
            return hashes.with_targets([self.labels])
        return hashes.with_targets(blocks) if self.samples.y.dtype.kind in "biuf" else hashes

    def count(self, marks: Array | None = None) -> int:
        """Of the marked rows, or else of all that the samples keep."""
        return Rows(self.samples.x, None, self.samples.keep if marks is None else marks, self._memory).count

    @cached_property
    def all_hashes(self) -> RowHashes:
        if self.hashes.threshold == LARGEST_HASH:
            return self.hashes
        hashes = RowHashes.of(_blocks(self._content, self._memory), self.samples.keep, LARGEST_HASH)
        return hashes if self.samples.y is None else self._with_targets(hashes, _blocks(self.samples.y, self._memory))

    def input_hashes(self) -> Array:
        """Of every row, kept or not."""
        return RowHashes.of(_blocks(self._content, self._memory), None, LARGEST_HASH).inputs

    def check_fill_values(self) -> None:
        are_names = self.labels is not None and self._targets and self._targets.array.dtype.kind != "f"
        for scan in filter(None, [self._inputs, None if are_names else self._targets]):
            check_fill_values(scan.array, scan.origin, self.samples.keep, scan.largest, self._memory)

    @property
    def fingerprint(self) -> str:
        """Format 1's checksums, and then a part for each further thing that splits depend on."""
        samples = self.samples
        checksums = [scan.checksum for scan in (self._inputs, self._targets) if scan]
        if samples.keep is not None:
            checksums.append(zlib.crc32(samples.keep.data))
        further = [self.hashes.inputs, samples.groups, samples.times, samples.weights]  # new ones go last
        parts = [f"{0 if each is None else zlib.crc32(np.ascontiguousarray(each).data):08x}" for each in further]
        return "-".join(["".join(f"{checksum:08x}" for checksum in checksums), *parts])


def same_data(fingerprint: str | None, other: str | None) -> bool:
    """As far as both tell: that of an earlier format has fewer parts."""
    if fingerprint is None or other is None:
        return fingerprint == other
    return all(one == another for one, another in zip(fingerprint.split("-"), other.split("-"), strict=False))


def same_inputs(fingerprint: str, other: str) -> bool:
    return fingerprint[:8] == other[:8]
