"""From a classifier's outputs to probabilities, and to the class that is predicted."""

from dataclasses import dataclass

import numpy as np

from nnctl.data.preprocessing import Threshold
from nnctl.heads.base import OutputGraph
from nnctl.heads.metrics import best_f1_threshold
from nnctl.ops.arrays import Array

TINY = 1e-30


def class_of(outputs: Array) -> Array:
    """The index of the largest. A single output stands for the second of two classes."""
    return np.asarray(outputs[:, 0] > 0.5 if outputs.shape[1] == 1 else outputs.argmax(axis=1))


@dataclass(frozen=True)
class DecisionRule:
    """Class weights w teach a network to give w · p, normalised. Dividing by w gives the probabilities p back.

    Without a threshold the largest output wins, so the weights still move the decisions.
    """

    class_weights: list[float] | None = None
    threshold: Threshold | None = None  # on the positive class's probability

    @property
    def _corrections(self) -> Array:
        weights = np.array(self.class_weights, np.float32)
        return np.where(weights > 0, weights, 1) ** -1  # nothing was learned of a class without weight

    def probabilities(self, outputs: Array) -> Array:
        """(rows, classes)"""
        probabilities = (np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs).clip(0, 1)
        if self.class_weights is None:
            return probabilities
        corrected = probabilities * self._corrections + TINY
        return np.asarray(corrected / corrected.sum(axis=1, keepdims=True))

    def predicted(self, outputs: Array) -> Array:
        """Class indices."""
        if self.threshold is None:
            return class_of(outputs)
        assert self.threshold != "f1"
        return np.asarray(self.probabilities(outputs)[:, 1] >= self.threshold)

    def f1_threshold(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        return best_f1_threshold(self.probabilities(outputs)[:, 1], class_of(targets) == 1, weights)

    def export(self, graph: OutputGraph, outputs: str, size: int) -> tuple[str, str]:
        """`predicted` and `probabilities`, for a network with `size` outputs."""
        if size == 1:
            outputs = graph("Concat", graph("Sub", 1.0, outputs), outputs, axis=1)
        probabilities = graph("Clip", outputs, 0.0, 1.0)
        if self.class_weights is not None:
            corrected = graph("Add", graph("Mul", probabilities, self._corrections), TINY)
            probabilities = graph("Div", corrected, graph("ReduceSum", corrected, [1]))
        if self.threshold is None:
            return graph("ArgMax", outputs, axis=1, keepdims=0), probabilities
        positive = graph("Gather", probabilities, np.array(1, np.int64), axis=1)
        return graph.cast(graph("GreaterOrEqual", positive, self.threshold), np.int64), probabilities
