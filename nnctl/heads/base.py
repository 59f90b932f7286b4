"""What every head does, in the order of a model's life: set up, fit, score, predict, export and store."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from nnctl.data.labels import Label, holds_text
from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.preprocessing import Preprocessing, Threshold
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.scaling import IDENTITY, Scaling, Statistics
from nnctl.data.settings import Data, Normalize
from nnctl.data.target_columns import TargetColumns
from nnctl.data.transforms import Transform
from nnctl.errors import InputError
from nnctl.heads.metrics import Metrics
from nnctl.nn.activations import Activation, Bounds, Linear
from nnctl.nn.losses import CrossEntropy, Loss, PerTarget
from nnctl.nn.onnx_graph import Graph
from nnctl.ops.arrays import Array, Shape, describe_shape, same_values

Columns = dict[str, Any]  # NumPy or Arrow arrays of one length; a matrix stands for its numbered columns


class OutputLayerError(InputError):
    """The network's output cannot do what the head needs. The caller adds the layer's place."""

    @classmethod
    def wrong_size(cls, found: Shape, need: str, other_cure: str | None = None) -> Self:
        cure = "leave `units` out of a last dense layer" + (f", or set {other_cure}" if other_cure else "")
        return cls(f"it has {describe_shape(found)} outputs, but {need}; {cure}")


class BaselineScore(NamedTuple):
    """One by which a model should beat the baseline."""

    name: str
    goal: Literal["min", "max"]
    baseline: str  # completes "always predicting"
    key: str = "baseline"  # of that baseline's scores in a result


class OutputGraph(Graph, Protocol):
    def cast(self, value: str, dtype: DTypeLike) -> str: ...

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Sequence[int] = ()) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Head(ABC):
    """The defaults suit targets that are numbers, one for each output. Outputs and targets are (rows, values)."""

    task: ClassVar[str]
    target_description: ClassVar[str]  # completes "The targets look like"
    metrics: ClassVar[type[Metrics]]
    baseline_description: ClassVar[str] = "the mean"  # completes "always predicting"
    answer_prefix: ClassVar[str] = "prediction"  # of the columns from which `answer` is made
    predicts_labels: ClassVar[bool] = False
    predicts_quantities: ClassVar[bool] = False
    lists_labels: ClassVar[bool] = False  # whether a row has any number of them
    reconstructs: ClassVar[bool] = False  # whether the inputs are the targets
    forecasts: ClassVar[bool] = False  # whether the steps after the inputs are

    shape: Shape = ()  # of the network's output
    scaling: Scaling = IDENTITY  # from the targets' units to the outputs'
    classes: list[Label] | None = None
    table_targets: list[str] | None = None  # the target columns, if the data is a table
    baseline: list[float] | None = None  # the training rows' mean of each output's target; format 1 has none
    threshold: Threshold | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def names(self) -> list[str]:
        return self.table_targets or [str(index) for index in range(self.size)]

    @classmethod
    def for_samples(cls, train: Samples, data: Data) -> Self:
        """Not yet sized or fitted."""
        cls._refuse_mixed_targets(train.y)
        return cls(table_targets=[field.name for field in train.schema.targets] if train.schema else None)

    @classmethod
    def _refuse_mixed_targets(cls, y: LazyArray | None) -> None:
        if isinstance(y, TargetColumns):
            text = next(name for name, column in y.columns.items() if holds_text(column))
            raise InputError(
                f"several targets must all be numbers for {cls.task}, but column {text!r} holds categories; "
                "set `task: multitarget`, which gives each a head of its own",
                ("task",),
            )

    @abstractmethod
    def default_loss(self, activation: Activation) -> Loss:
        """`activation` is the network's last."""

    def completed_loss(self, loss: Loss, activation: Activation) -> Loss:
        """With what it leaves to the targets filled in."""
        if isinstance(loss, PerTarget):
            cure = self.default_loss(activation).type
            raise InputError(f"per_target is for `task: multitarget`, but this is {self.task}; use {cure}", ("loss",))
        return loss

    def check_loss(self, loss: Loss) -> None:
        mismatch = f"but the task is {self.task}"
        if isinstance(loss, CrossEntropy):
            cure = self.default_loss(Linear()).type
            raise InputError(f"cross_entropy picks one class a row, {mismatch}; use {cure}", ("loss",))
        if loss.class_weights:
            raise InputError(f"class weights need classes, {mismatch}", ("loss", "class_weights"))
        if loss.label_smoothing and not self.predicts_labels:
            raise InputError(f"label smoothing needs labels, {mismatch}", ("loss", "label_smoothing"))

    def applied_loss(self, loss: Loss) -> Loss:
        """The config's, as training and scoring compute it."""
        return loss

    def needed_shape(self, target_shape: Shape, loss: Loss) -> Shape:
        """For a last layer that leaves its size open."""
        return target_shape

    def sized(self, shape: Shape, loss: Loss) -> Self:
        return replace(self, shape=shape)

    def check_output_shape(self, needed: Shape, loss: Loss) -> None:
        if not same_values(self.shape, needed):
            raise OutputLayerError.wrong_size(self.shape, f"each row has {describe_shape(needed)} values to predict")

    @property
    def has_spatial_targets(self) -> bool:
        """Whether targets that are given with the data would have to move with a flipped or shifted input."""
        return len(self.shape) > 1 and not (self.classes or self.reconstructs)

    def check_targets(self, y: LazyArray) -> None:
        if (targets := math.prod(y.shape[1:])) != self.size:
            raise InputError(f"{y} has {targets} targets a row, but the model has {self.size} outputs")

    def encode(self, y: LazyArray, keep: Array | None) -> LazyArray:
        """A source's targets as `Rows` hold them. Only the rows that `keep` marks will be used."""
        self._refuse_mixed_targets(y)
        if holds_text(y):
            raise InputError(f"{y} holds text, but {self.task} needs numbers; for classes, set `task: classification`")
        return y

    def transform(self, source: np.dtype[Any], dtype: np.dtype[Any]) -> Transform:
        """From a batch of encoded targets to what the loss takes."""
        return self.scaling.rescaling(self.size, source, dtype)

    def check_training_rows(self, rows: Rows) -> None:
        """Refuse a split from which this head cannot learn."""
        return

    def weighted_loss(self, loss: Loss, rows: Rows) -> Loss:
        return loss

    def fit(self, rows: Rows, normalize: Normalize, bounds: Bounds, inputs: Statistics, input_scaling: Scaling) -> Self:
        """`bounds` is the range that the network's output can reach."""
        return self

    def for_training(self, loss: Loss, threshold: Threshold | None) -> Self:
        """With the config's way to decide, and without what was calibrated for earlier weights."""
        if threshold is not None:
            raise InputError(f"a decision threshold needs two classes, but the task is {self.task}")
        return self

    @property
    def needs_calibration(self) -> bool:
        return False

    def calibrated(self, outputs: Array, targets: Array, weights: Array | None) -> Self:
        """With what it fits on held-out rows, once for each checkpoint."""
        return self

    @abstractmethod
    def new_metrics(self) -> Metrics: ...

    def baseline_metrics(self) -> Metrics:
        return self.new_metrics()

    @property
    def naive_forecasts(self) -> dict[str, Callable[[Array], Array]]:
        """Baselines that follow from the inputs, in place of the mean: from (rows, steps, channels) to outputs."""
        return {}

    @property
    def baseline_score(self) -> str:
        return self.metric_names[0]

    @property
    def baseline_scores(self) -> list[BaselineScore]:
        return [BaselineScore(self.baseline_score, self.metrics.goals[self.baseline_score], self.baseline_description)]

    @property
    def metric_names(self) -> tuple[str, ...]:
        """The first is the headline score."""
        return tuple(self.metrics.goals)

    @property
    def validation_scores(self) -> list[str]:
        """As the log names them. A sweep ranks its trials by the first."""
        return [f"val_{name}" for name in (*self.metric_names, "loss")]

    def monitor(self, stated: str | None, *, validates: bool) -> str:
        """The logged score that picks the best epoch."""
        logged = ["loss", "objective"]
        if validates:
            logged += self.validation_scores
        if stated and stated not in logged:
            reason = f"for this {self.task} task" if validates else "without validation rows"
            raise InputError(f"there is no {stated} {reason}; choose from {', '.join(logged)}", ("train", "monitor"))
        return stated or ("val_loss" if validates else "objective")

    def row_errors(self, outputs: Array, targets: Array) -> Array:
        """0 for a row that is right, and more for a worse one: its mean squared error."""
        errors = outputs - targets
        return np.asarray(np.vecdot(errors, errors) / errors.shape[1])

    def describe_mistake(self, output: Array, target: Array, error: float) -> dict[str, Any]:
        """Of a single row, for the report."""
        if self.size > 1:
            return {"error": error}
        return {"true": self.scaling.undo(target).item(), "predicted": self.scaling.undo(output).item()}

    def probabilities_and_outcomes(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """For the report's curves, if it predicts labels: (rows, labels) of probabilities, and of which came true."""
        return outputs, targets > 0.5

    def with_threshold(self, threshold: Threshold) -> Self:
        raise InputError(f"a threshold is for two classes and for autoencoders, but the task is {self.task}")

    def with_interval(self, coverage: float) -> Self:
        """One whose `decode` adds the bounds."""
        raise InputError(f"an interval is for a model that predicts numbers, but the task is {self.task}")

    def reduce(self, outputs: Array, inputs: Array) -> Array:
        """What `decode` needs of a batch, in memory of its own."""
        return outputs.copy()

    @abstractmethod
    def decode(self, values: Array) -> Columns:
        """The columns of `nnctl predict`."""

    @abstractmethod
    def actual(self, y: Array) -> Columns:
        """The columns that `predict --split` adds, from targets as `Rows` hold them."""

    def for_python(self, reader_version: int) -> Self:
        """One that decodes to the types that Python callers expect."""
        return self

    @property
    def labels(self) -> Sequence[Label] | None:
        """The classes as `decode` gives them."""
        return self.classes

    def answer(self, columns: list[Array]) -> Array:
        """What `predict` returns in Python."""
        return columns[0] if len(columns) == 1 else np.stack(columns, axis=1)

    @abstractmethod
    def export(self, graph: OutputGraph, outputs: str, inputs: str) -> None:
        """Add the ONNX outputs that match `decode`."""

    @property
    def onnx_metadata(self) -> dict[str, str]:
        return {"task": self.task}

    def stored(self) -> dict[str, Any]:
        """Its fields of `Preprocessing`."""
        return {
            "task": self.task,
            "output_shape": self.shape,
            "targets": self.scaling,
            "classes": self.classes,
            "baseline": self.baseline,
        }

    @classmethod
    def restore(cls, stored: Preprocessing) -> Self:
        return cls(
            shape=stored.output_shape,
            scaling=stored.targets,
            classes=stored.classes,
            baseline=stored.baseline,
            table_targets=[field.name for field in stored.encoding.schema.targets] if stored.encoding else None,
        )
