"""Numbers for each row. The network learns them scaled; scores and predictions are in their own units."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from nnctl.data.conformal import ConformalScores
from nnctl.data.preprocessing import Preprocessing, Threshold
from nnctl.data.rows import Rows
from nnctl.data.scaling import IDENTITY, Scaling, Statistics, fit_scaling, is_within
from nnctl.data.settings import Normalize
from nnctl.errors import InputError
from nnctl.heads.base import Columns, Head, OutputGraph, OutputLayerError
from nnctl.heads.metrics import Goals, Metrics
from nnctl.nn.activations import POSITIVE, UNBOUNDED, Activation, Bounds
from nnctl.nn.losses import Loss, SquaredError
from nnctl.ops.arrays import Array, even_shares, flat_rows

PIECE = 1 << 15  # values whose float64 copies stay in cache
MOST_INTERVALS = 100  # targets, since each has its scores in the checkpoint's header


class RegressionMetrics:
    """`r2` pools the outputs: 1 − Σ error² / Σ (target − its column's mean)²."""

    goals: ClassVar[Goals] = {"rmse": "min", "mae": "min", "r2": "max"}

    def __init__(self, scaling: Scaling, outputs: int) -> None:
        self._unit = np.resize(1 / np.array(scaling.factor), outputs)
        self._sums = np.zeros((4, outputs))  # of error², |error|, and the targets and their squares
        self._origin: Array | None = None  # about which the targets are summed, so that no large mean cancels
        self._rows = 0.0

    def add(
        self, predictions: Array, targets: Array, logits: Array | None = None, weights: Array | None = None
    ) -> None:
        if self._origin is None:
            self._origin = targets[0].astype(np.float64)
        for rows in even_shares(len(targets), 1 + targets.size // PIECE):
            centred = targets[rows].astype(np.float64)
            errors = predictions[rows].astype(np.float64)
            errors -= centred
            centred -= self._origin
            own = np.ones(len(centred)) if weights is None else weights[rows]
            squares = [
                np.einsum("ij,ij->j", part if weights is None else own[:, None] * part, part)
                for part in (errors, centred)
            ]
            self._sums += [squares[0], own @ np.abs(errors, out=errors), own @ centred, squares[1]]
            self._rows += own.sum()

    def merge(self, other: Self) -> None:
        if self._origin is not None and other._origin is not None:
            shift = other._origin - self._origin
            *errors, sums, squares = other._sums
            self._sums += [*errors, sums + other._rows * shift, squares + shift * (2 * sums + other._rows * shift)]
            self._rows += other._rows

    def scores(self) -> dict[str, float | None]:
        squared, absolute, mean, mean_square = self._sums / self._rows
        error = np.mean(squared * self._unit**2)
        variance = np.mean((mean_square - mean**2) * self._unit**2)
        return {
            "rmse": float(np.sqrt(error)),
            "mae": float(np.mean(absolute * self._unit)),
            "r2": float(1 - error / variance) if variance > 0 else None,
        }

    def further_scores(self) -> dict[str, float | None]:
        return {}

    def details(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True, kw_only=True)
class Regression(Head):
    task = "regression"
    target_description = "quantities"
    metrics: ClassVar[type[Metrics]] = RegressionMetrics
    predicts_quantities = True

    conformal_scores: list[ConformalScores] | None = None  # of each output
    coverage: float | None = None  # of the interval that `decode` adds

    def default_loss(self, activation: Activation) -> Loss:
        return SquaredError()

    def fit(self, rows: Rows, normalize: Normalize, bounds: Bounds, inputs: Statistics, input_scaling: Scaling) -> Self:
        assert rows.y is not None
        # Feature maps are scaled per channel: a convolution cannot treat each pixel differently.
        targets = Statistics(lambda: (y for _, y in rows.blocks() if y is not None), self.shape, rows.y.dtype)
        if bounds == POSITIVE and normalize != "none":  # on a log scale, only a factor keeps the targets' meaning
            mean = targets.moments[0]
            return self._scaled(targets, Scaling([0.0], (1 / np.where(mean > 0, mean, 1)).tolist()), bounds)
        is_scaled = normalize == "auto" or (normalize != "none" and bounds == UNBOUNDED)
        return self._scaled(targets, fit_scaling(targets, "auto", bounds) if is_scaled else IDENTITY, bounds)

    def _scaled(self, targets: Statistics, scaling: Scaling, bounds: Bounds) -> Self:
        if bounds != UNBOUNDED and not is_within(values := targets.range_after(scaling), bounds):
            raise OutputLayerError(
                f"its output lies in [{bounds[0]:g}, {bounds[1]:g}], but its targets run from {values[0]:.4g} to "
                f"{values[1]:.4g}; set `data.normalize: auto`, or use a linear output with squared_error"
            )
        return replace(self, scaling=scaling)

    def new_metrics(self) -> Metrics:
        return RegressionMetrics(self.scaling, self.size)

    @property
    def interval_count(self) -> int:
        return self.size

    @property
    def needs_calibration(self) -> bool:
        return self.predicts_quantities and self.interval_count <= MOST_INTERVALS

    def for_training(self, loss: Loss, threshold: Threshold | None) -> Self:
        return replace(super().for_training(loss, threshold), conformal_scores=None)

    def calibrated(self, outputs: Array, targets: Array, weights: Array | None) -> Self:
        if len(outputs) < 2:
            return self
        by_output = zip(outputs.T, targets.T, strict=True)
        return replace(self, conformal_scores=[ConformalScores.fit(*pair, weights) for pair in by_output])

    def with_interval(self, coverage: float) -> Self:
        if not self.predicts_quantities:
            return super().with_interval(coverage)
        if not 0 < coverage < 1:
            raise InputError(f"an interval covers a share of rows between 0 and 1, such as 0.9, not {coverage:g}")
        if (count := self.interval_count) > MOST_INTERVALS:
            raise InputError(f"intervals are for up to {MOST_INTERVALS} targets, and this model has {count:,}")
        if self.conformal_scores is None:
            raise InputError(
                "an interval is calibrated on validation rows, and this run had too few or is from nnctl 0.1.0; "
                "train again with a data.validation that holds more rows out"
            )
        self.conformal_scores[0].quantile(coverage)  # refuses before any row is written
        return replace(self, coverage=coverage)

    def _columns(self, prefix: str, values: Array) -> Columns:
        if len(self.names) == 1:
            return {prefix: values[:, 0]}
        if self.table_targets is None:
            return {prefix: values}
        return {f"{prefix}_{name}": column for name, column in zip(self.names, values.T, strict=True)}

    def _half_widths(self, values: Array) -> Array:
        assert self.conformal_scores
        assert self.coverage
        by_output = zip(self.conformal_scores, values.T, strict=True)
        return np.column_stack([scores.half_widths(column, self.coverage) for scores, column in by_output])

    def decode(self, values: Array) -> Columns:
        columns = self._columns("prediction", self.scaling.undo(values))
        if self.coverage:
            half_widths = self._half_widths(values)
            columns |= self._columns("lower", self.scaling.undo(values - half_widths))
            columns |= self._columns("upper", self.scaling.undo(values + half_widths))
        return columns

    def actual(self, y: Array) -> Columns:
        return self._columns("actual", flat_rows(y).astype(y.dtype.newbyteorder("=")))

    def _in_own_units(self, graph: OutputGraph, outputs: str) -> str:
        values = graph("Div", graph.cast(outputs, np.float64), np.array(self.scaling.factor))
        return graph("Add", values, np.array(self.scaling.offset))

    def export(self, graph: OutputGraph, outputs: str, inputs: str) -> None:
        values = self._in_own_units(graph, outputs)
        if self.size == 1:
            graph.output("prediction", graph("Squeeze", values, [1]), np.float64)
        else:
            graph.output("prediction", values, np.float64, [self.size])

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"conformal_scores": self.conformal_scores}

    @classmethod
    def restore(cls, stored: Preprocessing) -> Self:
        return replace(super().restore(stored), conformal_scores=stored.conformal_scores)
