"""Losses: summed over a row's outputs and averaged over rows. Arrays are (batch, outputs)."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, Tag

from nnctl.nn.activations import Activation, Exp, Sigmoid, Softmax, log_softmax, sigmoid, softplus
from nnctl.nn.context import Params
from nnctl.nn.onnx_graph import Graph
from nnctl.ops.arrays import Array
from nnctl.settings import (
    BY_FORM,
    MAPPING,
    PLAIN,
    Component,
    Count,
    Fraction,
    NonNegative,
    Positive,
    Registry,
    Text,
    named,
)

ClassWeights = Annotated[
    Annotated[Literal["balanced"], named("balanced"), Tag(PLAIN)] | Annotated[dict[Text, NonNegative], Tag(MAPPING)],
    BY_FORM,
]
Link = type[Activation] | None


def _log_sum_exp(terms: Sequence[Array]) -> Array:
    largest = reduce(np.maximum, terms)
    total: Array = largest + np.log(reduce(np.add, (np.exp(term - largest) for term in terms)))
    return total


def _export_log_sum_exp(graph: Graph, terms: Iterable[str]) -> str:
    stacked = graph("Concat", *(graph("Unsqueeze", term, [0]) for term in terms), axis=0)
    return graph("ReduceLogSumExp", stacked, axes=[0], keepdims=0)


class Loss(Component):
    class_weights: ClassWeights | None = None
    label_smoothing: Fraction = 0.0

    # The activation that turns logits into predictions, for a loss that works on logits.
    link: ClassVar[Link] = None
    test_case: ClassVar[dict[str, object]] = {}  # settings for the gradient check, which has three outputs

    @property
    def links(self) -> list[Link]:
        """That of each target that has a loss of its own."""
        return [self.link]

    def predictions(self, output: Array) -> Array:
        return self.link.model_construct().forward(Params(), output)[0] if self.link else output

    def export(self, graph: Graph, output: str) -> str:
        """As `predictions`."""
        return self.link.model_construct().export(graph, output, [], 1) if self.link else output

    def mean_of(self, outputs: Sequence[Array]) -> Array:
        """An ensemble's output, from those of its members."""
        return reduce(np.add, outputs) / len(outputs)

    def export_mean_of(self, graph: Graph, outputs: Sequence[str]) -> str:
        return graph("Mean", *outputs)

    def forward(self, output: Array, target: Array, row_weights: Array | None = None) -> tuple[Array, Array]:
        """Each output's share of its row's loss, and the gradient of their sum with respect to `output`."""
        losses, gradient = self.elementwise(output, self._smoothed(target))
        for weights in (row_weights, self._weights_by_class(target)):
            if weights is not None:
                losses = weights * losses
                gradient = weights * gradient
        return losses, gradient

    def _weights_by_class(self, target: Array) -> Array | None:
        """(batch, 1), from one-hot targets or from a single column of 0 and 1."""
        if not isinstance(self.class_weights, dict):
            return None
        one_hot = np.concatenate([1 - target, target], axis=1) if target.shape[1] == 1 else target
        by_class = np.array(list(self.class_weights.values()), target.dtype)
        weights: Array = (one_hot * by_class).sum(axis=1, keepdims=True)
        return weights

    def _smoothed(self, target: Array) -> Array:
        if not self.label_smoothing:
            return target
        classes = 2 if self.link is Sigmoid else max(2, target.shape[1])
        return (1 - self.label_smoothing) * target + self.label_smoothing / classes

    @abstractmethod
    def elementwise(self, output: Array, target: Array) -> tuple[Array, Array]:
        """The same, without weights and label smoothing."""


class SquaredError(Loss):
    """½ Σ (a − y)²"""

    type: Literal["squared_error"] = "squared_error"

    def elementwise(self, output: Array, target: Array) -> tuple[Array, Array]:
        error = output - target
        return error**2 / 2, error


class AbsoluteError(Loss):
    """Σ |a − y|"""

    type: Literal["absolute_error"] = "absolute_error"

    def elementwise(self, output: Array, target: Array) -> tuple[Array, Array]:
        error = output - target
        return np.abs(error), np.sign(error)


class Huber(Loss):
    """Σ of ½ e² where |e| ≤ delta, and delta (|e| − ½ delta) beyond, with e = a − y."""

    type: Literal["huber"] = "huber"
    delta: Positive = 1.0

    def elementwise(self, output: Array, target: Array) -> tuple[Array, Array]:
        error = output - target
        size = np.abs(error)
        losses = np.where(size <= self.delta, error**2 / 2, self.delta * (size - self.delta / 2))
        return losses, np.clip(error, -self.delta, self.delta)


