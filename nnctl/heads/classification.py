"""One class for each row. With two classes, a single output may stand for the second."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from nnctl.data.labels import Label, encode_labels, find_classes
from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.preprocessing import Preprocessing, Threshold
from nnctl.data.readers.given import LabelType, label_type
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.settings import Data
from nnctl.data.transforms import Transform
from nnctl.errors import InputError
from nnctl.heads.base import Columns, Head, OutputGraph, OutputLayerError
from nnctl.heads.class_metrics import ClassificationMetrics
from nnctl.heads.decisions import DecisionRule, class_of
from nnctl.nn.activations import Activation, Sigmoid
from nnctl.nn.losses import BinaryCrossEntropy, CrossEntropy, Loss
from nnctl.ops.arrays import Array, Shape
from nnctl.wording import suggest

STORED_FIELDS = ("boolean_targets", "label_type", "class_weights", "threshold", "f1_threshold")


def _one_hot(labels: Array, classes: int, dtype: np.dtype[Any]) -> Array:
    targets = np.zeros((len(labels), classes), dtype)
    targets[np.arange(len(labels)), labels] = 1
    return targets


@dataclass(frozen=True, kw_only=True)
class Classification(Head):
    task = "classification"
    target_description = "labels"
    metrics = ClassificationMetrics
    baseline_description = "the commonest class"
    predicts_labels = True

    classes: list[Label] = field(default_factory=list)
    boolean_targets: bool = False  # whether the classes 0 and 1 were stored as booleans
    label_type: LabelType | None = None  # of labels that came from Python
    python_labels: list[Any] | None = None  # to predict in place of the classes
    class_weights: list[float] | None = None  # for which the probabilities are corrected
    f1_threshold: float | None = None  # the best on held-out rows

    @classmethod
    def for_samples(cls, train: Samples, data: Data) -> Self:
        assert train.y is not None
        cls._refuse_mixed_targets(train.y)
        is_boolean = train.y.dtype == bool and math.prod(train.y.shape[1:]) == 1
        classes = find_classes(train.y, data.classes)
        return cls(classes=classes, boolean_targets=is_boolean, label_type=label_type(train.keys.y))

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
        labels = rows.y[:] if rows.keep is None else rows.y[:][rows.keep]
        return np.bincount(labels, rows.kept_weights, len(self.classes))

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
            counts = self._class_counts(rows.with_mean_weight_one())
            weights = rows.count / (len(names) * np.where(counts > 0, counts, 1))
            return loss.replace(class_weights=dict(zip(names, weights.tolist(), strict=True)))
        for name in loss.class_weights:
            if name not in names:
                raise InputError(f"there is no class {name!r}; {suggest(name, names)}", (*at, name))
        if not any(loss.class_weights.get(name, 1) for name in names):
            raise InputError("with every weight 0 there is nothing to learn", at)
        return loss.replace(class_weights=dict.fromkeys(names, 1.0) | loss.class_weights)

    def _require_two_classes(self) -> None:
        if not self.is_binary:
            raise InputError(f"a threshold is for two classes, but there are {len(self.classes)}; leave it out")

    def for_training(self, loss: Loss, threshold: Threshold | None) -> Self:
        if threshold is not None:
            self._require_two_classes()
        weights = list(loss.class_weights.values()) if isinstance(loss.class_weights, dict) else None
        return replace(self, class_weights=weights, threshold=threshold, f1_threshold=None)

    @property
    def rule(self) -> DecisionRule:
        is_chosen = self.threshold == "f1" and self.f1_threshold is not None
        return DecisionRule(self.class_weights, self.f1_threshold if is_chosen else self.threshold)

    @property
    def needs_calibration(self) -> bool:
        return self.is_binary

    def calibrated(self, outputs: Array, targets: Array, weights: Array | None) -> Self:
        return replace(self, f1_threshold=self.rule.f1_threshold(outputs, targets, weights))

    def new_metrics(self) -> ClassificationMetrics:
        return ClassificationMetrics(self.classes, self.rule)

    def baseline_metrics(self) -> ClassificationMetrics:
        return ClassificationMetrics(self.classes)

    @property
    def baseline_score(self) -> str:
        """Class weights and thresholds give accuracy away on purpose."""
        return "accuracy" if self.rule == DecisionRule() else "f1"

    @property
    def metric_names(self) -> tuple[str, ...]:
        return tuple(name for name in super().metric_names if self.is_binary or name not in ("auc", "brier"))

    def row_errors(self, outputs: Array, targets: Array) -> Array:
        """The confidence in a wrong class."""
        predicted = self.rule.predicted(outputs).astype(int)
        confidence = self.rule.probabilities(outputs)[np.arange(len(outputs)), predicted]
        return np.where(predicted != class_of(targets), confidence, 0)

    def describe_mistake(self, output: Array, target: Array, error: float) -> dict[str, Any]:
        return {
            "true": self.classes[class_of(target).item()],
            "predicted": self.classes[self.rule.predicted(output).item()],
            "confidence": f"{min(error, 1):.0%}",
        }

    def for_python(self, reader_version: int) -> Self:
        """Labels come back in the type that they were given in. Those of a run of format 1 stay as they were."""
        if self.label_type:
            return replace(self, python_labels=list(map(str if self.label_type == "str" else float, self.classes)))
        words = [str(label).lower() for label in self.classes]
        if self.boolean_targets or (sorted(words) == ["false", "true"] and reader_version > 1):
            return replace(self, python_labels=[word in ("1", "true") for word in words])
        return self

    @property
    def labels(self) -> Sequence[Label]:
        return self.python_labels or self.classes

    def _label_array(self) -> Array:
        return np.array(self.labels, object if isinstance(self.labels[0], str) else None)

    def probabilities_and_outcomes(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """Of two classes, only the positive one's."""
        shown = slice(-1 if self.is_binary else 0, None)
        return self.rule.probabilities(outputs)[:, shown], targets[:, shown] > 0.5

    def with_threshold(self, threshold: Threshold) -> Self:
        self._require_two_classes()
        if threshold != "f1" and (isinstance(threshold, str) or not 0 <= threshold <= 1):
            raise InputError(f"the threshold {threshold!r} is no probability; give a number from 0 to 1, or f1")
        if threshold == "f1" and self.f1_threshold is None:
            raise InputError(
                "`f1` is chosen on validation rows when a checkpoint is written, and this one has no such threshold; "
                "give a number, or train again with data.validation"
            )
        return replace(self, threshold=threshold)

    def decode(self, values: Array) -> Columns:
        probabilities = self.rule.probabilities(values)
        columns = {f"p_{label}": column for label, column in zip(self.classes, probabilities.T, strict=True)}
        return {"prediction": self._label_array()[self.rule.predicted(values).astype(int)]} | columns

    def actual(self, y: Array) -> Columns:
        return {"actual": self._label_array()[y]}

    def export(self, graph: OutputGraph, outputs: str, inputs: str) -> None:
        predicted, probabilities = self.rule.export(graph, outputs, self.size)
        labels = self._label_array()
        graph.output("prediction", graph("Gather", labels, predicted), labels.dtype)
        graph.output("probabilities", probabilities, np.float32, [len(labels)])

    @property
    def onnx_metadata(self) -> dict[str, str]:
        return super().onnx_metadata | {"classes": json.dumps(self.classes)}

    def stored(self) -> dict[str, Any]:
        return super().stored() | {name: getattr(self, name) for name in STORED_FIELDS}

    @classmethod
    def restore(cls, stored: Preprocessing) -> Self:
        return replace(super().restore(stored), **{name: getattr(stored, name) for name in STORED_FIELDS})
