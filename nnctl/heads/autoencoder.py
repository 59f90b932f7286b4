"""Regression on the inputs themselves. A row that comes back badly is an anomaly."""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from nnctl.data.preprocessing import Threshold
from nnctl.data.rows import Rows
from nnctl.data.scaling import Scaling, Statistics
from nnctl.data.settings import Normalize
from nnctl.errors import InputError
from nnctl.heads.base import Columns, OutputGraph
from nnctl.heads.regression import Regression
from nnctl.nn.activations import Bounds
from nnctl.ops.arrays import Array


class Autoencoder(Regression):
    task = "autoencoder"
    answer_prefix = "reconstruction_error"
    predicts_quantities = False
    reconstructs = True

    def fit(self, rows: Rows, normalize: Normalize, bounds: Bounds, inputs: Statistics, input_scaling: Scaling) -> Self:
        return self._scaled(inputs, input_scaling, bounds)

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
        error = graph("ReduceMean", graph("Mul", difference, difference), axes=[1], keepdims=0)
        graph.output("reconstruction_error", error, np.float32)
        graph.output("anomaly", graph("Greater", error, self._limit), bool)
