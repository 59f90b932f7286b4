"""Several yes-or-no labels for each row."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from nnctl.data.label_lists import LabelLists
from nnctl.data.labels import holds_text, refuse_rows, target_blocks
from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.preprocessing import Preprocessing
from nnctl.data.samples import Samples
from nnctl.data.settings import Data
from nnctl.heads.base import Columns, Head, OutputGraph
from nnctl.heads.metrics import ClassCounts, Goals, or_ones
from nnctl.nn.activations import Activation
from nnctl.nn.losses import BinaryCrossEntropy, Loss
from nnctl.ops.arrays import Array, Shape, flat_rows

THRESHOLD = 0.5


class MultilabelMetrics:
    """`accuracy` is the share of rows with every label right."""

    goals: ClassVar[Goals] = {"accuracy": "max", "f1": "max"}

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._counts: Array = np.zeros((3, len(labels)), int)  # as in ClassCounts
        self._rows = 0
        self._exact = 0

    def add(
        self, predictions: Array, targets: Array, logits: Array | None = None, weights: Array | None = None
    ) -> None:
        predicted = predictions > THRESHOLD
        actual = targets > THRESHOLD
        weights = or_ones(weights, len(targets))
        self._counts = self._counts + [weights @ marks for marks in (predicted & actual, predicted, actual)]
        self._rows += weights.sum().item()
        self._exact += weights[(predicted == actual).all(axis=1)].sum().item()

    def merge(self, other: Self) -> None:
        self._counts = self._counts + other._counts
        self._rows += other._rows
        self._exact += other._exact

    def scores(self) -> dict[str, float | None]:
        return {"accuracy": self._exact / self._rows, "f1": ClassCounts(*self._counts).macro_f1}

    def further_scores(self) -> dict[str, float | None]:
        return {}

    def details(self) -> dict[str, Any]:
        hits, predicted, actual = self._counts
        cells = np.array([self._rows - predicted - actual + hits, predicted - hits, actual - hits, hits])
        return {
            "per_class": ClassCounts(*self._counts).per_class(self._labels),
            "confusion": cells.T.reshape(-1, 2, 2).tolist(),
        }


@dataclass(frozen=True, kw_only=True)
class Multilabel(Head):
    task = "multilabel"
    lists_labels = True
    target_description = "several yes-or-no labels a row"
    metrics = MultilabelMetrics
    baseline_description = "each label's commoner value"
    answer_prefix = "p_"
    predicts_labels = True

    lists: LabelLists | None = None  # where one column has all of a row's labels

    @property
    def names(self) -> list[str]:
        return self.lists.labels if self.lists else super().names

    @classmethod
    def for_samples(cls, train: Samples, data: Data) -> Self:
        head = super().for_samples(train, data)
        assert train.y is not None
        return replace(head, lists=LabelLists.fit(train.y)) if holds_text(train.y) else head

    def needed_shape(self, target_shape: Shape, loss: Loss) -> Shape:
        return (len(self.names),) if self.lists else target_shape

    def check_targets(self, y: LazyArray) -> None:
        if not (self.lists and holds_text(y)):
            super().check_targets(y)

    def default_loss(self, activation: Activation) -> Loss:
        return BinaryCrossEntropy()

    def encode(self, y: LazyArray, keep: Array | None) -> LazyArray:
        if self.lists and holds_text(y):
            return self.lists.encode(y, keep)
        for start, block in target_blocks(super().encode(y, keep)):
            refuse_rows(y, start, block, ~np.isin(block, (0, 1)), "but multilabel targets are 0 or 1")
        return y

    def new_metrics(self) -> MultilabelMetrics:
        return MultilabelMetrics(self.names)

    def _joined(self, values: Array) -> Array:
        names = self.names
        separator = self.lists.separator if self.lists else ";"
        return np.array([separator.join(np.compress(row, names)) for row in values > THRESHOLD], object)

    def describe_mistake(self, output: Array, target: Array, error: float) -> dict[str, Any]:
        return {"true": self._joined(target).item() or "none", "predicted": self._joined(output).item() or "none"}

    def row_errors(self, outputs: Array, targets: Array) -> Array:
        is_wrong = ((outputs > THRESHOLD) != (targets > THRESHOLD)).any(axis=1)
        return np.asarray(super().row_errors(outputs, targets) * is_wrong)

    def decode(self, values: Array) -> Columns:
        columns = {f"p_{name}": column for name, column in zip(self.names, values.T, strict=True)}
        return {"prediction": self._joined(values)} | columns

    def actual(self, y: Array) -> Columns:
        return {"actual": self._joined(flat_rows(y))}

    def answer(self, columns: list[Array]) -> Array:
        return (np.stack(columns, axis=1) > THRESHOLD).astype(int)

    def export(self, graph: OutputGraph, outputs: str, inputs: str) -> None:
        graph.output("prediction", graph("Greater", outputs, THRESHOLD), bool, [self.size])
        graph.output("probabilities", outputs, np.float32, [self.size])

    @property
    def onnx_metadata(self) -> dict[str, str]:
        return super().onnx_metadata | {"labels": json.dumps(self.names)}

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"label_lists": self.lists}

    @classmethod
    def restore(cls, stored: Preprocessing) -> Self:
        return replace(super().restore(stored), lists=stored.label_lists)
