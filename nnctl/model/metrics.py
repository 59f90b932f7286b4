"""Metrics, gathered batch by batch so that each row counts once."""

from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np

from nnctl.core.arrays import Array, even_shares
from nnctl.data.labels import Label
from nnctl.data.preprocessing import Preprocessing
from nnctl.data.scaling import Scaling
from nnctl.data.settings import Task

MOST_CONFUSED_CLASSES = 2000
PIECE = 1 << 15  # values whose float64 copies stay in cache


def metric_names(task: Task, classes: Sequence[Label] | None) -> tuple[str, ...]:
    if task in ("regression", "autoencoder"):
        return "rmse", "mae", "r2"
    return ("accuracy", "f1", "auc") if classes and len(classes) == 2 else ("accuracy", "f1")


class Metrics(Protocol):
    def add(self, predictions: Array, targets: Array, logits: Array | None = None) -> None: ...

    def absorb(self, other: Self) -> None:
        """Take in what another process has gathered."""

    def scores(self) -> dict[str, float | None]:
        """None for a score that these rows leave undefined."""

    def details(self) -> dict[str, Any]: ...


def _ratio(above: Array, below: Array) -> Array:
    return np.asarray(above / np.maximum(below, 1))


def _mean_f1(hits: Array, predicted: Array, actual: Array) -> float:
    """Over the classes that occur or are predicted."""
    return float(_ratio(2 * hits, predicted + actual).sum() / max(1, np.count_nonzero(predicted + actual)))


def _per_class(names: Sequence[Label], hits: Array, predicted: Array, actual: Array) -> dict[str, Any]:
    columns = _ratio(hits, predicted), _ratio(hits, actual), _ratio(2 * hits, predicted + actual), actual
    rows = zip(names, *(column.tolist() for column in columns), strict=True)
    return {str(name): dict(zip(("precision", "recall", "f1", "rows"), row, strict=True)) for name, *row in rows}


def area_under_roc(scores: Array, positive: Array) -> float | None:
    """The chance that a positive row outscores a negative one, with ties counting half."""
    positives, negatives = scores[positive], np.sort(scores[~positive])
    if not (len(positives) and len(negatives)):
        return None
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(beaten.sum() / (2 * len(positives) * len(negatives)))


def class_of(outputs: Array) -> Array:
    """A single output stands for the second of two classes."""
    return np.asarray(outputs[:, 0] > 0.5 if outputs.shape[1] == 1 else outputs.argmax(axis=1))


def reconstruction_errors(outputs: Array, inputs: Array) -> Array:
    """Each row's mean squared error."""
    errors = outputs - inputs
    return np.asarray(np.vecdot(errors, errors) / errors.shape[1])


class Classification:
    def __init__(self, classes: Sequence[Label]) -> None:
        self._classes, self._code = classes, np.min_scalar_type(len(classes))
        self._predicted: list[Array] = []
        self._actual: list[Array] = []
        self._margins: list[Array] = []

    def add(self, predictions: Array, targets: Array, logits: Array | None = None) -> None:
        self._predicted.append(class_of(predictions).astype(self._code))
        self._actual.append(class_of(targets).astype(self._code))
        if len(self._classes) == 2:
            scores = predictions if logits is None else logits
            self._margins.append(scores.astype(np.float64) @ [-1, 1][-scores.shape[1] :])

    def absorb(self, other: Self) -> None:
        self._predicted += other._predicted
        self._actual += other._actual
        self._margins += other._margins

    def _counts(self) -> tuple[Array, Array, Array]:
        predicted, actual, size = (np.concatenate(self._predicted), np.concatenate(self._actual), len(self._classes))
        hits = np.bincount(actual[predicted == actual], minlength=size)
        return hits, np.bincount(predicted, minlength=size), np.bincount(actual, minlength=size)

    def scores(self) -> dict[str, float | None]:
        hits, predicted, actual = self._counts()
        scores: dict[str, float | None] = {
            "accuracy": float(hits.sum() / actual.sum()),
            "f1": _mean_f1(hits, predicted, actual),
        }
        if self._margins:
            scores["auc"] = area_under_roc(np.concatenate(self._margins), np.concatenate(self._actual) == 1)
        return scores

    def details(self) -> dict[str, Any]:
        confusion, size = None, len(self._classes)
        if size <= MOST_CONFUSED_CLASSES:
            cells = np.concatenate(self._actual).astype(int) * size + np.concatenate(self._predicted)
            confusion = np.bincount(cells, minlength=size * size).reshape(size, size).tolist()
        per_class = _per_class(self._classes, *self._counts())
        return {"classes": list(self._classes), "per_class": per_class, "confusion": confusion}


