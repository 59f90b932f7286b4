"""Split-conformal prediction intervals, with errors measured against their usual size at each predicted value."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from nnctl.errors import InputError
from nnctl.ops.arrays import Array

ROWS_IN_A_BIN = 50  # at least
MOST_BINS = 20
SCALE_QUANTILE = 0.9  # the mean error would give too narrow intervals where errors have heavy tails
MOST_SCORES = 1000
ROUNDING = 1e-9  # keeps 0.9 · 10 from counting as more than 9
RANK_ROUNDING = 1e-3  # keeps a sum of shares from falling short of its rank


def weighted_quantile(values: Array, share: float, weights: Array | None) -> float:
    if weights is None:
        return float(np.quantile(values, share))
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def _part(weights: Array | None, rows: Array | slice) -> Array | None:
    return None if weights is None else weights[rows]


def _error_by_prediction(predictions: Array, errors: Array, weights: Array | None) -> tuple[Array, Array]:
    """The mean prediction and a large error in bins of equally many rows."""
    count = min(max(len(errors) // ROWS_IN_A_BIN, 1), MOST_BINS)
    bins = np.array_split(np.argsort(predictions, kind="stable"), count)
    centres = np.array([predictions[rows].mean() for rows in bins])
    scales = np.array([weighted_quantile(errors[rows], SCALE_QUANTILE, _part(weights, rows)) for rows in bins])
    return centres, np.maximum(scales, errors.mean() / 100 or 1)


def _kept_ranks(rows: int) -> Array:
    kept = min(rows, MOST_SCORES)
    return -(-np.arange(1, kept + 1) * rows // kept)


@dataclass(frozen=True)
class ConformalScores:
    """Of one output, in the network's units. A score is |error| over the scale at the row's prediction."""

    centres: list[float]
    scales: list[float]  # at those predictions, and linear between them
    rows: int  # with weights, as many equal ones as would tell as much
    scores: list[float]  # ascending, at evenly spaced ranks; rounded, to keep the checkpoint small

    @classmethod
    def fit(cls, predictions: Array, targets: Array, weights: Array | None = None) -> Self:
        """From two held-out rows or more."""
        predictions = predictions.astype(np.float64)
        errors = np.abs(targets - predictions)
        scores = np.empty(len(errors))
        halves = slice(0, None, 2), slice(1, None, 2)
        for own, other in (halves, halves[::-1]):  # like a new row, none has a say in its own scale
            scale = np.interp(
                predictions[own], *_error_by_prediction(predictions[other], errors[other], _part(weights, other))
            )
            scores[own] = errors[own] / scale
        centres, scales = _error_by_prediction(predictions, errors, weights)
        weights = np.ones(len(scores)) if weights is None else weights / weights.mean()
        rows = round(float(weights.sum() ** 2 / (weights @ weights)))
        kept = np.quantile(scores, (_kept_ranks(rows) - RANK_ROUNDING) / rows, weights=weights, method="inverted_cdf")
        return cls(centres.tolist(), scales.tolist(), rows, [float(f"{score:.4g}") for score in kept])

    def quantile(self, coverage: float) -> float:
        rank = max(1, math.ceil((self.rows + 1) * coverage - ROUNDING))
        if rank > self.rows:
            needed = math.ceil(coverage / (1 - coverage) - ROUNDING)
            raise InputError(
                f"an interval of {coverage} needs at least {needed:,} held-out rows, and this run had {self.rows:,}; "
                f"ask for {math.floor(1000 * self.rows / (self.rows + 1)) / 1000} or less, "
                "or train again with a larger data.validation"
            )
        return self.scores[int(np.searchsorted(_kept_ranks(self.rows), rank))]

    def half_widths(self, predictions: Array, coverage: float) -> Array:
        return np.asarray(self.quantile(coverage) * np.interp(predictions, self.centres, self.scales))
