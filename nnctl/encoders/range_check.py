"""Counting the rows of an array that lie far outside the range that a model was trained on."""

import math
from dataclasses import dataclass

import numpy as np

from nnctl.data.lazy_arrays import LazyArray, locate
from nnctl.data.outliers import InputRange
from nnctl.data.rows import Rows, ranges
from nnctl.encoders.base import InputEncoder
from nnctl.events import Notice
from nnctl.ops.arrays import Array

MARGIN = 3  # widths of the training range, on either side of it
SHRUNK = 64  # an image is on another scale if its values stay so many times below the brightest in training


@dataclass
class _Finding:
    count: int = 0
    first: str = ""


class RangeCheck:
    """Give `update` each block of inputs, arranged but not scaled, and then ask for the `notices`.

    It finds nothing for a table, or for a model of format 1, neither of which has an `input_range`.
    """

    def __init__(self, encoder: InputEncoder) -> None:
        known = encoder.input_range or InputRange([-math.inf], [math.inf])
        size = encoder.size
        self._low = np.tile(known.low, size // len(known.low))
        self._high = np.tile(known.high, size // len(known.high))
        factors = encoder.scaling.factor
        has_effect = np.tile(factors, size // len(factors)) != 0
        with np.errstate(over="ignore"):
            margin = np.where(has_effect, MARGIN * (self._high - self._low), np.inf)
            self._floor = self._low - margin
            self._ceiling = self._high + margin
        self._has_range = encoder.input_range is not None
        self._takes_pixels = known.is_of_pixels(encoder.shape)
        self._rows = 0
        self._far = _Finding()
        self._shrunk = _Finding()

    def update(self, block: Array, origin: LazyArray, first_row: int, keep: Array | None = None) -> None:
        """`block` holds the rows of `origin` from `first_row` on, of which only those that `keep` marks count."""
        if not (self._has_range and len(block)):
            return
        values = block.reshape(len(block), -1)
        rows = first_row + np.arange(len(block))
        if keep is not None:
            values = values[keep]
            rows = rows[keep]
        self._rows += len(rows)
        if len(rows):
            self._find_far(values, rows, origin)
            if self._takes_pixels and values.dtype.kind == "f":
                self._find_shrunk(values, rows, origin)

    def _find_far(self, values: Array, rows: Array, origin: LazyArray) -> None:
        if float(values.min()) >= self._floor.max() and float(values.max()) <= self._ceiling.min():
            return
        is_far = (values < self._floor) | (values > self._ceiling)
        if not is_far.any():
            return
        self._far.count += int(np.count_nonzero(is_far.any(axis=1)))
        if not self._far.first:
            row, position = np.unravel_index(is_far.argmax(), is_far.shape)
            self._far.first = (
                f"{locate(origin, int(rows[row]))}, holds {float(values[row, position]):g} at position {position}, "
                f"where training had {self._low[position]:g} to {self._high[position]:g}"
            )
            if self._high.max() <= 1 and self._low.min() >= -1 and 100 <= values[row].max() <= 255:
                self._far.first += "; if these are 8-bit images, scale them as the training images were"

    def _find_shrunk(self, values: Array, rows: Array, origin: LazyArray) -> None:
        peaks = np.abs(values).max(axis=1)
        is_shrunk = (peaks > 0) & (peaks <= self._high.max() / SHRUNK)
        self._shrunk.count += int(np.count_nonzero(is_shrunk))
        if is_shrunk.any() and not self._shrunk.first:
            row = int(is_shrunk.argmax())
            self._shrunk.first = (
                f"{locate(origin, int(rows[row]))}, runs from {values[row].min():g} to {values[row].max():g}, "
                f"where training had {self._low.min():g} to {self._high.max():g}; "
                "the model scales its inputs itself, so give it images that were not divided by 255"
            )

    def notices(self) -> list[Notice]:
        findings = {
            "lie far outside the training range": self._far,
            "look scaled already, and fill almost none of the training range": self._shrunk,
        }
        return [
            Notice(f"{finding.count:,} of {self._rows:,} rows {problem}: the first, {finding.first}")
            for problem, finding in findings.items()
            if finding.count
        ]


def range_notices(encoder: InputEncoder, rows: Rows, origin: LazyArray) -> list[Notice]:
    """For a whole split, whose rows are those of `origin`."""
    check = RangeCheck(encoder)
    for span in ranges(rows.x, rows.memory) if encoder.input_range else ():
        keep = None if rows.keep is None else rows.keep[span]
        if keep is None or keep.any():
            check.update(rows.x[span], origin, span.start, keep)
    return check.notices()
