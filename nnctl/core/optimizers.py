"""Update rules. Each says what state it keeps, and how a block of weights moves.

An update is bound by passes over memory, so constants are folded into per-step coefficients and
the gradient's own buffer serves as scratch.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from nnctl.core.arrays import Array
from nnctl.core.planning.plan import Plan
from nnctl.settings import Count, Fraction, NonNegative, Part, Positive, Registry, Switch


class Optimizer(Part):
    """How the weights follow their gradient."""

    @property
    @abstractmethod
    def footprint(self) -> int:
        """How many times the weights' memory its state takes."""


class Lbfgs(Optimizer):
    """SciPy's L-BFGS on the whole training set. An epoch is one iteration."""

    type: Literal["lbfgs"] = "lbfgs"
    history: Count = Field(default=10, description="How many past steps shape the next.")

    @property
    def footprint(self) -> int:
        return 4 * self.history + 10  # in float64: two vectors for each past step, and a few more


class Descent(Optimizer):
    """A rule that moves the weights once for each batch."""

    lr: NonNegative
    clip_norm: Positive | None = Field(default=None, description="Shrink the whole gradient to this length at most.")
    clip_value: Positive | None = Field(default=None, description="Keep each entry of the gradient within ± this.")

    @abstractmethod
    def state_names(self) -> tuple[str, ...]: ...

    @property
    def footprint(self) -> int:
        return len(self.state_names())

    def coefficients(self, lr: float, step: int) -> tuple[float, ...]:
        """The numbers that `update` needs afresh at each step, counted from 1."""
        return (lr,)

    @abstractmethod
    def update(self, plan: Plan, w: Array, g: Array, state: Sequence[Array], now: Sequence[Array]) -> None:
        """Move `w`. `now` holds the step's coefficients, and `g` may be overwritten."""

    def decay(self, plan: Plan, w: Array, now: Sequence[Array]) -> None:
        """What happens to weights, but not to biases, before `update`."""


def _decayed_sum(plan: Plan, total: Array, decay: float, term: Array) -> Array:
    return plan.add(plan.multiply(total, decay, out=total), term, out=total)


def _descend(plan: Plan, w: Array, direction: Array, lr: Array, scratch: Array) -> None:
    plan.subtract(w, plan.multiply(direction, lr, out=scratch), out=w)


class Sgd(Descent):
    """v = momentum · v + g; w −= lr · v. With `nesterov`, w −= lr (g + momentum · v)."""

    type: Literal["sgd"] = "sgd"
    lr: NonNegative = 0.01
    momentum: Fraction = 0.0
    nesterov: Switch = False

    @model_validator(mode="after")
    def _nesterov_needs_momentum(self) -> Self:
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov needs a momentum above 0, such as 0.9")
        return self

    def state_names(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def update(self, plan: Plan, w: Array, g: Array, state: Sequence[Array], now: Sequence[Array]) -> None:
        direction = _decayed_sum(plan, state[0], self.momentum, g) if self.momentum else g
        if self.nesterov:
            direction = plan.add(g, plan.multiply(direction, self.momentum, out=plan.scratch(g)), out=g)
        _descend(plan, w, direction, now[0], g)


class Adagrad(Descent):
    """c += g²; w −= lr · g / √(c + eps)."""

    type: Literal["adagrad"] = "adagrad"
    lr: NonNegative = 0.01
    eps: Positive = 1e-8

    def state_names(self) -> tuple[str, ...]:
        return ("squares",)

    def update(self, plan: Plan, w: Array, g: Array, state: Sequence[Array], now: Sequence[Array]) -> None:
        (squares,), root = state, plan.scratch(g)
        plan.add(squares, plan.square(g, out=root), out=squares)
        plan.sqrt(plan.add(squares, self.eps, out=root), out=root)
        _descend(plan, w, plan.divide(g, root, out=g), now[0], g)


class Rmsprop(Descent):
    """v = alpha · v + (1 − alpha) g²; b = momentum · b + g / (√v + eps); w −= lr · b."""

    type: Literal["rmsprop"] = "rmsprop"
    lr: NonNegative = 0.01
    alpha: Fraction = 0.99
    eps: Positive = 1e-8
    momentum: Fraction = 0.0

    def state_names(self) -> tuple[str, ...]:
        return ("squares", "velocity") if self.momentum else ("squares",)

    def coefficients(self, lr: float, step: int) -> tuple[float, ...]:
        return (lr / math.sqrt(1 - self.alpha),)  # `squares` holds v / (1 − alpha)

    def update(self, plan: Plan, w: Array, g: Array, state: Sequence[Array], now: Sequence[Array]) -> None:
        root = plan.scratch(g)
        plan.sqrt(_decayed_sum(plan, state[0], self.alpha, plan.square(g, out=root)), out=root)
        direction = plan.divide(g, plan.add(root, self.eps / math.sqrt(1 - self.alpha), out=root), out=g)
        if self.momentum:
            direction = _decayed_sum(plan, state[1], self.momentum, direction)
        _descend(plan, w, direction, now[0], g)


class _Moments(Descent):
    lr: NonNegative = 0.001
    betas: list[Fraction] = Field(default=[0.9, 0.999], min_length=2, max_length=2)
    eps: Positive = 1e-8

    def state_names(self) -> tuple[str, ...]:
        return ("gradients", "squares")  # m / (1 − β₁) and v / (1 − β₂)

    def coefficients(self, lr: float, step: int) -> tuple[float, ...]:
        first, second = self.betas
        root_scale = math.sqrt((1 - second) / (1 - second**step))
        return lr * (1 - first) / (1 - first**step) / root_scale, self.eps / root_scale

    def update(self, plan: Plan, w: Array, g: Array, state: Sequence[Array], now: Sequence[Array]) -> None:
        gradients = _decayed_sum(plan, state[0], self.betas[0], g)
        squares = _decayed_sum(plan, state[1], self.betas[1], plan.square(g, out=g))
        root = plan.add(plan.sqrt(squares, out=g), now[1], out=g)
        _descend(plan, w, plan.divide(gradients, root, out=g), now[0], g)


class Adam(_Moments):
    """w −= lr · m̂ / (√v̂ + eps), with m̂ and v̂ the bias-corrected running means of g and g²."""

    type: Literal["adam"] = "adam"


class AdamW(_Moments):
    """Adam, after weights (not biases) shrink by the factor 1 − lr · weight_decay."""

    type: Literal["adamw"] = "adamw"
    weight_decay: NonNegative = 0.01

    def coefficients(self, lr: float, step: int) -> tuple[float, ...]:
        return *super().coefficients(lr, step), 1 - lr * self.weight_decay

    def decay(self, plan: Plan, w: Array, now: Sequence[Array]) -> None:
        plan.multiply(w, now[2], out=w)


OPTIMIZERS: Registry[Optimizer] = Registry("optimizer", Sgd, Adagrad, Rmsprop, Adam, AdamW, Lbfgs, default="adam")
AnyOptimizer = Annotated[Optimizer, OPTIMIZERS]
