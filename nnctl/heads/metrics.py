"""Metrics, gathered batch by batch so that each row counts once, or as often as its weight says."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np

from nnctl.data.labels import Label
from nnctl.ops.arrays import Array

Goals = Mapping[str, Literal["min", "max"]]


class Metrics(Protocol):
    goals: ClassVar[Goals]  # every score that it may give

    def add(
        self, predictions: Array, targets: Array, logits: Array | None = None, weights: Array | None = None
    ) -> None: ...

    def merge(self, other: Self) -> None:
        """Take in what another rank has gathered."""

    def scores(self) -> dict[str, float | None]:
        """None for a score that these rows leave undefined."""

    def further_scores(self) -> dict[str, float | None]:
        """Those that `eval` gives but the log does not. `details` has them too."""

    def details(self) -> dict[str, Any]: ...


def _ratio(above: Array, below: Array) -> Array:
    return np.asarray(above / np.where(below > 0, below, 1))


def or_ones(weights: Array | None, rows: int) -> Array:
    """Whole numbers, so that counts of rows without weights stay whole."""
    return np.ones(rows, int) if weights is None else weights


class ClassCounts(NamedTuple):
    """Of rows, for each class."""

    hits: Array
    predicted: Array
    actual: Array

    @property
    def f1(self) -> Array:
        return _ratio(2 * self.hits, self.predicted + self.actual)

    @property
    def macro_f1(self) -> float:
        """Over the classes that occur or are predicted."""
        return float(self.f1.sum() / max(1, np.count_nonzero(self.predicted + self.actual)))

    def per_class(self, classes: Sequence[Label]) -> dict[str, Any]:
        columns = {
            "precision": _ratio(self.hits, self.predicted),
            "recall": _ratio(self.hits, self.actual),
            "f1": self.f1,
            "rows": self.actual,
        }
        return {
            str(label): {name: column[index].item() for name, column in columns.items()}
            for index, label in enumerate(classes)
        }


def area_under_roc(scores: Array, positive: Array, weights: Array | None = None) -> float | None:
    """The chance that a positive row outscores a negative one, with ties counting half."""
    if positive.all() or not positive.any():
        return None
    counts = ThresholdCounts.of(scores, positive, weights)
    return float(np.trapezoid(np.append(0, counts.recall), np.append(0, counts.false_positive_rate)))


class ThresholdCounts(NamedTuple):
    """Of the rows whose score reaches each distinct score, from the highest down."""

    thresholds: Array
    true_positives: Array
    predicted: Array

    @classmethod
    def of(cls, scores: Array, positive: Array, weights: Array | None = None) -> Self:
        order = np.argsort(scores)[::-1]
        descending = scores[order]
        ends = np.flatnonzero(np.append(descending[1:] != descending[:-1], True))
        weights = or_ones(weights, len(scores))[order]
        return cls(descending[ends], np.cumsum(weights * positive[order])[ends], np.cumsum(weights)[ends])

    @property
    def precision(self) -> Array:
        return _ratio(self.true_positives, self.predicted)

    @property
    def recall(self) -> Array:
        return _ratio(self.true_positives, self.true_positives[-1])

    @property
    def false_positive_rate(self) -> Array:
        false_positives = self.predicted - self.true_positives
        return _ratio(false_positives, false_positives[-1])


def average_precision(scores: Array, positive: Array, weights: Array | None = None) -> float | None:
    """Σ of the precision at each threshold times the recall that it gains."""
    counts = ThresholdCounts.of(scores, positive, weights)
    return float(np.diff(counts.recall, prepend=0) @ counts.precision) if positive.any() else None


def best_f1_threshold(probabilities: Array, positive: Array, weights: Array | None = None) -> float:
    """For the positive class's F1. It lies halfway to the next lower row, so that rounding moves none across it."""
    if not positive.any():
        return 0.5
    counts = ThresholdCounts.of(probabilities, positive, weights)
    best = np.argmax(counts.true_positives / (counts.predicted + counts.true_positives[-1]))
    return float(np.append(counts.thresholds, 0)[best : best + 2].mean())
