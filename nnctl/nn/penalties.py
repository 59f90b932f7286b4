"""The terms that are added to the loss: on weights, and on activations."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from nnctl.nn.context import Backward, Context, Gradients
from nnctl.ops.arrays import Array
from nnctl.settings import NonNegative, Settings


class _Norms(Settings):
    l1: NonNegative = 0.0
    l2: NonNegative = 0.0

    def value(self, x: Array) -> Any:
        """l1 Σ|x| + (l2/2) Σx². A term whose factor is 0 costs nothing."""
        return (self.l1 and self.l1 * np.abs(x).sum()) + (self.l2 and self.l2 / 2 * (x**2).sum())

    def gradient(self, x: Array) -> Any:
        return (self.l1 and self.l1 * np.sign(x)) + (self.l2 and self.l2 * x)


class Regularization(_Norms):
    """Penalties on weights, never on biases: l1 Σ|W| + (l2/2) ΣW² + frobenius ‖W‖."""

    frobenius: NonNegative = 0.0

    def forward(self, weight: Array) -> tuple[Array, Array]:
        """The penalty, and its gradient."""
        if not self.frobenius:
            return self.value(weight), self.gradient(weight)
        norm = np.sqrt((weight**2).sum())
        slope = self.frobenius / np.maximum(norm, np.finfo(weight.dtype).eps ** 2)
        return self.value(weight) + self.frobenius * norm, self.gradient(weight) + slope * weight


class Activity(_Norms):
    """The mean over rows of l1 Σ|A| + (l2/2) ΣA²: sparsity for units that KL cannot serve."""

    def forward(self, a: Array, context: Context) -> tuple[Array, Backward]:
        """The penalty summed over these rows, and what it does to the gradient of `a`."""
        return self.value(a), lambda da: (da + self.gradient(a) / context.batch_size, {})


class Sparsity(Settings):
    """weight · Σ units KL(target ‖ mean activation over the batch). Needs activations inside (0, 1)."""

    target: Annotated[float, Field(gt=0, lt=1)]
    weight: NonNegative

    def forward(self, a: Array, context: Context) -> tuple[Array, Backward]:
        rho, eps = self.target, np.finfo(a.dtype).eps
        mean = np.clip(context.mean_per_channel(a), eps, 1 - eps)  # a saturated unit keeps a finite penalty
        divergence = rho * np.log(rho / mean) + (1 - rho) * np.log((1 - rho) / (1 - mean))

        def backward(da: Array) -> tuple[Array, Gradients]:
            d_mean = self.weight * ((1 - rho) / (1 - mean) - rho / mean)
            return da + d_mean / context.values_per_channel(a), {}

        return len(a) * self.weight * divergence.sum(), backward
