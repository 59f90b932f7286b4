"""Activation functions, A = f(Z). Each overwrites Z with A, and its backward overwrites dA with dZ."""

import math
from abc import abstractmethod
from typing import Annotated, ClassVar, Literal

import numpy as np

from nnctl.core.arrays import Array, by_channel
from nnctl.core.graph import Graph
from nnctl.core.parameters import Tensor
from nnctl.core.planning.plan import Backward, Plan
from nnctl.settings import Fraction, Part, Positive, Registry

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)


def sigmoid(plan: Plan, z: Array, out: Array | None = None) -> Array:
    """(1 + tanh(z/2)) / 2, which cannot overflow or leave denormal numbers behind."""
    a = plan.multiply(z, 0.5, out=out)
    plan.tanh(a, out=a)
    plan.multiply(a, 0.5, out=a)
    return plan.add(a, 0.5, out=a)


def positive_part(plan: Plan, z: Array, out: Array | None = None) -> Array:
    # NumPy vectorises `maximum` against an array of zeros, but not against the number.
    return plan.maximum(z, plan.zeros(z), out=out)


def softplus(plan: Plan, z: Array, out: Array | None = None) -> Array:
    """ln(1 + e^z), as max(z, 0) + ln(1 + e^-|z|)."""
    tail = plan.absolute(z)
    plan.log1p(plan.exp(plan.negative(tail, out=tail), out=tail), out=tail)
    a = positive_part(plan, z, out)
    return plan.add(a, tail, out=a)


def softmax(plan: Plan, z: Array, out: Array | None = None) -> tuple[Array, Array, Array]:
    """Over the next-to-last axis. Returns the probabilities, z - max z, and Σ e^(z - max z)."""
    peak = plan.array((*z.shape[:-2], 1, z.shape[-1]))
    plan.call(np.maximum.reduce, z, -2, None, peak, True)
    shifted = plan.subtract(z, peak)
    p = plan.exp(shifted, out=out)
    total = plan.matmul(plan.ones(z.shape[-2])[None], p)
    return plan.divide(p, total, out=p), shifted, total


class Activation(Part):
    bounds: ClassVar[Bounds] = UNBOUNDED
    non_decreasing: ClassVar[bool] = True  # and element by element

    def tensors(self, channels: int) -> list[Tensor]:
        return []

    @abstractmethod
    def forward(self, plan: Plan, z: Array, tensors: list[Tensor]) -> Backward: ...

    @abstractmethod
    def export(self, graph: Graph, z: str, tensors: list[Tensor], axes: int) -> str:
        """`axes` counts those of a row, its channels among them."""


class Linear(Activation):
    """z"""

    type: Literal["linear"] = "linear"

    def forward(self, plan: Plan, z: Array, tensors: list[Tensor]) -> Backward:
        return lambda da: da

    def export(self, graph: Graph, z: str, tensors: list[Tensor], axes: int) -> str:
        return z


class Sigmoid(Activation):
    """1 / (1 + e^-z)"""

    type: Literal["sigmoid"] = "sigmoid"
    bounds = (0.0, 1.0)

    def forward(self, plan: Plan, z: Array, tensors: list[Tensor]) -> Backward:
        a = sigmoid(plan, z, out=z)
        return lambda da: plan.multiply(plan.multiply(da, a, out=da), plan.subtract(1, a, out=plan.scratch(a)), out=da)

    def export(self, graph: Graph, z: str, tensors: list[Tensor], axes: int) -> str:
        return graph("Sigmoid", z)


class Tanh(Activation):
    """tanh z"""

    type: Literal["tanh"] = "tanh"
    bounds = (-1.0, 1.0)

    def forward(self, plan: Plan, z: Array, tensors: list[Tensor]) -> Backward:
        a = plan.tanh(z, out=z)

        def backward(da: Array) -> Array:
            square = plan.square(a, out=plan.scratch(a))
            return plan.multiply(da, plan.subtract(1, square, out=square), out=da)

        return backward

    def export(self, graph: Graph, z: str, tensors: list[Tensor], axes: int) -> str:
        return graph("Tanh", z)