class Multilabel:
    """`accuracy` is the share of rows with every label right."""

    def __init__(self, labels: int) -> None:
        self._counts = np.zeros((3, labels), int)  # hits, predicted, actual
        self._rows = self._exact = 0

    def add(self, predictions: Array, targets: Array, logits: Array | None = None) -> None:
        predicted, actual = predictions > 0.5, targets > 0.5
        self._counts += [marks.sum(axis=0) for marks in (predicted & actual, predicted, actual)]
        self._rows += len(targets)
        self._exact += int((predicted == actual).all(axis=1).sum())

    def absorb(self, other: Self) -> None:
        self._counts += other._counts
        self._rows, self._exact = self._rows + other._rows, self._exact + other._exact

    def scores(self) -> dict[str, float | None]:
        return {"accuracy": self._exact / self._rows, "f1": _mean_f1(*self._counts)}

    def details(self) -> dict[str, Any]:
        hits, predicted, actual = self._counts
        cells = np.array([self._rows - predicted - actual + hits, predicted - hits, actual - hits, hits])
        return {
            "per_class": _per_class(range(len(hits)), *self._counts),
            "confusion": cells.T.reshape(-1, 2, 2).tolist(),
        }


class Regression:
    """In the targets' own units. `r2` pools the outputs: 1 − Σ error² / Σ (target − its column's mean)²."""

    def __init__(self, scaling: Scaling, outputs: int) -> None:
        self._unit = np.resize(1 / np.array(scaling.factor), outputs)
        self._sums = np.zeros((4, outputs))  # of error², |error|, and the targets and their squares
        self._origin: Array | None = None
        self._rows = 0

    def add(self, predictions: Array, targets: Array, logits: Array | None = None) -> None:
        if self._origin is None:
            self._origin = targets[0].astype(np.float64)
        for rows in even_shares(len(targets), 1 + targets.size // PIECE):
            centred = targets[rows].astype(np.float64)
            errors, ones = predictions[rows].astype(np.float64), np.ones(len(centred))
            errors -= centred
            centred -= self._origin
            squares = [np.einsum("ij,ij->j", part, part) for part in (errors, centred)]
            self._sums += [squares[0], ones @ np.abs(errors, out=errors), ones @ centred, squares[1]]
        self._rows += len(targets)

    def absorb(self, other: Self) -> None:
        if self._origin is not None and other._origin is not None:
            shift, (*errors, sums, squares) = other._origin - self._origin, other._sums
            self._sums += [*errors, sums + other._rows * shift, squares + shift * (2 * sums + other._rows * shift)]
            self._rows += other._rows

    def scores(self) -> dict[str, float | None]:
        squared, absolute, mean, mean_square = self._sums / self._rows
        error, variance = np.mean(squared * self._unit**2), np.mean((mean_square - mean**2) * self._unit**2)
        return {
            "rmse": float(np.sqrt(error)),
            "mae": float(np.mean(absolute * self._unit)),
            "r2": float(1 - error / variance) if variance > 0 else None,
        }

    def details(self) -> dict[str, Any]:
        return {}


def new_metrics(preprocessing: Preprocessing) -> Metrics:
    if preprocessing.classes:
        return Classification(preprocessing.classes)
    outputs = int(np.prod(preprocessing.output_shape))
    return Multilabel(outputs) if preprocessing.task == "multilabel" else Regression(preprocessing.targets, outputs)
