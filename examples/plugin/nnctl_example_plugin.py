"""One plug-in of each kind. pyproject.toml makes them known to nnctl."""

from typing import Literal

import numpy as np

from nnctl import plugins


class Gain(plugins.ParametricLayer):
    """Multiplies each unit or channel by a learned factor."""

    type: Literal["gain"] = "gain"
    start: plugins.Positive = 1.0

    def own_parameters(self, node):
        return [plugins.Parameter("factor", node.output_shape[-1:], self.start)]

    def forward(self, params, x, context):
        def backward(dy):
            return dy * params.factor, {"factor": plugins.sum_per_channel(dy * x)}

        return x * params.factor, backward

    def export(self, graph, x, node):
        """In ONNX, channels come before the spatial axes."""
        spatial_axes = len(node.output_shape) - 1
        return graph("Mul", x, graph.value(node.parameters[0]).reshape(-1, *[1] * spatial_axes))


class Softsign(plugins.Activation):
    """z / (1 + |z|)"""

    type: Literal["softsign"] = "softsign"
    bounds = (-1.0, 1.0)
    onnx_operator = "Softsign"

    def forward(self, params, z):
        divisor = 1 + np.abs(z)
        return z / divisor, lambda da: (da / divisor**2, {})


class LogCosh(plugins.Loss):
    """Σ ln cosh(a − y)"""

    type: Literal["log_cosh"] = "log_cosh"

    def elementwise(self, output, target):
        error = output - target
        size = np.abs(error)
        return size + np.log((1 + np.exp(-2 * size)) / 2), np.tanh(error)


class Lion(plugins.Descent):
    """w −= lr · sign(beta1 · m + (1 − beta1) g); m = beta2 · m + (1 − beta2) g."""

    type: Literal["lion"] = "lion"
    lr: plugins.NonNegative = 0.0001
    beta1: plugins.Fraction = 0.9
    beta2: plugins.Fraction = 0.99

    def state_names(self):
        return ("exp_avg",)

    def direction(self, g, state, step):
        m = state.exp_avg
        sign = np.sign(self.beta1 * m + (1 - self.beta1) * g)
        m[...] = self.beta2 * m + (1 - self.beta2) * g
        return sign


class Triangular(plugins.Schedule):
    """From lr down to 0 and up again, once in each period."""

    type: Literal["triangular"] = "triangular"
    period: plugins.Duration

    def curve(self, lr, clock):
        return lr * abs(1 - 2 * (clock.elapsed(self.period) % 1))
