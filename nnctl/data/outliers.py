"""Values that cannot be meant: NaN, fill values, and inputs far outside the training range."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from nnctl.data.lazy_arrays import LazyArray, locate
from nnctl.data.rows import ranges
from nnctl.data.scaling import Statistics
from nnctl.errors import InputError
from nnctl.ops.arrays import Array, Shape

SMALLEST_FILL = 1e9
FILL_GAP = 1e6  # how many times larger than any other value of its column a fill value is
USUAL_FILLS = (9.969e36, 3.403e38, 1.797e308)  # netCDF's, and the largest float32 and float64
MOST_RANGES = 4096  # more columns than this share one range


def check_finite(block: Array, origin: LazyArray, first_row: int) -> None:
    if block.dtype.kind == "f" and not np.isfinite(block).all():
        values = block.reshape(len(block), -1)
        row, position = np.argwhere(~np.isfinite(values))[0]
        raise InputError(
            f"{locate(origin, first_row + row)} holds {str(values[row, position]).replace('nan', 'NaN')} "
            f"at position {position}; remove that row or fill in the value"
        )


def largest_magnitude(block: Array) -> float:
    """NaN if there is one, and 0 for types that are too narrow to hold a fill value."""
    if block.dtype.kind == "f" or (block.dtype.kind in "iu" and block.dtype.itemsize >= 4):
        return float(np.maximum(float(block.max()), -float(block.min())))
    return 0.0


def check_fill_values(column: LazyArray, origin: LazyArray, keep: Array | None, largest: float, memory: int) -> None:
    """Refuses a huge value that stands apart in its column or channel. `largest` is the largest magnitude of all."""
    if largest < SMALLEST_FILL:
        return
    width = column.shape[-1] if column.shape[1:] else 1

    def magnitudes() -> Iterator[tuple[int, Array]]:
        for rows in ranges(column, memory):
            block = np.abs(column[rows], dtype=np.float64).reshape(rows.stop - rows.start, -1, width)
            block[~np.isfinite(block)] = 0
            if keep is not None:
                block[~keep[rows]] = 0
            yield rows.start, block

    first, second = np.zeros((2, width))  # the two largest distinct magnitudes
    for _, block in magnitudes():
        candidates = np.vstack([first, second, block.reshape(-1, width)])
        first = candidates.max(axis=0)
        second = candidates.max(axis=0, where=candidates < first, initial=0)
    stands_apart = (first >= SMALLEST_FILL) & (second > 0) & (second < first / FILL_GAP)
    is_fill = stands_apart | np.isclose(first[:, None], USUAL_FILLS, rtol=1e-3).any(axis=1)
    for start, block in magnitudes() if is_fill.any() else ():
        if len(found := np.argwhere((is_fill & (block == first)).reshape(len(block), -1))):
            row = start + int(found[0, 0])
            position = int(found[0, 1])
            value = column[row : row + 1].ravel()[position]
            at = f" at position {position}" if math.prod(column.shape[1:]) > 1 else ""
            raise InputError(
                f"{locate(origin, row)} holds {value:.3g}{at}, which looks like a fill value that stands for a gap; "
                "remove such rows, or fill in their values"
            )


@dataclass(frozen=True)
class InputRange:
    """Of the training rows as they are stored: for each column, for each channel, or for all."""

    low: list[float]
    high: list[float]

    @classmethod
    def fit(cls, statistics: Statistics) -> Self:
        low, high = statistics.extremes
        # Pixels and the like share a scale, however little of it some of them reach in training.
        share_a_scale = len(low) >= 16 and np.median(high / 2 - low / 2) >= (high.max() / 2 - low.min() / 2) / 2
        if share_a_scale or statistics.dtype.itemsize == 1 or len(low) > MOST_RANGES:
            return cls([float(low.min())], [float(high.max())])
        return cls(low.tolist(), high.tolist())

    def is_of_pixels(self, input_shape: Shape) -> bool:
        """Whether the values are levels of 8 to 16 bits."""
        is_image = len(input_shape) > 2 or (len(self.low) == 1 and math.prod(input_shape) >= 16)
        return is_image and min(self.low) >= 0 and max(self.high).is_integer() and 100 <= max(self.high) < 1 << 16
