import math
from typing import Literal

import numpy as np

from nnctl.nn.context import Backward, Context, Params
from nnctl.nn.layers.base import Layer, Node
from nnctl.nn.onnx_graph import Graph
from nnctl.nn.randomness import SPAN
from nnctl.ops.arrays import Array
from nnctl.settings import Positive


class GaussianNoise(Layer):
    """In training, adds normal noise of the given deviation."""

    type: Literal["gaussian_noise"] = "gaussian_noise"
    deviation: Positive = 0.1

    @property
    def is_random(self) -> bool:
        return True

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        if not context.training:
            return x, lambda dy: (dy, {})
        # Box and Muller: √(−2 ln u) cos(2π v) is normal, for u and v uniform in (0, 1].
        u, v = ((bits.per_row(x.shape).astype(x.dtype) + 1) / SPAN for bits in (context.random, context.random.other()))
        noise = np.sqrt(-2 * np.log(u)) * np.cos(2 * math.pi * v)
        return x + self.deviation * noise, lambda dy: (dy, {})

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return x
