"""Activation functions, a = f(z)."""

import math
from abc import abstractmethod
from typing import Annotated, ClassVar, Literal

import numpy as np

from nnctl.errors import InputError
from nnctl.nn.context import Backward, Gradients, Params, sum_per_channel
from nnctl.nn.onnx_graph import Graph
from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array
from nnctl.settings import Component, Fraction, Positive, Registry

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)
POSITIVE: Bounds = (math.ulp(0), math.inf)
GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def sigmoid(z: Array) -> Array:
    a: Array = 1 / (1 + np.exp(-z))
    return a


def softplus(z: Array) -> Array:
    """ln(1 + e^z), in a form that cannot overflow."""
    return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))


def log_softmax(z: Array) -> Array:
    shifted = z - z.max(axis=-1, keepdims=True)
    log_p: Array = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return log_p


class Activation(Component):
    bounds: ClassVar[Bounds] = UNBOUNDED
    onnx_operator: ClassVar[str | None] = None
    test_case: ClassVar[dict[str, object]] = {}  # settings for the gradient check

    def parameters(self, channels: int) -> list[Parameter]:
        return []

    @abstractmethod
    def forward(self, params: Params, z: Array) -> tuple[Array, Backward]: ...

    def export(self, graph: Graph, z: str, parameters: list[Parameter], axes: int) -> str:
        """`axes` counts those of a row, its channels among them."""
        if not self.onnx_operator:
            raise InputError(f"the activation {self.type!r} has no ONNX form, since its plug-in defines no `export`")
        return graph(self.onnx_operator, z)


class Linear(Activation):
    """z"""

    type: Literal["linear"] = "linear"

    def forward(self, params: Params, z: Array) -> tuple[Array, Backward]:
        return z, lambda da: (da, {})

    def export(self, graph: Graph, z: str, parameters: list[Parameter], axes: int) -> str:
        return z


class Sigmoid(Activation):
    """1 / (1 + e^-z)"""

    type: Literal["sigmoid"] = "sigmoid"
    bounds = (0.0, 1.0)
    onnx_operator = "Sigmoid"

    def forward(self, params: Params, z: Array) -> tuple[Array, Backward]:
        a = sigmoid(z)
        return a, lambda da: (da * a * (1 - a), {})


class Tanh(Activation):
    """tanh z"""

    type: Literal["tanh"] = "tanh"
    bounds = (-1.0, 1.0)
    onnx_operator = "Tanh"

    def forward(self, params: Params, z: Array) -> tuple[Array, Backward]:
        a = np.tanh(z)
        return a, lambda da: (da * (1 - a**2), {})


class Relu(Activation):
    """max(z, 0)"""

    type: Literal["relu"] = "relu"
    bounds = (0.0, math.inf)
    onnx_operator = "Relu"

    def forward(self, params: Params, z: Array) -> tuple[Array, Backward]:
        is_positive = z > 0
        return np.maximum(z, 0), lambda da: (da * is_positive, {})


class LeakyRelu(Activation):
    """max(z, slope · z)"""

    type: Literal["leaky_relu"] = "leaky_relu"
    slope: Fraction = 0.01

    def forward(self, params: Params, z: Array) -> tuple[Array, Backward]:
        is_positive = z > 0
        a = np.where(is_positive, z, self.slope * z)
        return a, lambda da: (np.where(is_positive, da, self.slope * da), {})

    def export(self, graph: Graph, z: str, parameters: list[Parameter], axes: int) -> str:
        return graph("LeakyRelu", z, alpha=self.slope)


class Prelu(Activation):
    """max(z, 0) + slope · min(z, 0), with a learned slope for each unit or channel."""

    type: Literal["prelu"] = "prelu"

    def parameters(self, channels: int) -> list[Parameter]:
        return [Parameter("slope", (channels,), 0.25)]

    def forward(self, params: Params, z: Array) -> tuple[Array, Backward]:
        def backward(da: Array) -> tuple[Array, Gradients]:
            dz = np.where(z < 0, params.slope * da, da)
            return dz, {"slope": sum_per_channel(da * np.minimum(z, 0))}

        return np.where(z < 0, params.slope * z, z), backward

    def export(self, graph: Graph, z: str, parameters: list[Parameter], axes: int) -> str:
        return graph("PRelu", z, graph.value(parameters[0]).reshape(-1, *[1] * (axes - 1)))