class Relu(Activation):
    """max(z, 0)"""

    type: Literal["relu"] = "relu"
    bounds = (0.0, math.inf)

    def forward(self, plan: Plan, z: Array, tensors: list[Tensor]) -> Backward:
        a = positive_part(plan, z, out=z)
        return lambda da: plan.multiply(da, plan.copy(plan.kink(plan.greater(a, 0)), plan.scratch(a)), out=da)

    def export(self, graph: Graph, z: str, tensors: list[Tensor], axes: int) -> str:
        return graph("Relu", z)


class LeakyRelu(Activation):
    """max(z, slope · z)"""

    type: Literal["leaky_relu"] = "leaky_relu"
    slope: Fraction = 0.01

    def forward(self, plan: Plan, z: Array, tensors: list[Tensor]) -> Backward:
        scratch = plan.multiply(z, self.slope)
        a = plan.maximum(z, scratch, out=z)

        def backward(da: Array) -> Array:
            slope = plan.copy(plan.kink(plan.greater(a, 0)), scratch)
            plan.add(plan.multiply(slope, 1 - self.slope, out=slope), self.slope, out=slope)
            return plan.multiply(da, slope, out=da)

        return backward

    def export(self, graph: Graph, z: str, tensors: list[Tensor], axes: int) -> str:
        return graph("LeakyRelu", z, alpha=self.slope)


class Prelu(Activation):
    """max(z, 0) + slope · min(z, 0), with a learned slope for each unit or channel."""

    type: Literal["prelu"] = "prelu"
    non_decreasing = False

    def tensors(self, channels: int) -> list[Tensor]:
        return [Tensor("slope", (channels,), 0.25)]

    def forward(self, plan: Plan, z: Array, tensors: list[Tensor]) -> Backward:
        (slope,) = tensors
        bend = plan.subtract(slope.of(plan.values)[:, None], 1)  # A = Z + (slope - 1) min(Z, 0)
        below = plan.minimum(z, plan.zeros(z))
        scratch = plan.like(z)
        plan.multiply(by_channel(below), bend, out=by_channel(scratch))
        plan.add(z, scratch, out=z)

        def backward(da: Array) -> Array:
            if slope.trainable:
                plan.sum_per_channel(plan.multiply(da, below, out=scratch), out=slope.of(plan.gradients))
            plan.multiply(da, plan.kink(plan.less(below, 0)), out=scratch)
            plan.multiply(by_channel(scratch), bend, out=by_channel(scratch))
            return plan.add(da, scratch, out=da)

        return backward

    def export(self, graph: Graph, z: str, tensors: list[Tensor], axes: int) -> str:
        return graph("PRelu", z, graph.value(tensors[0]).reshape(-1, *[1] * (axes - 1)))


class Elu(Activation):
    """z above 0, and alpha (e^z - 1) below."""

    type: Literal["elu"] = "elu"
    alpha: Positive = 1.0

    def forward(self, plan: Plan, z: Array, tensors: list[Tensor]) -> Backward:
        below = plan.minimum(z, plan.zeros(z))
        plan.multiply(plan.expm1(below, out=below), self.alpha, out=below)
        a = plan.add(positive_part(plan, z, out=z), below, out=z)

        def backward(da: Array) -> Array:
            # The slope is 1 above zero, and alpha e^z = below + alpha elsewhere.
            slope = plan.copy(plan.kink(plan.greater(a, 0)))
            plan.add(plan.multiply(slope, 1 - self.alpha, out=slope), self.alpha, out=slope)
            return plan.multiply(da, plan.add(slope, below, out=slope), out=da)

        return backward

    def export(self, graph: Graph, z: str, tensors: list[Tensor], axes: int) -> str:
        return graph("Elu", z, alpha=self.alpha)


