"""One class for each row. With two classes, a single output may stand for the second."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from nnctl.data.labels import Label, encode_labels, find_classes
from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.preprocessing import Preprocessing
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.settings import Data
from nnctl.data.transforms import Transform
from nnctl.errors import InputError
from nnctl.heads.base import Columns, Head, OutputGraph, OutputLayerError
from nnctl.heads.metrics import ClassCounts, Goals, area_under_roc
from nnctl.nn.activations import Activation, Sigmoid
from nnctl.nn.losses import BinaryCrossEntropy, CrossEntropy, Loss
from nnctl.ops.arrays import Array, Shape
from nnctl.wording import suggest

MOST_CONFUSED_CLASSES = 2000


def _class_of(outputs: Array) -> Array:
    return np.asarray(outputs[:, 0] > 0.5 if outputs.shape[1] == 1 else outputs.argmax(axis=1))


def _one_hot(labels: Array, classes: int, dtype: np.dtype[Any]) -> Array:
    targets = np.zeros((len(labels), classes), dtype)
    targets[np.arange(len(labels)), labels] = 1
    return targets


class ClassificationMetrics:
    goals: ClassVar[Goals] = {"accuracy": "max", "f1": "max", "auc": "max"}

    def __init__(self, classes: Sequence[Label]) -> None:
        self._classes = classes
        self._index_type = np.min_scalar_type(len(classes))
        self._predicted: list[Array] = []
        self._actual: list[Array] = []
        self._margins: list[Array] = []

    def add(self, predictions: Array, targets: Array, logits: Array | None = None) -> None:
        self._predicted.append(_class_of(predictions).astype(self._index_type))
        self._actual.append(_class_of(targets).astype(self._index_type))
        if len(self._classes) == 2:
            scores = predictions if logits is None else logits
            self._margins.append(scores.astype(np.float64) @ [-1, 1][-scores.shape[1] :])

    def merge(self, other: Self) -> None:
        self._predicted += other._predicted
        self._actual += other._actual
        self._margins += other._margins

    def _counts(self) -> ClassCounts:
        predicted = np.concatenate(self._predicted)
        actual = np.concatenate(self._actual)
        hits = actual[predicted == actual]
        return ClassCounts(*(np.bincount(each, minlength=len(self._classes)) for each in (hits, predicted, actual)))

    def scores(self) -> dict[str, float | None]:
        counts = self._counts()
        scores: dict[str, float | None] = {
            "accuracy": float(counts.hits.sum() / counts.actual.sum()),
            "f1": counts.macro_f1,
        }
        if self._margins:
            scores["auc"] = area_under_roc(np.concatenate(self._margins), np.concatenate(self._actual) == 1)
        return scores

    def _confusion(self) -> list[list[int]] | None:
        if (size := len(self._classes)) > MOST_CONFUSED_CLASSES:
            return None
        cells = np.concatenate(self._actual).astype(int) * size + np.concatenate(self._predicted)
        return list(np.bincount(cells, minlength=size * size).reshape(size, size).tolist())

    def details(self) -> dict[str, Any]:
        per_class = self._counts().per_class(self._classes)
        return {"classes": list(self._classes), "per_class": per_class, "confusion": self._confusion()}


@dataclass(frozen=True, kw_only=True)
class Classification(Head):
    task = "classification"
    target_description = "labels"
    metrics = ClassificationMetrics
    predicts_labels = True

    classes: list[Label] = field(default_factory=list)
    boolean_targets: bool = False  # whether the classes 0 and 1 were stored as booleans
    booleans: list[bool] | None = None  # to predict in place of the classes

    @classmethod
    def for_samples(cls, train: Samples, data: Data) -> Self:
        assert train.y is not None
        is_boolean = train.y.dtype == bool and math.prod(train.y.shape[1:]) == 1
        return cls(classes=find_classes(train.y, data.classes), boolean_targets=is_boolean)

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    def default_loss(self, activation: Activation) -> Loss:
        return BinaryCrossEntropy() if isinstance(activation, Sigmoid) else CrossEntropy()

    def check_loss(self, loss: Loss) -> None:
        """Any loss can compare outputs with one-hot targets."""

    def needed_shape(self, target_shape: Shape, loss: Loss) -> Shape:
        return (1 if self.is_binary and loss.link is Sigmoid else len(self.classes),)

    def check_output_shape(self, needed: Shape, loss: Loss) -> None:
        one_will_do = self.is_binary and not isinstance(loss, CrossEntropy)
        if self.size == len(self.classes) or (one_will_do and self.size == 1):
            return
        cure = "`loss: binary_cross_entropy`" if self.is_binary else "`task: regression`"
        need = f"there are {len(self.classes)} classes"
        raise OutputLayerError.wrong_size(self.shape, need, cure if self.shape == (1,) else None)

    def check_targets(self, y: LazyArray) -> None:
        """Labels may be one-hot or not, whatever the outputs; `encode` checks them."""

    def encode(self, y: LazyArray, keep: Array | None) -> LazyArray:
        return encode_labels(y, self.classes, keep)

    def transform(self, source: np.dtype[Any], dtype: np.dtype[Any]) -> Transform:
        return super().transform(source, dtype) if self.size == 1 else partial(_one_hot, classes=self.size, dtype=dtype)

    def _class_counts(self, rows: Rows) -> Array:
        assert rows.y is not None
        return np.bincount(rows.y[:] if rows.keep is None else rows.y[:][rows.keep], minlength=len(self.classes))

    def check_training_rows(self, rows: Rows) -> None:
        if rows.keep is not None and not (counts := self._class_counts(rows)).all():
            absent = self.classes[int(counts.argmin())]
            raise InputError(
                f"this split leaves no training row of the class {absent!r}; draw it another way", ("data", "split")
            )

    def weighted_loss(self, loss: Loss, rows: Rows) -> Loss:
        """With a weight for every class, in class order."""
        if loss.class_weights is None:
            return loss
        names = [str(label) for label in self.classes]
        at = ("loss", "class_weights")
        if loss.class_weights == "balanced":
            weights = rows.count / (len(names) * np.maximum(self._class_counts(rows), 1))
            return loss.replace(class_weights=dict(zip(names, weights.tolist(), strict=True)))
        for name in loss.class_weights:
            if name not in names:
                raise InputError(f"there is no class {name!r}; {suggest(name, names)}", (*at, name))
        if not any(loss.class_weights.get(name, 1) for name in names):
            raise InputError("with every weight 0 there is nothing to learn", at)
        return loss.replace(class_weights=dict.fromkeys(names, 1.0) | loss.class_weights)

    def new_metrics(self) -> ClassificationMetrics:
        return ClassificationMetrics(self.classes)

    @property
    def metric_names(self) -> tuple[str, ...]:
        return tuple(name for name in super().metric_names if self.is_binary or name != "auc")

    def row_errors(self, outputs: Array, targets: Array) -> Array:
        """The confidence in a wrong class."""
        confidence = np.abs(outputs[:, 0] - 0.5) + 0.5 if self.size == 1 else outputs.max(axis=1)
        return np.where(_class_of(outputs) != _class_of(targets), confidence, 0)

    def describe_mistake(self, output: Array, target: Array, error: float) -> dict[str, Any]:
        return {
            "true": self.classes[_class_of(target).item()],
            "predicted": self.classes[_class_of(output).item()],
            "confidence": f"{min(error, 1):.0%}",
        }

    def for_python(self, reader_version: int) -> Self:
        """Two classes that are booleans come back as such. Those of a run of format 1 stay as they were."""
        words = [str(label).lower() for label in self.classes]
        if self.boolean_targets or (sorted(words) == ["false", "true"] and reader_version > 1):
            return replace(self, booleans=[word in ("1", "true") for word in words])
        return self

    @property
    def labels(self) -> Sequence[Label]:
        return self.booleans or self.classes

    def _label_array(self) -> Array:
        return np.array(self.labels, object if isinstance(self.labels[0], str) else None)

    def decode(self, values: Array, threshold: float | None) -> Columns:
        probabilities = (np.hstack([1 - values, values]) if self.size == 1 else values).clip(0, 1)
        columns = {f"p_{label}": column for label, column in zip(self.classes, probabilities.T, strict=True)}
        return {"prediction": self._label_array()[_class_of(values).astype(int)]} | columns

    def export(self, graph: OutputGraph, outputs: str, inputs: str, threshold: float | None) -> None:
        if self.size == 1:
            outputs = graph("Concat", graph("Sub", 1.0, outputs), outputs, axis=1)
        labels = self._label_array()
        graph.output("prediction", graph("Gather", labels, graph("ArgMax", outputs, axis=1, keepdims=0)), labels.dtype)
        graph.output("probabilities", graph("Clip", outputs, 0.0, 1.0), np.float32, [len(labels)])

    @property
    def onnx_metadata(self) -> dict[str, str]:
        return super().onnx_metadata | {"classes": json.dumps(self.classes)}

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"boolean_targets": self.boolean_targets}

    @classmethod
    def restore(cls, stored: Preprocessing) -> Self:
        return replace(super().restore(stored), boolean_targets=stored.boolean_targets)
