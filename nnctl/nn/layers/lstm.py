from typing import Literal

import numpy as np

from nnctl.nn.activations import sigmoid
from nnctl.nn.layers.recurrent import Recurrent, gates_of
from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array
from nnctl.ops.scan import Arrays


class Lstm(Recurrent):
    """Long short-term memory. With i, f, g, o from x W + h U + b: c = σ(f) c + σ(i) tanh g, and h = σ(o) tanh c."""

    type: Literal["lstm"] = "lstm"

    gates = 4
    states = 2
    onnx_gates = (0, 3, 1, 2)

    def biases(self, units: int, prefix: str) -> list[Parameter]:
        forget_little = np.repeat([0.0, 1.0, 0.0, 0.0], units)
        return [Parameter(f"{prefix}bias", forget_little.shape, lambda random, shape: forget_little)]

    def step(self, from_input: Array, from_state: Array, state: Arrays) -> tuple[Arrays, Arrays]:
        _, c = state
        i, f, g, o = map(np.add, gates_of(from_input, 4), gates_of(from_state, 4))
        i, f, g, o = sigmoid(i), sigmoid(f), np.tanh(g), sigmoid(o)
        new_c = f * c + i * g
        tanh_c = np.tanh(new_c)
        return [o * tanh_c, new_c], [i, f, g, o, c, tanh_c]

    def step_back(self, d_state: Arrays, h: Array, saved: Arrays) -> tuple[Array, Array, list[Array | None]]:
        dh, dc = d_state
        i, f, g, o, c, tanh_c = saved
        dc = dc + dh * o * (1 - tanh_c**2)
        di = dc * g * i * (1 - i)
        df = dc * c * f * (1 - f)
        dg = dc * i * (1 - g**2)
        do = dh * tanh_c * o * (1 - o)
        dz = np.concatenate([di, df, dg, do], axis=1)
        return dz, dz, [None, dc * f]