class Elu(Activation):
    """z above 0, and alpha (e^z - 1) below."""

    type: Literal["elu"] = "elu"
    alpha: Positive = 1.0

    def forward(self, params: Params, z: Array) -> tuple[Array, Backward]:
        a = np.where(z > 0, z, self.alpha * np.expm1(z))
        return a, lambda da: (np.where(a > 0, da, da * (a + self.alpha)), {})

    def export(self, graph: Graph, z: str, parameters: list[Parameter], axes: int) -> str:
        return graph("Elu", z, alpha=self.alpha)


class Softplus(Activation):
    """ln(1 + e^z)"""

    type: Literal["softplus"] = "softplus"
    bounds = (0.0, math.inf)
    onnx_operator = "Softplus"

    def forward(self, params: Params, z: Array) -> tuple[Array, Backward]:
        return softplus(z), lambda da: (da * sigmoid(z), {})


class Gelu(Activation):
    """z (1 + tanh(√(2/π) (z + 0.044715 z³))) / 2"""

    type: Literal["gelu"] = "gelu"

    def forward(self, params: Params, z: Array) -> tuple[Array, Backward]:
        gate = sigmoid(2 * GELU_SCALE * (z + GELU_CUBIC * z * z * z))  # (1 + tanh u) / 2 = sigmoid(2u)

        def backward(da: Array) -> tuple[Array, Gradients]:
            gate_slope = gate * (1 - gate) * 2 * GELU_SCALE * (1 + 3 * GELU_CUBIC * z**2)
            return da * (gate + z * gate_slope), {}

        return z * gate, backward

    def export(self, graph: Graph, z: str, parameters: list[Parameter], axes: int) -> str:
        cubic = graph("Mul", z, graph("Add", graph("Mul", graph("Mul", z, z), GELU_CUBIC), 1.0))
        return graph("Mul", z, graph("Sigmoid", graph("Mul", cubic, 2 * GELU_SCALE)))


class Silu(Activation):
    """z · sigmoid(z)"""

    type: Literal["silu"] = "silu"

    def forward(self, params: Params, z: Array) -> tuple[Array, Backward]:
        gate = sigmoid(z)
        a = z * gate
        return a, lambda da: (da * (gate + a * (1 - gate)), {})

    def export(self, graph: Graph, z: str, parameters: list[Parameter], axes: int) -> str:
        return graph("Mul", z, graph("Sigmoid", z))


class Exp(Activation):
    """e^z"""

    type: Literal["exp"] = "exp"
    bounds = POSITIVE
    onnx_operator = "Exp"

    def forward(self, params: Params, z: Array) -> tuple[Array, Backward]:
        a = np.exp(z)
        return a, lambda da: (da * a, {})


class Softmax(Activation):
    """e^z / Σ e^z, over a row's units or a pixel's channels."""

    type: Literal["softmax"] = "softmax"
    bounds = (0.0, 1.0)

    def forward(self, params: Params, z: Array) -> tuple[Array, Backward]:
        a = np.exp(log_softmax(z))
        return a, lambda da: (a * (da - (da * a).sum(axis=-1, keepdims=True)), {})

    def export(self, graph: Graph, z: str, parameters: list[Parameter], axes: int) -> str:
        return graph("Softmax", z, axis=1)


ACTIVATIONS: Registry[Activation] = Registry(
    "activation", Linear, Sigmoid, Tanh, Relu, LeakyRelu, Prelu, Elu, Softplus, Gelu, Silu, Exp, Softmax
)
AnyActivation = Annotated[Activation, ACTIVATIONS]
