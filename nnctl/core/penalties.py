"""The terms that are added to the loss: on weights, and on activations."""

from typing import Annotated

import numpy as np
from pydantic import Field

from nnctl.core.arrays import Array, blocks, by_channel
from nnctl.core.planning.plan import Backward, Plan, Term
from nnctl.settings import NonNegative, Settings


class Regularization(Settings):
    """Penalties on weights, never on biases: l1 Σ|W| + (l2/2) ΣW² + frobenius ‖W‖."""

    l1: NonNegative = 0.0
    l2: NonNegative = 0.0
    frobenius: NonNegative = 0.0

    def apply(self, plan: Plan, w: Array, gradient: Array) -> None:
        """Tally the penalty on one worker's flat part of a weight tensor, and add its gradient."""
        slope = plan.constant(np.array(self.l2))  # of the gradient, per unit of weight
        if self.l2:
            plan.tally(Term.WEIGHT_PENALTY, plan.batch_rows * self.l2 / 2, w, w)
        if self.frobenius:
            squares = plan.inner(w, w)
            norm = plan.maximum(plan.sqrt(plan.sum_over_workers(squares)), float(np.finfo(plan.dtype).eps) ** 2)
            plan.tally(Term.WEIGHT_PENALTY, plan.batch_rows * self.frobenius, plan.divide(squares, norm))
            slope = plan.add(plan.divide(self.frobenius, norm), slope)
        if self.l1:
            sign = plan.kink(plan.sign(w))
            plan.tally(Term.WEIGHT_PENALTY, plan.batch_rows * self.l1, sign, w)
        for block in blocks(w.size):
            g, term = gradient[block], plan.scratch(w[block])
            if self.l2 or self.frobenius:
                plan.add(g, plan.multiply(w[block], slope, out=term), out=g)
            if self.l1:
                plan.add(g, plan.multiply(sign[block], self.l1, out=term), out=g)


class Sparsity(Settings):
    """weight · Σ units KL(target ‖ mean activation over the batch). Needs activations inside (0, 1)."""

    target: Annotated[float, Field(gt=0, lt=1)]
    weight: NonNegative

    def forward(self, plan: Plan, a: Array) -> Backward:
        rho, eps = self.target, float(np.finfo(plan.dtype).eps)
        count = by_channel(a)[:, 0].size // plan.rows * plan.batch_rows
        mean = plan.divide(plan.sum_over_workers(plan.sum_per_channel(a)), count)
        mean = plan.minimum(plan.maximum(mean, eps), 1 - eps)  # a saturated unit keeps a finite penalty
        on, off = plan.divide(rho, mean), plan.divide(1 - rho, plan.subtract(1, mean))
        divergence = plan.add(plan.multiply(plan.log(on), rho), plan.multiply(plan.log(off), 1 - rho))
        plan.tally(Term.SPARSITY_PENALTY, plan.rows * self.weight, divergence)

        def backward(da: Array) -> Array:
            slope = plan.multiply(plan.subtract(off, on), self.weight / count)
            plan.add(by_channel(da), slope[:, None], out=by_channel(da))
            return da

        return backward


class Activity(Settings):
    """The mean over rows of l1 Σ|A| + (l2/2) ΣA²: sparsity for units that KL cannot serve."""

    l1: NonNegative = 0.0
    l2: NonNegative = 0.0

    def forward(self, plan: Plan, a: Array) -> Backward:
        slopes = []
        if self.l1:
            sign = plan.kink(plan.sign(a))
            plan.tally(Term.SPARSITY_PENALTY, self.l1, sign, a)
            slopes.append(plan.multiply(sign, self.l1 / plan.batch_rows))
        if self.l2:
            plan.tally(Term.SPARSITY_PENALTY, self.l2 / 2, a, a)
            slopes.append(plan.multiply(a, self.l2 / plan.batch_rows))

        def backward(da: Array) -> Array:
            for slope in slopes:
                plan.add(da, slope, out=da)
            return da

        return backward
