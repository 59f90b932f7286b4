"""Regression on the inputs themselves. A row that comes back badly is an anomaly."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nnctl.data.preprocessing import Preprocessing, Threshold
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.scaling import Scaling, Statistics
from nnctl.data.settings import Data, Normalize
from nnctl.errors import InputError
from nnctl.heads.base import Columns, OutputGraph
from nnctl.heads.metrics import Metrics, or_ones
from nnctl.heads.regression import Regression, RegressionMetrics
from nnctl.nn.activations import Bounds
from nnctl.ops.arrays import Array


class _RealStepMetrics(RegressionMetrics):
    """Of padded series. Each real step counts once, and padding not at all."""

    def __init__(self, scaling: Scaling, channels: int) -> None:
        super().__init__(scaling, channels)
        self._width = channels + 1

    def add(
        self, predictions: Array, targets: Array, logits: Array | None = None, weights: Array | None = None
    ) -> None:
        is_real = targets.reshape(len(targets), -1, self._width)[..., -1]
        predictions, targets = (values.reshape(-1, self._width)[:, :-1] for values in (predictions, targets))
        super().add(predictions, targets, weights=(is_real * or_ones(weights, len(is_real))[:, None]).ravel())


@dataclass(frozen=True, kw_only=True)
class Autoencoder(Regression):
    task = "autoencoder"
    answer_prefix = "reconstruction_error"
    predicts_quantities = False
    reconstructs = True

    padded: bool = False  # whether the last channel only marks a series' real steps

    @classmethod
    def for_samples(cls, train: Samples, data: Data) -> Self:
        return replace(super().for_samples(train, data), padded=data.is_padded)

    def fit(self, rows: Rows, normalize: Normalize, bounds: Bounds, inputs: Statistics, input_scaling: Scaling) -> Self:
        return self._scaled(inputs, input_scaling, bounds)

    def new_metrics(self) -> Metrics:
        return _RealStepMetrics(self.scaling, self.shape[-1] - 1) if self.padded else super().new_metrics()

    def row_errors(self, outputs: Array, targets: Array) -> Array:
        if not self.padded:
            return super().row_errors(outputs, targets)
        is_real = targets.reshape(-1, *self.shape)[..., -1]
        by_step = ((outputs - targets).reshape(-1, *self.shape)[..., :-1] ** 2).mean(axis=2)
        return np.asarray(np.vecdot(by_step, is_real) / is_real.sum(axis=1))

    def reduce(self, outputs: Array, inputs: Array) -> Array:
        return self.row_errors(outputs, inputs)

    def with_threshold(self, threshold: Threshold) -> Self:
        if isinstance(threshold, str):
            raise InputError("an autoencoder's threshold is a reconstruction error, so give a number")
        return replace(self, threshold=threshold)

    @property
    def _limit(self) -> float:
        return math.inf if self.threshold is None else float(self.threshold)

    def decode(self, values: Array) -> Columns:
        return {"reconstruction_error": values, "anomaly": ~(values <= self._limit)}  # NaN is one too

    def export(self, graph: OutputGraph, outputs: str, inputs: str) -> None:
        difference = graph("Sub", outputs, inputs)
        squares = graph("Mul", difference, difference)
        error = self._mean_of_real_steps(graph, squares, inputs) if self.padded else _row_means(graph, squares)
        graph.output("reconstruction_error", error, np.float32)
        graph.output("anomaly", graph("Greater", error, self._limit), bool)

    def _mean_of_real_steps(self, graph: OutputGraph, squares: str, inputs: str) -> str:
        squares, inputs = (graph("Reshape", each, [-1, *self.shape]) for each in (squares, inputs))
        is_real = graph("Squeeze", graph("Slice", inputs, [-1], [self.shape[1]], [2]), [2])
        by_step = graph("ReduceMean", graph("Slice", squares, [0], [-1], [2]), axes=[2], keepdims=0)
        return graph("Div", _row_means(graph, graph("Mul", by_step, is_real)), _row_means(graph, is_real))

    @classmethod
    def restore(cls, stored: Preprocessing) -> Self:
        return replace(super().restore(stored), padded=bool(stored.series and stored.series.padded))


def _row_means(graph: OutputGraph, values: str) -> str:
    return graph("ReduceMean", values, axes=[1], keepdims=0)
