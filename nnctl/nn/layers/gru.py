from typing import ClassVar, Literal

import numpy as np

from nnctl.nn.activations import sigmoid
from nnctl.nn.layers.recurrent import Recurrent, gates_of
from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array
from nnctl.ops.scan import Arrays


class Gru(Recurrent):
    """A gated recurrent unit, as PyTorch has it: n = tanh(x Wₙ + bₙ + r (h Uₙ + cₙ)), and h = (1 − z) n + z h."""

    type: Literal["gru"] = "gru"

    gates = 3
    states = 1
    onnx_gates = (1, 0, 2)
    onnx_attributes: ClassVar[dict[str, int]] = {"linear_before_reset": 1}

    def biases(self, units: int, prefix: str) -> list[Parameter]:
        return [Parameter(prefix + key, (3 * units,)) for key in ("bias", "recurrent_bias")]

    def step(self, from_input: Array, from_state: Array, state: Arrays) -> tuple[Arrays, Arrays]:
        (h,) = state
        input_r, input_z, input_n = gates_of(from_input, 3)
        state_r, state_z, state_n = gates_of(from_state, 3)
        r = sigmoid(input_r + state_r)
        z = sigmoid(input_z + state_z)
        n = np.tanh(input_n + r * state_n)
        return [(1 - z) * n + z * h], [r, z, n, state_n]

    def step_back(self, d_state: Arrays, h: Array, saved: Arrays) -> tuple[Array, Array, list[Array | None]]:
        (dh,) = d_state
        r, z, n, state_n = saved
        dn = dh * (1 - z) * (1 - n**2)
        dz = dh * (h - n) * z * (1 - z)
        dr = dn * state_n * r * (1 - r)
        return np.concatenate([dr, dz, dn], axis=1), np.concatenate([dr, dz, dn * r], axis=1), [dh * z]
