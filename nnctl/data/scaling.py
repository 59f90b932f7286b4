"""Normalisation: statistics of the training rows, and the affine map that they give."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from nnctl.data.rows import spaced
from nnctl.data.settings import Normalize, Scale
from nnctl.nn.activations import UNBOUNDED, Bounds
from nnctl.ops.arrays import Array, Shape, flat_rows

PIECE = 1 << 17  # values whose float64 copy stays in cache
QUARTILE_ROWS, QUARTILE_VALUES = 100_000, 4_000_000
LANES = 1024  # values side by side, from which NumPy reduces over rows at full speed


class Rescaling:
    """(raw − offset) · factor as (rows, values) of `dtype`, for raw rows of the type `source`."""

    def __init__(self, offset: Array, factor: Array, source: np.dtype[Any], dtype: np.dtype[Any]) -> None:
        # Wide types are centred before they are rounded, or a large offset would swallow their detail.
        self._wide = np.result_type(source, dtype, np.float64 if factor.max() > 1e30 else dtype)
        self._dtype = dtype
        self._offset = offset.astype(self._wide) if offset.any() else None
        self._factor = factor.astype(self._wide) if (factor != 1).any() else None

    def __call__(self, raw: Array) -> Array:
        x = flat_rows(raw).astype(self._wide, copy=False)
        if self._offset is not None:
            x = x - self._offset
        if self._factor is not None:
            x = x * self._factor
        return x.astype(self._dtype, copy=False)


@dataclass(frozen=True)
class Scaling:
    """(value − offset) · factor, with one pair for each column, for each channel, or for all."""

    offset: list[float]
    factor: list[float]

    @classmethod
    def by(cls, factor: float) -> Self:
        return cls([0.0], [factor])

    def _per_value(self, numbers: list[float], size: int) -> Array:
        return np.array(numbers[0]) if len(numbers) == 1 else np.tile(numbers, size // len(numbers))

    def rescaling(self, size: int, source: np.dtype[Any], dtype: np.dtype[Any]) -> Rescaling:
        return Rescaling(self._per_value(self.offset, size), self._per_value(self.factor, size), source, dtype)

    def ignoring(self, constant: Array) -> Self:
        """With a factor of 0 for the marked columns or channels, whose weights training can teach nothing."""
        if not constant.any():
            return self
        offset, factor = (np.resize(numbers, len(constant)) for numbers in (self.offset, self.factor))
        return type(self)(offset.tolist(), np.where(constant, 0, factor).tolist())

    def agrees_with(self, other: Self) -> bool:
        """On every input that neither ignores."""
        if len({len(self.offset), len(other.offset)} - {1}) > 1:
            return False
        is_ignored = np.equal(self.factor, 0) | np.equal(other.factor, 0)
        same_offset = np.isclose(self.offset, other.offset, rtol=1e-6, atol=0)
        same_factor = np.isclose(self.factor, other.factor, rtol=1e-6, atol=0)
        return bool((is_ignored | (same_offset & same_factor)).all())

    def undo(self, scaled: Array) -> Array:
        size = scaled.shape[1]
        return np.asarray(scaled / self._per_value(self.factor, size).reshape(-1) + self._per_value(self.offset, size))


IDENTITY = Scaling.by(1.0)


class Statistics:
    """Of each column, or of each channel where rows are images or sequences. Each is computed when first asked for."""

    def __init__(self, blocks: Callable[[], Iterable[Array]], row_shape: Shape, dtype: np.dtype[Any]) -> None:
        self._blocks = blocks
        self._size = math.prod(row_shape)
        self.dtype = dtype
        self.is_image, self._groups = len(row_shape) > 2, row_shape[-1]
        self._extremes: tuple[Array, Array] | None = None

    def _grouped(self, per_column: Array) -> Array:
        return per_column.astype(np.float64).reshape(-1, self._groups)

    def _read(self) -> Iterator[Array]:
        """The blocks. Their extremes are taken on the way, to save a pass."""
        low = np.full(self._size, np.inf)
        high = np.full(self._size, -np.inf)
        for block in self._blocks():
            rows = block.reshape(len(block), -1)
            low = np.minimum(low, over_rows(np.minimum, rows))
            high = np.maximum(high, over_rows(np.maximum, rows))
            yield block
        self._extremes = self._grouped(low).min(axis=0), self._grouped(high).max(axis=0)

    @property
    def extremes(self) -> tuple[Array, Array]:
        for _ in () if self._extremes else self._read():
            pass
        assert self._extremes
        return self._extremes

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """The mean and the standard deviation, from sums about the first row, which keeps them exact."""
        count = 0
        origin = None
        sums = np.zeros(self._size)
        squares = np.zeros(self._size)
        for piece in regrouped(self._read(), max(1, PIECE // self._size)):
            origin = piece[0].copy() if origin is None else origin
            piece -= origin
            count += len(piece)
            sums += np.ones(len(piece)) @ piece
            squares += np.einsum("ij,ij->j", piece, piece)
        assert origin is not None
        means = self._grouped(origin + sums / count)
        variances = self._grouped(np.maximum(squares / count - (sums / count) ** 2, 0))
        return means.mean(axis=0), np.sqrt(variances.mean(axis=0) + means.var(axis=0))

    @cached_property
    def quartiles(self) -> Array:
        """(3, columns or channels), of rows that are evenly spread over all."""
        rows = sum(len(block) for block in self._read())
        sample = spaced(self._blocks(), rows, min(QUARTILE_ROWS, max(100, QUARTILE_VALUES // self._size)))
        return np.quantile(sample.reshape(-1, self._groups).astype(np.float64), [0.25, 0.5, 0.75], axis=0)

    def varies(self, centre: Array, spread: Array) -> Array:
        """False for a column that is constant but for rounding."""
        eps = np.finfo(self.dtype if self.dtype.kind == "f" else np.float64).eps
        return np.asarray(spread > np.abs(centre) * max(float(eps) / 2, 1e-15))

    def is_constant(self, tolerance: float = 0.0) -> Array:
        """Marks the columns or channels that vary only by rounding, or by `tolerance` of their value."""
        low, high = self.extremes
        radius = high / 2 - low / 2
        return np.asarray(~self.varies(low, radius) | (radius <= np.abs(low) * tolerance))

    def range_after(self, scaling: Scaling) -> Bounds:
        size = max(self._groups, len(scaling.offset))
        offset = np.resize(scaling.offset, size)
        factor = np.resize(scaling.factor, size)
        low, high = ((np.resize(extreme, size) - offset) * factor for extreme in self.extremes)
        return float(low.min()), float(high.max())


def over_rows(extreme: np.ufunc, rows: Array) -> Array:
    """`extreme.reduce(rows)`, which by itself is slow for narrow rows."""
    width = rows.shape[1]
    together = LANES // width
    if 1 < together < len(rows):
        whole = len(rows) - len(rows) % together
        folded = extreme.reduce(rows[:whole].reshape(-1, together * width))
        rows = np.concatenate([folded.reshape(-1, width), rows[whole:]])
    return np.asarray(extreme.reduce(rows))


def regrouped(blocks: Iterable[Array], rows: int) -> Iterable[Array]:
    """The same rows as float64, in pieces of a fixed length, so that sums do not depend on how they were read."""
    piece, filled = None, 0
    for block in blocks:
        block = block.reshape(len(block), -1)
        piece = np.empty((rows, block.shape[1])) if piece is None else piece
        while len(block):
            taken = min(len(block), rows - filled)
            piece[filled : filled + taken], block = block[:taken], block[taken:]
            filled = (filled + taken) % rows
            if not filled:
                yield piece
    if piece is not None and filled:
        yield piece[:filled]


def standardise(statistics: Statistics) -> Scaling:
    mean, deviation = statistics.moments
    return Scaling(mean.tolist(), (1 / np.where(statistics.varies(mean, deviation), deviation, 1)).tolist())


def scale_robustly(statistics: Statistics) -> Scaling:
    """By the median and the interquartile range, or by the standard deviation where most values are equal."""
    lower, median, upper = statistics.quartiles
    _, deviation = statistics.moments
    spread = np.where(statistics.varies(median, upper - lower), upper - lower, deviation)
    return Scaling(median.tolist(), (1 / np.where(statistics.varies(median, spread), spread, 1)).tolist())


def fit_between(statistics: Statistics, bounds: Bounds) -> Scaling:
    bottom = bounds[0]
    top = min(bounds[1], bounds[0] + 2 if bounds[0] else 1)
    low, high = statistics.extremes
    varies = statistics.varies(low, high - low)
    factor = (top - bottom) / np.where(varies, high - low, top - bottom)
    return Scaling((low - np.where(varies, bottom / factor, 0)).tolist(), factor.tolist())


def is_within(values: Bounds, bounds: Bounds) -> bool:
    return bounds[0] - 1e-6 <= values[0] and values[1] <= bounds[1] + 1e-6


def fit_scaling(statistics: Statistics, normalize: Normalize, bounds: Bounds = UNBOUNDED) -> Scaling:
    """`bounds` is the range of the output that must reproduce these values, if one must."""
    match normalize:
        case Scale(scale=scale):
            return Scaling.by(scale)
        case "none":
            return IDENTITY
        case "robust":
            return scale_robustly(statistics)
        case "minmax":
            return fit_between(statistics, (0.0, 1.0))
        case "auto" if bounds != UNBOUNDED and is_within(statistics.range_after(IDENTITY), (bounds[0], 1.0)):
            return IDENTITY
        case "auto" if statistics.is_image and statistics.dtype == np.uint8:
            return Scaling.by(1 / 255)
        case "auto" if bounds != UNBOUNDED:
            return fit_between(statistics, bounds)
    return standardise(statistics)
