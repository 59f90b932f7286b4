"""The scores of a classifier."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from nnctl.data.labels import Label
from nnctl.heads.decisions import DecisionRule, class_of
from nnctl.heads.metrics import ClassCounts, Goals, area_under_roc, average_precision, best_f1_threshold
from nnctl.ops.arrays import Array

MOST_CONFUSED_CLASSES = 2000


class ClassificationMetrics:
    """`f1` is the macro average. A threshold that is still `f1` is chosen on the rows that are scored."""

    goals: ClassVar[Goals] = {"accuracy": "max", "f1": "max", "auc": "max", "brier": "min"}

    def __init__(self, classes: Sequence[Label], rule: DecisionRule | None = None) -> None:
        self._classes = classes
        self._rule = rule or DecisionRule()
        self._index_type = np.min_scalar_type(len(classes))
        self._largest: list[Array] = []
        self._actual: list[Array] = []
        self._weight_parts: list[Array] = []
        # For two classes:
        self._margins: list[Array] = []
        self._outputs: list[Array] = []

    def add(
        self, predictions: Array, targets: Array, logits: Array | None = None, weights: Array | None = None
    ) -> None:
        self._largest.append(class_of(predictions).astype(self._index_type))
        self._actual.append(class_of(targets).astype(self._index_type))
        self._weight_parts += [] if weights is None else [weights]
        if len(self._classes) == 2:
            scores = predictions if logits is None else logits
            self._margins.append(scores.astype(np.float64) @ [-1, 1][-scores.shape[1] :])
            self._outputs.append(predictions.copy())

    def merge(self, other: Self) -> None:
        self._largest += other._largest
        self._actual += other._actual
        self._weight_parts += other._weight_parts
        self._margins += other._margins
        self._outputs += other._outputs

    @property
    def _weights(self) -> Array | None:
        return np.concatenate(self._weight_parts) if self._weight_parts else None

    def _positive(self) -> tuple[Array, Array]:
        """Each row's probability of the positive class, and whether it is of that class."""
        return self._rule.probabilities(np.concatenate(self._outputs))[:, 1], np.concatenate(self._actual) == 1

    def _predicted(self) -> Array:
        if (threshold := self._rule.threshold) is None:
            return np.concatenate(self._largest)
        probabilities, is_positive = self._positive()
        lowest = best_f1_threshold(probabilities, is_positive, self._weights) if threshold == "f1" else threshold
        return (probabilities >= lowest).astype(self._index_type)

    def _counts(self) -> ClassCounts:
        predicted = self._predicted()
        actual = np.concatenate(self._actual)
        weights, size = self._weights, len(self._classes)
        is_hit = predicted == actual
        hits = np.bincount(actual[is_hit], None if weights is None else weights[is_hit], size)
        return ClassCounts(hits, np.bincount(predicted, weights, size), np.bincount(actual, weights, size))

    def scores(self) -> dict[str, float | None]:
        counts = self._counts()
        scores: dict[str, float | None] = {
            "accuracy": float(counts.hits.sum() / counts.actual.sum()),
            "f1": counts.macro_f1,
        }
        if self._margins:
            probabilities, is_positive = self._positive()
            scores["auc"] = area_under_roc(np.concatenate(self._margins), is_positive, self._weights)
            scores["brier"] = float(
                np.average((probabilities.astype(np.float64) - is_positive) ** 2, weights=self._weights)
            )
        return scores

    def further_scores(self) -> dict[str, float | None]:
        if not self._margins:
            return {}
        is_positive = np.concatenate(self._actual) == 1
        return {
            "f1_positive": float(self._counts().f1[1]),
            "average_precision": average_precision(np.concatenate(self._margins), is_positive, self._weights),
        }

    def _confusion(self) -> list[Any] | None:
        if (size := len(self._classes)) > MOST_CONFUSED_CLASSES:
            return None
        cells = np.concatenate(self._actual).astype(int) * size + self._predicted()
        return list(np.bincount(cells, self._weights, size * size).reshape(size, size).tolist())

    def details(self) -> dict[str, Any]:
        details: dict[str, Any] = self.further_scores()
        if self._margins:
            details["positive_class"] = self._classes[1]
        if self._rule.threshold is not None:
            details["threshold"] = self._rule.threshold
        per_class = self._counts().per_class(self._classes)
        return details | {"classes": list(self._classes), "per_class": per_class, "confusion": self._confusion()}
