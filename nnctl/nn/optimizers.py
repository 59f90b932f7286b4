"""Update rules. Each says what state it keeps for a parameter, and in which direction that parameter moves."""

from abc import abstractmethod
from types import SimpleNamespace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from nnctl.nn.context import Gradients
from nnctl.ops.arrays import Array
from nnctl.settings import Component, Count, Fraction, NonNegative, Positive, Registry, Switch

State = SimpleNamespace  # one parameter's, under the names that PyTorch has for it


class Optimizer(Component):
    """How the weights follow their gradient."""

    @property
    @abstractmethod
    def state_size(self) -> int:
        """How many times the weights' memory its state takes."""


class Lbfgs(Optimizer):
    """SciPy's L-BFGS on the whole training set. An epoch is one iteration."""

    type: Literal["lbfgs"] = "lbfgs"
    history: Count = Field(default=10, description="How many past steps shape the next.")

    @property
    def state_size(self) -> int:
        return 4 * self.history + 10  # in float64: two vectors for each past step, and a few more


class Descent(Optimizer):
    """A rule that moves the weights once for each batch: w −= lr · direction."""

    lr: NonNegative
    clip_norm: Positive | None = Field(default=None, description="Shrink the whole gradient to this length at most.")
    clip_value: Positive | None = Field(default=None, description="Keep each entry of the gradient within ± this.")

    @abstractmethod
    def state_names(self) -> tuple[str, ...]: ...

    @property
    def state_size(self) -> int:
        return len(self.state_names())

    def clipped(self, gradients: Gradients) -> Gradients:
        if limit := self.clip_value:
            gradients = {name: np.clip(g, -limit, limit) for name, g in gradients.items()}
        if limit := self.clip_norm:
            norm = np.sqrt(sum((g**2).sum() for g in gradients.values()))
            factor = limit / np.maximum(norm, limit)
            gradients = {name: factor * g for name, g in gradients.items()}
        return gradients

    def decay(self, weight: Array, lr: float) -> None:
        """What happens to weights, but not to biases, before they move."""

    @abstractmethod
    def direction(self, g: Array, state: State, step: float) -> Array:
        """Also brings the state up to date. Steps count from 1."""


class Sgd(Descent):
    """b = momentum · b + g; w −= lr · b. With `nesterov`, w −= lr (g + momentum · b)."""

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
        return ("momentum_buffer",) if self.momentum else ()

    def direction(self, g: Array, state: State, step: float) -> Array:
        if not self.momentum:
            return g
        b: Array = state.momentum_buffer
        b[...] = self.momentum * b + g
        return g + self.momentum * b if self.nesterov else b


class Adagrad(Descent):
    """c += g²; w −= lr · g / √(c + eps)."""

    type: Literal["adagrad"] = "adagrad"
    lr: NonNegative = 0.01
    eps: Positive = 1e-8

    def state_names(self) -> tuple[str, ...]:
        return ("sum",)

    def direction(self, g: Array, state: State, step: float) -> Array:
        state.sum += g**2
        scaled: Array = g / np.sqrt(state.sum + self.eps)
        return scaled


class Rmsprop(Descent):
    """v = alpha · v + (1 − alpha) g²; b = momentum · b + g / (√v + eps); w −= lr · b."""

    type: Literal["rmsprop"] = "rmsprop"
    lr: NonNegative = 0.01
    alpha: Fraction = 0.99
    eps: Positive = 1e-8
    momentum: Fraction = 0.0

    def state_names(self) -> tuple[str, ...]:
        return ("square_avg", "momentum_buffer") if self.momentum else ("square_avg",)

    def direction(self, g: Array, state: State, step: float) -> Array:
        v = state.square_avg
        v[...] = self.alpha * v + (1 - self.alpha) * g**2
        scaled: Array = g / (np.sqrt(v) + self.eps)
        if not self.momentum:
            return scaled
        b: Array = state.momentum_buffer
        b[...] = self.momentum * b + scaled
        return b


class _Moments(Descent):
    lr: NonNegative = 0.001
    betas: list[Fraction] = Field(default=[0.9, 0.999], min_length=2, max_length=2)
    eps: Positive = 1e-8

    def state_names(self) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq")

    def direction(self, g: Array, state: State, step: float) -> Array:
        beta1, beta2 = self.betas
        m, v = state.exp_avg, state.exp_avg_sq
        m[...] = beta1 * m + (1 - beta1) * g
        v[...] = beta2 * v + (1 - beta2) * g**2
        m_hat: Array = m / (1 - beta1**step)
        v_hat: Array = v / (1 - beta2**step)
        return m_hat / (np.sqrt(v_hat) + self.eps)


class Adam(_Moments):
    """w −= lr · m̂ / (√v̂ + eps), with m̂ and v̂ the bias-corrected running means of g and g²."""

    type: Literal["adam"] = "adam"


class AdamW(_Moments):
    """Adam, after weights (not biases) shrink by the factor 1 − lr · weight_decay."""

    type: Literal["adamw"] = "adamw"
    weight_decay: NonNegative = 0.01

    def decay(self, weight: Array, lr: float) -> None:
        weight *= 1 - lr * self.weight_decay


OPTIMIZERS: Registry[Optimizer] = Registry("optimizer", Sgd, Adagrad, Rmsprop, Adam, AdamW, Lbfgs, default="adam")
AnyOptimizer = Annotated[Optimizer, OPTIMIZERS]
