"""The next values of a series. Outputs are (steps, columns), and those columns are the first channels of the inputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from nnctl.data.conformal import ConformalScores
from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.preprocessing import Preprocessing
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.scaling import Scaling, Statistics
from nnctl.data.series.patterns import find_season
from nnctl.data.settings import Data, Normalize
from nnctl.data.splits import draw_shares
from nnctl.errors import InputError
from nnctl.heads.base import BaselineScore, Columns, OutputGraph, OutputLayerError
from nnctl.heads.forecast_metrics import ForecastMetrics
from nnctl.heads.regression import Regression
from nnctl.nn.activations import UNBOUNDED, Bounds
from nnctl.nn.losses import Loss
from nnctl.ops.arrays import Array, Shape, same_values

MOST_SCORED = 50_000  # forecast values of one column, on which its intervals are calibrated
LEAST_VOLATILITY = 1e-4  # in the network's units


class _OnKnownTargets(Loss):
    """A target that is missing adds no loss and no gradient."""

    loss: Loss

    def elementwise(self, output: Array, target: Array) -> tuple[Array, Array]:
        return self.loss.elementwise(output, np.where(target == target, target, output))


@dataclass(frozen=True, kw_only=True)
class Forecast(Regression):
    task = "forecast"
    target_description = "the next values of a series"
    metrics = ForecastMetrics
    baseline_description = "the last value"
    forecasts = True

    input_channels: int = 1
    season: int | None = None  # in steps
    step_errors: list[list[float]] | None = None  # for each step and column, the mean on held-out windows

    @classmethod
    def for_samples(cls, train: Samples, data: Data) -> Self:
        assert data.window
        assert train.timeline
        assert train.y is not None
        keep = draw_shares(train, data, None)["train"]
        season = data.window.season or find_season(train.y, keep, train.timeline, data.window.length)
        return replace(
            super().for_samples(train, data), shape=(data.window.horizon or 0, train.y.shape[1]), season=season
        )

    @property
    def names(self) -> list[str]:
        return self.table_targets or [str(index) for index in range(self.shape[1])]

    def check_loss(self, loss: Loss) -> None:
        if loss.link:
            raise InputError(f"a forecast takes squared_error, absolute_error or huber, not {loss.type}", ("loss",))
        super().check_loss(loss)

    def applied_loss(self, loss: Loss) -> Loss:
        return _OnKnownTargets.model_construct(type=loss.type, loss=loss)

    def sized(self, shape: Shape, loss: Loss) -> Self:
        return self if same_values(shape, self.shape) else replace(self, shape=shape)

    def check_targets(self, y: LazyArray) -> None:
        if y.shape[-1] != self.shape[1]:
            raise InputError(f"{y} has {y.shape[-1]} columns to forecast, but the model has {self.shape[1]}")

    def fit(self, rows: Rows, normalize: Normalize, bounds: Bounds, inputs: Statistics, input_scaling: Scaling) -> Self:
        if bounds != UNBOUNDED:
            raise OutputLayerError("a series may leave any range, so a forecast ends without an activation; remove it")
        columns = self.shape[1]
        scaling = Scaling(input_scaling.offset[:columns], input_scaling.factor[:columns])
        return replace(self, scaling=scaling, input_channels=rows.x.shape[-1])

    def new_metrics(self) -> ForecastMetrics:
        return ForecastMetrics(self.scaling, self.shape[0], self.names)

    def _repeating(self, period: int, x: Array) -> Array:
        steps, columns = self.shape
        return x[:, np.arange(steps) % period - period, :columns].reshape(len(x), -1)

    @property
    def naive_forecasts(self) -> dict[str, Callable[[Array], Array]]:
        periods = {"baseline": 1, "seasonal_baseline": self.season}
        return {name: partial(self._repeating, period) for name, period in periods.items() if period}

    @property
    def baseline_scores(self) -> list[BaselineScore]:
        seasonal = BaselineScore("rmse", "min", f"the value of {self.season} steps before", "seasonal_baseline")
        return super().baseline_scores + [seasonal] * bool(self.season)

    def row_errors(self, outputs: Array, targets: Array) -> Array:
        return np.asarray(np.nanmean((outputs - targets) ** 2, axis=1))

    @property
    def interval_count(self) -> int:
        return self.shape[1]

    def reduce(self, outputs: Array, inputs: Array) -> Array:
        """With a further step for each column's volatility: its mean change between the steps of the window."""
        history = inputs.reshape(len(inputs), -1, self.input_channels)[..., : self.shape[1]]
        changes = np.abs(np.diff(history, axis=1, prepend=history[:, :1]))
        return np.hstack([outputs, changes.mean(axis=1) + LEAST_VOLATILITY])

    def _unpacked(self, reduced: Array) -> tuple[Array, Array]:
        """(rows, steps, columns) of forecasts, and (rows, columns) of volatilities."""
        by_step = reduced.reshape(len(reduced), -1, self.shape[1])
        return by_step[:, :-1], by_step[:, -1]

    def calibrated(self, outputs: Array, targets: Array, weights: Array | None) -> Self:
        """Errors grow with the step and with the window's volatility. Relative to both, a column's are pooled."""
        forecasts, volatility = self._unpacked(outputs)
        errors = np.abs(targets.reshape(forecasts.shape) - forecasts, dtype=np.float64)
        is_known = ~np.isnan(errors)
        if is_known.sum(axis=(0, 1)).min() < 2:
            return self
        overall = np.nanmean(errors, axis=(0, 1))
        by_step = (np.nansum(errors, axis=0) + overall) / (is_known.sum(axis=0) + 1) + np.finfo(np.float32).tiny
        scores = []
        for column in range(self.shape[1]):
            known = np.random.default_rng(0).permutation(np.argwhere(is_known[..., column]))
            rows, steps = known[:MOST_SCORED].T
            relative = errors[rows, steps, column] / by_step[steps, column] / volatility[rows, column]
            levels = np.log(volatility[rows, column], dtype=np.float64)
            scores.append(ConformalScores.fit(levels, levels + relative, None if weights is None else weights[rows]))
        return replace(self, conformal_scores=scores, step_errors=by_step.tolist())

    def decode(self, values: Array) -> Columns:
        """A row for each step of each window."""
        forecasts, volatility = self._unpacked(values)
        bounds = {"prediction": forecasts}
        if self.coverage:
            half_widths = (self._half_widths(np.log(volatility)) * volatility)[:, None] * np.array(self.step_errors)
            bounds |= {"lower": forecasts - half_widths, "upper": forecasts + half_widths}
        columns: Columns = {}
        for prefix, by_step in bounds.items():
            columns |= self._columns(prefix, self.scaling.undo(by_step.reshape(-1, self.shape[1])))
        return columns

    def actual(self, y: Array) -> Columns:
        return super().actual(y.reshape(-1, self.shape[1]))

    def export(self, graph: OutputGraph, outputs: str, inputs: str) -> None:
        values = self._in_own_units(graph, graph("Reshape", outputs, [-1, *self.shape]))
        graph.output("prediction", values, np.float64, self.shape)

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"season": self.season, "step_errors": self.step_errors}

    @classmethod
    def restore(cls, stored: Preprocessing) -> Self:
        head = replace(super().restore(stored), input_channels=stored.input_shape[-1])
        return replace(head, season=stored.season, step_errors=stored.step_errors)
