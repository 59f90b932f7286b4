"""Several targets of any kinds. Each has a head of its own, on a slice of the network's outputs."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from nnctl.data.labels import holds_text
from nnctl.data.lazy_arrays import LazyArray, Named
from nnctl.data.preprocessing import Preprocessing, Threshold
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.scaling import IDENTITY, Scaling, Statistics
from nnctl.data.settings import Data, Normalize
from nnctl.data.target_columns import TargetColumns
from nnctl.data.transforms import Transform
from nnctl.errors import InputError
from nnctl.heads.base import BaselineScore, Columns, Head, OutputGraph, OutputLayerError
from nnctl.heads.classification import Classification
from nnctl.heads.multitarget_metrics import MultitargetMetrics, named_by_target
from nnctl.heads.regression import Regression
from nnctl.nn.activations import Activation, Bounds, Linear
from nnctl.nn.losses import Loss, PerTarget, consecutive_slices
from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array, Shape
from nnctl.wording import suggest

TARGET_HEADS: dict[str, type[Head]] = {head.task: head for head in (Classification, Regression)}


class _TargetGraph:
    """Ends the name of each output with that of a target."""

    mask: str | None = None

    def __init__(self, graph: OutputGraph, target: str) -> None:
        self._graph = graph
        self._target = target

    def __call__(self, operator: str, *inputs: Any, **attributes: object) -> str:
        return self._graph(operator, *inputs, **attributes)

    def value(self, parameter: Parameter) -> Array:
        return self._graph.value(parameter)

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self._graph.cast(value, dtype)

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Sequence[int] = ()) -> None:
        self._graph.output(f"{name}_{self._target}", value, dtype, shape)


def _columns(y: LazyArray) -> list[LazyArray]:
    if isinstance(y, TargetColumns):
        return list(y.columns.values())
    return [Named(column[:, None], str(y)) for column in y[:].reshape(y.shape[0], -1).T]


def _is_binary(head: Head) -> bool:
    return isinstance(head, Classification) and head.is_binary


@dataclass(frozen=True, kw_only=True)
class Multitarget(Head):
    """`Rows` hold a column for each target, with a number or a class's index."""

    task = "multitarget"
    target_description = "a mix, so each has a head of its own"
    metrics = MultitargetMetrics

    heads: dict[str, Head] = field(default_factory=dict)
    bounds: list[Bounds] = field(default_factory=list)  # that each target's loss lets its predictions reach

    @classmethod
    def for_samples(cls, train: Samples, data: Data) -> Self:
        assert train.y is not None
        if not train.schema or len(train.schema.targets) < 2:
            raise InputError("multitarget is for several columns of a table; list them in data.y", ("task",))
        heads: dict[str, Head] = {}
        for target, column in zip(train.schema.targets, _columns(train.y), strict=True):
            is_stated_number = (data.columns or {}).get(target.name) == "number"
            is_category = holds_text(column) or (np.array_equal(np.unique(column[:]), (0, 1)) and not is_stated_number)
            heads[target.name] = (
                Classification.for_samples(replace(train, y=column), data) if is_category else Regression()
            )
        return cls(heads=heads)

    def _changed(self, change: Callable[[Head], Head], applies: Callable[[Head], bool] = bool) -> Self:
        return replace(self, heads={name: change(head) if applies(head) else head for name, head in self.heads.items()})

    @property
    def _slices(self) -> list[slice]:
        return consecutive_slices(head.size for head in self.heads.values())

    def _sliced(self) -> Iterator[tuple[str, Head, slice]]:
        return zip(self.heads, self.heads.values(), self._slices, strict=True)

    def _column(self, y: Array, name: str) -> Array:
        """As that target's own head encodes it."""
        index = list(self.heads).index(name)
        return y[:, index].astype(int) if self.heads[name].classes else y[:, index, None]

    def _own_rows(self, rows: Rows, name: str) -> Rows:
        assert rows.y is not None
        y = self._column(rows.y[:], name)
        return replace(rows, x=y, y=y)  # a head reads no inputs

    def default_loss(self, activation: Activation) -> Loss:
        return PerTarget()

    def completed_loss(self, loss: Loss, activation: Activation) -> Loss:
        if not isinstance(activation, Linear):
            raise InputError(
                f"each target reads its outputs in its own way, so remove the last layer's {activation.type}",
                ("layers",),
            )
        if not isinstance(loss, PerTarget) or loss.class_weights or loss.label_smoothing:
            example = f"{{type: per_target, losses: {{{next(iter(self.heads))}: ...}}}}"
            raise InputError(f"each target has a loss of its own; leave `loss` out, or write {example}", ("loss",))
        if unknown := next((name for name in loss.losses if name not in self.heads), None):
            raise InputError(
                f"there is no target {unknown!r}; {suggest(unknown, self.heads)}", ("loss", "losses", unknown)
            )
        losses = {}
        for name, head in self.heads.items():
            with _locating(name):
                losses[name] = head.completed_loss(loss.losses.get(name) or head.default_loss(activation), activation)
                head.check_loss(losses[name])
        outputs = [head.needed_shape((1,), losses[name])[0] for name, head in self.heads.items()]
        return loss.replace(losses=losses, outputs=outputs)

    def needed_shape(self, target_shape: Shape, loss: Loss) -> Shape:
        assert isinstance(loss, PerTarget)
        return (sum(loss.outputs),)

    def sized(self, shape: Shape, loss: Loss) -> Self:
        assert isinstance(loss, PerTarget)
        sizes = zip(self.heads.items(), loss.outputs, strict=True)
        heads = {name: replace(head, shape=(size,)) for (name, head), size in sizes}
        return replace(self, shape=shape, heads=heads, bounds=[(link or Linear()).bounds for link in loss.links])

    def check_targets(self, y: LazyArray) -> None:
        if y.shape[1:] != (len(self.heads),):
            raise InputError(f"the model has the targets {', '.join(self.heads)}, which {y} cannot stand for")

    def encode(self, y: LazyArray, keep: Array | None) -> LazyArray:
        self.check_targets(y)
        by_head = zip(self.heads.values(), _columns(y), strict=True)
        return np.column_stack([head.encode(column, keep)[:] for head, column in by_head]).astype(np.float64)

    def transform(self, source: np.dtype[Any], dtype: np.dtype[Any]) -> Transform:
        transforms = {name: head.transform(source, dtype) for name, head in self.heads.items()}
        return lambda y: np.hstack([transform(self._column(y, name)) for name, transform in transforms.items()])

    def weighted_loss(self, loss: Loss, rows: Rows) -> Loss:
        assert isinstance(loss, PerTarget)
        losses = {}
        for name, head in self.heads.items():
            with _locating(name):
                losses[name] = head.weighted_loss(loss.losses[name], self._own_rows(rows, name))
        return loss.replace(losses=losses)

    def fit(self, rows: Rows, normalize: Normalize, bounds: Bounds, inputs: Statistics, input_scaling: Scaling) -> Self:
        heads = {}
        for (name, head), own in zip(self.heads.items(), self.bounds, strict=True):
            try:
                heads[name] = head.fit(self._own_rows(rows, name), normalize, own, inputs, input_scaling)
            except OutputLayerError as error:
                raise OutputLayerError(f"for the target {name!r}, {error}") from None
        return replace(self, heads=heads)

    def _require_two_classes(self) -> None:
        if not any(map(_is_binary, self.heads.values())):
            raise InputError("a threshold is for two classes, but no target has two; leave it out")

    def for_training(self, loss: Loss, threshold: Threshold | None) -> Self:
        assert isinstance(loss, PerTarget)
        if threshold is not None:
            self._require_two_classes()
        heads = {
            name: head.for_training(loss.losses[name], threshold if _is_binary(head) else None)
            for name, head in self.heads.items()
        }
        return replace(self, heads=heads)

    @property
    def needs_calibration(self) -> bool:
        return any(head.needs_calibration for head in self.heads.values())

    def calibrated(self, outputs: Array, targets: Array, weights: Array | None) -> Self:
        heads = {
            name: head.calibrated(outputs[:, own], targets[:, own], weights) if head.needs_calibration else head
            for name, head, own in self._sliced()
        }
        return replace(self, heads=heads)

    def new_metrics(self) -> MultitargetMetrics:
        return MultitargetMetrics({name: head.new_metrics() for name, head in self.heads.items()}, self._slices)

    def baseline_metrics(self) -> MultitargetMetrics:
        return MultitargetMetrics({name: head.baseline_metrics() for name, head in self.heads.items()}, self._slices)

    @property
    def baseline_scores(self) -> list[BaselineScore]:
        return [
            score._replace(name=f"{score.name}_{name}")
            for name, head in self.heads.items()
            for score in head.baseline_scores
        ]

    @property
    def validation_scores(self) -> list[str]:
        by_target = {name: dict.fromkeys(head.metric_names) for name, head in self.heads.items()}
        return [f"val_{name}" for name in ("loss", *named_by_target(by_target))]

    def row_errors(self, outputs: Array, targets: Array) -> Array:
        return np.asarray(sum(head.row_errors(outputs[:, own], targets[:, own]) for _, head, own in self._sliced()))

    def describe_mistake(self, output: Array, target: Array, error: float) -> dict[str, Any]:
        facts = {
            name: head.describe_mistake(output[:, own], target[:, own], error) for name, head, own in self._sliced()
        }
        return {f"{key} {name}": own[key] for name, own in facts.items() for key in ("true", "predicted")}

    def with_threshold(self, threshold: Threshold) -> Self:
        self._require_two_classes()
        return self._changed(lambda head: head.with_threshold(threshold), _is_binary)

    def with_interval(self, coverage: float) -> Self:
        if not any(head.predicts_quantities for head in self.heads.values()):
            raise InputError("an interval is for a model that predicts numbers, but every target is a category")
        return self._changed(lambda head: head.with_interval(coverage), lambda head: head.predicts_quantities)

    def decode(self, values: Array) -> Columns:
        return named_by_target({name: head.decode(values[:, own]) for name, head, own in self._sliced()})

    def actual(self, y: Array) -> Columns:
        return named_by_target({name: head.actual(self._column(y, name)) for name, head in self.heads.items()})

    def for_python(self, reader_version: int) -> Self:
        return self._changed(lambda head: head.for_python(reader_version))

    def answer(self, columns: list[Array]) -> Array:
        has_labels = any(head.predicts_labels for head in self.heads.values())
        return np.stack(columns, axis=1, dtype=object if has_labels else None)

    def export(self, graph: OutputGraph, outputs: str, inputs: str) -> None:
        for name, head, own in self._sliced():
            head.export(_TargetGraph(graph, name), graph("Slice", outputs, [own.start], [own.stop], [1]), inputs)

    @property
    def onnx_metadata(self) -> dict[str, str]:
        classes = {name: head.classes for name, head in self.heads.items() if head.classes}
        return super().onnx_metadata | {"classes": json.dumps(classes)}

    def stored(self) -> dict[str, Any]:
        heads = {
            name: Preprocessing(input_shape=(), inputs=IDENTITY, **head.stored()) for name, head in self.heads.items()
        }
        return super().stored() | {"heads": heads}

    @classmethod
    def restore(cls, stored: Preprocessing) -> Self:
        heads = {name: TARGET_HEADS[own.task].restore(own) for name, own in stored.heads.items()}
        return replace(super().restore(stored), heads=heads)


@contextmanager
def _locating(target: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"for the target {target!r}, {error}", ("loss", "losses", target)) from None