class CrossEntropy(Loss):
    """−Σ y ln softmax(z), from logits."""

    type: Literal["cross_entropy"] = "cross_entropy"
    link = Softmax

    def elementwise(self, output: Array, target: Array) -> tuple[Array, Array]:
        log_p = log_softmax(output)
        return -target * log_p, np.exp(log_p) - target

    def mean_of(self, outputs: Sequence[Array]) -> Array:
        """Logits of the mean probabilities. The mean of the logits would be as overconfident as each member."""
        return _log_sum_exp([log_softmax(output) for output in outputs])

    def export_mean_of(self, graph: Graph, outputs: Sequence[str]) -> str:
        return _export_log_sum_exp(graph, (graph("LogSoftmax", output, axis=1) for output in outputs))


class BinaryCrossEntropy(Loss):
    """−Σ [y ln sigmoid(z) + (1 − y) ln(1 − sigmoid(z))], from logits."""

    type: Literal["binary_cross_entropy"] = "binary_cross_entropy"
    link = Sigmoid

    def elementwise(self, output: Array, target: Array) -> tuple[Array, Array]:
        return softplus(output) - target * output, sigmoid(output) - target

    def mean_of(self, outputs: Sequence[Array]) -> Array:
        """The logit of the mean probability: ln Σ p − ln Σ (1 − p)."""
        log_yes = _log_sum_exp([-softplus(-output) for output in outputs])
        log_no = _log_sum_exp([-softplus(output) for output in outputs])
        logit: Array = log_yes - log_no
        return logit

    def export_mean_of(self, graph: Graph, outputs: Sequence[str]) -> str:
        log_no = [graph("Neg", graph("Softplus", output)) for output in outputs]
        log_yes = [graph("Add", *pair) for pair in zip(log_no, outputs, strict=True)]
        return graph("Sub", _export_log_sum_exp(graph, log_yes), _export_log_sum_exp(graph, log_no))


class Poisson(Loss):
    """Σ (e^z − y z + y ln y − y), from z = ln a: a log scale for skewed targets, which predicts their mean."""

    type: Literal["poisson"] = "poisson"
    link = Exp

    def elementwise(self, output: Array, target: Array) -> tuple[Array, Array]:
        error = np.exp(output) - target
        log_target = np.log(np.where(target > 0, target, 1))
        return error + target * (log_target - output), error


LOSSES: Registry[Loss] = Registry("loss", SquaredError, AbsoluteError, Huber, Poisson, CrossEntropy, BinaryCrossEntropy)
AnyLoss = Annotated[Loss, LOSSES]


def consecutive_slices(sizes: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def _columns(graph: Graph, x: str, columns: slice) -> str:
    return graph("Slice", x, [columns.start], [columns.stop], [1])


class PerTarget(Loss):
    """For the task multitarget: the sum of each target's loss, on that target's outputs."""

    type: Literal["per_target"] = "per_target"
    losses: dict[Text, AnyLoss] = Field(
        default={}, description="By target. Default: squared_error for a number, and cross_entropy for a category."
    )
    outputs: list[Count] = Field(default=[], description="How many each target has. From the data.")

    test_case: ClassVar[dict[str, object]] = {"losses": {"a": "huber", "b": "binary_cross_entropy"}, "outputs": [1, 2]}

    def _parts(self) -> Iterator[tuple[Loss, slice]]:
        return zip(self.losses.values(), consecutive_slices(self.outputs), strict=True)

    @property
    def links(self) -> list[Link]:
        return [loss.link for loss in self.losses.values()]

    def predictions(self, output: Array) -> Array:
        return np.concatenate([loss.predictions(output[:, own]) for loss, own in self._parts()], axis=1)

    def export(self, graph: Graph, output: str) -> str:
        parts = [loss.export(graph, _columns(graph, output, own)) for loss, own in self._parts()]
        return graph("Concat", *parts, axis=1)

    def mean_of(self, outputs: Sequence[Array]) -> Array:
        parts = [loss.mean_of([output[:, own] for output in outputs]) for loss, own in self._parts()]
        return np.concatenate(parts, axis=1)

    def export_mean_of(self, graph: Graph, outputs: Sequence[str]) -> str:
        parts = [
            loss.export_mean_of(graph, [_columns(graph, output, own) for output in outputs])
            for loss, own in self._parts()
        ]
        return graph("Concat", *parts, axis=1)

    def elementwise(self, output: Array, target: Array) -> tuple[Array, Array]:
        losses, gradients = zip(
            *(loss.forward(output[:, own], target[:, own]) for loss, own in self._parts()), strict=True
        )
        return np.concatenate(losses, axis=1), np.concatenate(gradients, axis=1)


LOSSES.add(PerTarget)
