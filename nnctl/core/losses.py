"""Losses: summed over a row's outputs and averaged over rows. Arrays are (outputs, rows)."""

from abc import abstractmethod
from typing import Annotated, ClassVar, Literal, Protocol

import numpy as np
from pydantic import Tag

from nnctl.core.activations import Activation, Sigmoid, Softmax, sigmoid, softmax, softplus
from nnctl.core.arrays import Array
from nnctl.core.planning.plan import Plan, Term
from nnctl.settings import BY_FORM, MAPPING, PLAIN, Fraction, NonNegative, Part, Positive, Registry, Text, named

ClassWeights = Annotated[
    Annotated[Literal["balanced"], named("balanced"), Tag(PLAIN)] | Annotated[dict[Text, NonNegative], Tag(MAPPING)],
    BY_FORM,
]


class Tally(Protocol):
    """Counts factor · Σ a·b, or factor · Σ a, toward the loss."""

    def __call__(self, factor: float, a: Array, b: Array | None = None) -> None: ...


class Loss(Part):
    class_weights: ClassWeights | None = None
    label_smoothing: Fraction = 0.0

    # The activation that turns logits into predictions, for a loss that works on logits.
    link: ClassVar[type[Activation] | None] = None

    def forward(self, plan: Plan, output: Array, target: Array) -> Array:
        """Tally the loss, and return the gradient of its mean over the batch with respect to `output`."""
        weights = self._row_weights(plan, target)
        if smoothing := self.label_smoothing:
            choices = 2 if self.link is Sigmoid else max(2, len(target))
            target = plan.add(plan.multiply(target, 1 - smoothing), smoothing / choices)

        def tally(factor: float, a: Array, b: Array | None = None) -> None:
            plan.tally(Term.LOSS, factor, a if weights is None else plan.multiply(a, weights), b)

        gradient = self.measure(plan, output, target, tally)
        scale = 1 / plan.batch_rows if weights is None else plan.divide(weights, plan.batch_rows)
        return plan.multiply(gradient, scale, out=gradient)

    def _row_weights(self, plan: Plan, target: Array) -> Array | None:
        """(1, rows): each row's weight, looked up by its one-hot target. The weights are in class order."""
        if not isinstance(self.class_weights, dict):
            return None
        weights = list(self.class_weights.values())
        if len(target) == 1:
            return plan.add(plan.multiply(target, weights[1] - weights[0]), weights[0])
        return plan.matmul(plan.constant(np.array([weights])), target)

    @abstractmethod
    def measure(self, plan: Plan, output: Array, target: Array, tally: Tally) -> Array:
        """Tally the rows' losses and return their gradients, leaving `output` as it is."""


class SquaredError(Loss):
    """½ Σ (a − y)²"""

    type: Literal["squared_error"] = "squared_error"

    def measure(self, plan: Plan, output: Array, target: Array, tally: Tally) -> Array:
        error = plan.subtract(output, target)
        tally(0.5, error, error)
        return error


class AbsoluteError(Loss):
    """Σ |a − y|"""

    type: Literal["absolute_error"] = "absolute_error"

    def measure(self, plan: Plan, output: Array, target: Array, tally: Tally) -> Array:
        error = plan.subtract(output, target)
        sign = plan.kink(plan.sign(error))
        tally(1, sign, error)
        return plan.copy(sign, error)


class Huber(Loss):
    """Σ of ½ e² where |e| ≤ delta, and delta (|e| − ½ delta) beyond, with e = a − y."""

    type: Literal["huber"] = "huber"
    delta: Positive = 1.0

    def measure(self, plan: Plan, output: Array, target: Array, tally: Tally) -> Array:
        error = plan.subtract(output, target)
        clipped = plan.maximum(error, -self.delta)
        plan.minimum(clipped, self.delta, out=clipped)
        plan.kink(plan.equal(clipped, error))
        tally(1, clipped, error)
        tally(-0.5, clipped, clipped)
        return clipped


class CrossEntropy(Loss):
    """−Σ y ln softmax(z), from logits."""

    type: Literal["cross_entropy"] = "cross_entropy"
    link = Softmax

    def measure(self, plan: Plan, output: Array, target: Array, tally: Tally) -> Array:
        p, shifted, total = softmax(plan, output)
        tally(1, plan.log(total, out=total))
        tally(-1, target, shifted)
        return plan.subtract(p, target, out=p)


class BinaryCrossEntropy(Loss):
    """−Σ [y ln sigmoid(z) + (1 − y) ln(1 − sigmoid(z))], from logits."""

    type: Literal["binary_cross_entropy"] = "binary_cross_entropy"
    link = Sigmoid

    def measure(self, plan: Plan, output: Array, target: Array, tally: Tally) -> Array:
        losses, scratch = softplus(plan, output), plan.multiply(output, target)
        tally(1, plan.subtract(losses, scratch, out=losses))
        return plan.subtract(sigmoid(plan, output, out=scratch), target, out=scratch)


LOSSES: Registry[Loss] = Registry("loss", SquaredError, AbsoluteError, Huber, CrossEntropy, BinaryCrossEntropy)
AnyLoss = Annotated[Loss, LOSSES]
