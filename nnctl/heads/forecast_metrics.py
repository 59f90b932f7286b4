"""A forecast's errors, pooled and by step and column. Missing targets do not count."""

from typing import Any, ClassVar, Self

import numpy as np

from nnctl.data.scaling import Scaling
from nnctl.heads.metrics import Goals
from nnctl.ops.arrays import Array


class ForecastMetrics:
    """`scaled_mse` and `scaled_mae` are in the network's units, by default deviations of the training steps."""

    goals: ClassVar[Goals] = {"rmse": "min", "mae": "min", "scaled_mse": "min", "scaled_mae": "min"}

    def __init__(self, scaling: Scaling, steps: int, names: list[str]) -> None:
        self._unit = 1 / np.array(scaling.factor)
        self._names = names
        self._sums = np.zeros((3, steps, len(names)))  # of error², |error| and the weights

    def add(
        self, predictions: Array, targets: Array, logits: Array | None = None, weights: Array | None = None
    ) -> None:
        is_known = ~np.isnan(targets)
        errors = np.abs(np.where(is_known, predictions - targets, 0), dtype=np.float64)
        weights = np.ones(len(errors)) if weights is None else weights
        self._sums += np.reshape([weights @ each for each in (errors**2, errors, is_known)], self._sums.shape)

    def merge(self, other: Self) -> None:
        self._sums += other._sums

    def _scores(self, steps: slice = slice(None), columns: slice = slice(None)) -> dict[str, float | None]:
        squared, absolute, counts = self._sums[:, steps, columns].sum(axis=1)
        if not (count := counts.sum()):
            return dict.fromkeys(self.goals)
        unit = self._unit[columns]
        return {
            "rmse": float(np.sqrt(squared @ unit**2 / count)),
            "mae": float(absolute @ unit / count),
            "scaled_mse": float(squared.sum() / count),
            "scaled_mae": float(absolute.sum() / count),
        }

    def scores(self) -> dict[str, float | None]:
        return self._scores()

    def further_scores(self) -> dict[str, float | None]:
        return {}

    def details(self) -> dict[str, Any]:
        by_step = [self._scores(steps=slice(step, step + 1))["rmse"] for step in range(self._sums.shape[1])]
        by_column = {name: self._scores(columns=slice(index, index + 1)) for index, name in enumerate(self._names)}
        return {"rmse_by_step": by_step} | ({"per_column": by_column} if len(by_column) > 1 else {})