class Softplus(Activation):
    """ln(1 + e^z)"""

    type: Literal["softplus"] = "softplus"
    bounds = (0.0, math.inf)

    def forward(self, plan: Plan, z: Array, tensors: list[Tensor]) -> Backward:
        a = softplus(plan, z, out=z)

        def backward(da: Array) -> Array:
            slope = plan.negative(a)  # sigmoid(z) = 1 - e^-a
            plan.negative(plan.expm1(slope, out=slope), out=slope)
            return plan.multiply(da, slope, out=da)

        return backward

    def export(self, graph: Graph, z: str, tensors: list[Tensor], axes: int) -> str:
        return graph("Softplus", z)


def _gated(plan: Plan, z: Array, u: Array, du_dz: Array | None) -> Backward:
    """A = Z · s with s = sigmoid(u), whose slope is s + A (1 - s) du/dz."""
    gate = sigmoid(plan, u)
    a = plan.multiply(z, gate, out=z)

    def backward(da: Array) -> Array:
        slope = plan.subtract(1, gate)
        plan.multiply(slope, a, out=slope)
        if du_dz is not None:
            plan.multiply(slope, du_dz, out=slope)
        return plan.multiply(da, plan.add(slope, gate, out=slope), out=da)

    return backward


class Gelu(Activation):
    """z (1 + tanh(√(2/π) (z + 0.044715 z³))) / 2"""

    type: Literal["gelu"] = "gelu"
    non_decreasing = False

    def forward(self, plan: Plan, z: Array, tensors: list[Tensor]) -> Backward:
        linear = 2 * math.sqrt(2 / math.pi)  # u = linear z + cubic z³
        curve = plan.square(z)
        plan.multiply(curve, 0.044715 * linear, out=curve)
        u = plan.add(curve, linear)
        plan.multiply(u, z, out=u)
        du_dz = plan.add(plan.multiply(curve, 3, out=curve), linear, out=curve)
        return _gated(plan, z, u, du_dz)

    def export(self, graph: Graph, z: str, tensors: list[Tensor], axes: int) -> str:
        cubic = graph("Mul", z, graph("Add", graph("Mul", graph("Mul", z, z), 0.044715), 1.0))
        return graph("Mul", z, graph("Sigmoid", graph("Mul", cubic, 2 * math.sqrt(2 / math.pi))))


class Silu(Activation):
    """z · sigmoid(z)"""

    type: Literal["silu"] = "silu"
    non_decreasing = False

    def forward(self, plan: Plan, z: Array, tensors: list[Tensor]) -> Backward:
        return _gated(plan, z, z, None)

    def export(self, graph: Graph, z: str, tensors: list[Tensor], axes: int) -> str:
        return graph("Mul", z, graph("Sigmoid", z))


class Softmax(Activation):
    """e^z / Σ e^z, over a row's units or a pixel's channels."""

    type: Literal["softmax"] = "softmax"
    bounds = (0.0, 1.0)
    non_decreasing = False

    def forward(self, plan: Plan, z: Array, tensors: list[Tensor]) -> Backward:
        p, scratch, _ = softmax(plan, by_channel(z), out=by_channel(z))

        def backward(da: Array) -> Array:
            dp = by_channel(da)
            mean = plan.matmul(plan.ones(p.shape[1])[None], plan.multiply(dp, p, out=scratch))
            plan.multiply(plan.subtract(dp, mean, out=dp), p, out=dp)
            return da

        return backward

    def export(self, graph: Graph, z: str, tensors: list[Tensor], axes: int) -> str:
        return graph("Softmax", z, axis=1)


ACTIVATIONS: Registry[Activation] = Registry(
    "activation", Linear, Sigmoid, Tanh, Relu, LeakyRelu, Prelu, Elu, Softplus, Gelu, Silu, Softmax
)
AnyActivation = Annotated[Activation, ACTIVATIONS]
