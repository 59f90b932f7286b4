"""A network's parameters, as ranges of one flat buffer that gradients and optimizer state mirror."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

import numpy as np

from nnctl.nn.penalties import Regularization
from nnctl.ops.arrays import Array, Shape
from nnctl.settings import named

_Scheme = Literal[
    "glorot_uniform", "glorot_normal", "he_uniform", "he_normal", "lecun_uniform", "lecun_normal", "zeros"
]
Initializer = Annotated[_Scheme, named(*get_args(_Scheme))]


@dataclass
class Parameter:
    """One named array of a layer. The network fills in its full name, where it lies and whether it trains."""

    key: str  # within its layer
    shape: Shape
    initial: Initializer | float | Callable[["np.random.Generator", Shape], Array] = 0.0
    # Only weights are penalised. Statistics are measured, not learned. An embedding's rows move only when used.
    role: Literal["weight", "coefficient", "embedding", "statistic"] = "coefficient"
    lr_factor: float = 1.0
    name: str = ""
    start: int = 0
    trainable: bool = True
    regularization: Regularization | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    def of(self, flat: Array) -> Array:
        """`flat` may have a first axis for the members of an ensemble."""
        return flat[..., self.span].reshape(*flat.shape[:-1], *self.shape)

    def draw(self, random: "np.random.Generator") -> Array | float:
        if not isinstance(self.initial, str):
            return self.initial(random, self.shape) if callable(self.initial) else self.initial
        if self.initial == "zeros":
            return 0.0
        *kernel, inputs, outputs = self.shape
        author, distribution = self.initial.split("_")
        fan = {"glorot": (inputs + outputs) / 2, "he": inputs / 2, "lecun": inputs}[author]
        deviation = (math.prod(kernel) * fan) ** -0.5
        if distribution == "normal":
            return random.normal(0, deviation, self.shape)
        return random.uniform(-(3**0.5) * deviation, 3**0.5 * deviation, self.shape)
