"""What turns a file's rows into a network's inputs and targets. It is fitted once, and stored with the model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nnctl.core.activations import UNBOUNDED, Bounds
from nnctl.core.arrays import Array, Shape, same_values
from nnctl.data.labels import Label
from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.outliers import InputRange
from nnctl.data.readers.base import READER_VERSION
from nnctl.data.rows import Rows
from nnctl.data.scaling import Scaling, Statistics, fit_scaling, is_within
from nnctl.data.settings import Normalize, Task
from nnctl.data.tables.encoding import Encoding
from nnctl.errors import InputError

FILL_ROUNDING = 1e-11  # by which the mean that fills a table's gaps may differ from a constant column's value


@dataclass(frozen=True)
class Preprocessing:
    task: Task
    input_shape: Shape
    output_shape: Shape
    inputs: Scaling
    targets: Scaling  # what the outputs' units are to the targets' own
    classes: list[Label] | None
    encoding: Encoding | None = None  # of a table's columns, before they are scaled
    stored_shape: Shape = ()  # of a row, as the training file had it
    reader_version: int = READER_VERSION  # by which the run's own data is read
    boolean_targets: bool = False
    input_range: InputRange | None = None  # of an array's training rows

    @classmethod
    def fit(
        cls,
        rows: Rows,
        task: Task,
        classes: list[Label] | None,
        normalize: Normalize,
        input_shape: Shape,
        output_shape: Shape,
        bounds: Bounds,
        encoding: Encoding | None,
        inputs: Scaling | None = None,
    ) -> Self:
        """`bounds` is the range that the network's output can reach. `inputs` is a scaling to adopt."""
        measured = Statistics(lambda: (x for x, _ in rows.blocks()), input_shape, rows.x.dtype)
        if inputs is None:
            inputs = fit_scaling(measured, normalize, bounds if task == "autoencoder" else UNBOUNDED)
            if encoding and not (numbers := encoding.is_number).all():  # flags stay 0 and 1
                inputs = Scaling(
                    np.where(numbers, inputs.offset, 0).tolist(), np.where(numbers, inputs.factor, 1).tolist()
                )
            # To an autoencoder, a change in a constant input is an anomaly.
            if task != "autoencoder" and encoding:
                inputs = inputs.ignoring(measured.is_constant(FILL_ROUNDING))
            elif task != "autoencoder" and normalize in ("auto", "standard", "minmax"):
                inputs = inputs.ignoring(measured.is_constant())
        input_range = None if encoding else InputRange.fit(measured)
        _check_representable(measured, inputs)
        targets = inputs if task == "autoencoder" else Scaling.by(1.0)
        if task == "regression" and rows.y is not None:
            # Maps are scaled per channel: a convolution cannot treat each pixel differently.
            measured = Statistics(lambda: (y for _, y in rows.blocks() if y is not None), output_shape, rows.y.dtype)
            if normalize == "auto" or (normalize != "none" and bounds == UNBOUNDED):
                targets = fit_scaling(measured, "auto", bounds)
        if task in ("regression", "autoencoder") and bounds != UNBOUNDED:
            _check_reachable(measured.range_after(targets), bounds)
        return cls(task, input_shape, output_shape, inputs, targets, classes, encoding, input_range=input_range)

    @property
    def truths(self) -> list[bool] | None:
        """The two classes, if they are booleans. Those of a run of format 1 stay as they were."""
        words = [str(label).lower() for label in self.classes or ()]
        if self.boolean_targets:
            return [word == "1" for word in words]
        return (
            [word == "true" for word in words]
            if sorted(words) == ["false", "true"] and self.reader_version > 1
            else None
        )

    @property
    def target_names(self) -> list[str]:
        named = [field.name for field in self.encoding.schema.targets] if self.encoding else []
        return named or [str(index) for index in range(math.prod(self.output_shape))]

    def check_fits(self, x: LazyArray, y: LazyArray | None) -> None:
        if not same_values(x.shape[1:], self.input_shape):
            raise InputError(f"{x} has rows of shape {x.shape[1:]}, but the model takes {self.input_shape}")
        outputs = math.prod(self.output_shape)
        if y is not None and self.classes is None and (targets := math.prod(y.shape[1:])) != outputs:
            raise InputError(f"{y} has {targets} targets a row, but the model has {outputs} outputs")

    def target_transformer(self, source: np.dtype[Any], dtype: np.dtype[Any]) -> Callable[[Array, Array], None]:
        outputs = math.prod(self.output_shape)
        if self.classes is None or outputs == 1:  # a single output stands for the second of two classes
            return self.targets.rescaling(outputs, source, dtype)

        def one_hot(codes: Array, out: Array) -> None:
            out.fill(0)
            out[np.arange(len(codes)), codes] = 1

        return one_hot


class UnreachableTargetsError(InputError):
    """The network's output cannot take the values that it should learn."""


def _check_representable(measured: Statistics, scaling: Scaling) -> None:
    if measured.dtype == np.float64 and max(map(abs, measured.range_after(scaling))) > float(np.finfo(np.float32).max):
        raise InputError("the inputs are too large to compute with; set `normalize: auto`", ("data", "normalize"))


def _check_reachable(values: Bounds, bounds: Bounds) -> None:
    if not is_within(values, bounds):
        raise UnreachableTargetsError(
            f"its output lies in [{bounds[0]:g}, {bounds[1]:g}], but its targets run from {values[0]:.4g} to "
            f"{values[1]:.4g}; set `data.normalize: auto`, or use a linear output with squared_error"
        )
