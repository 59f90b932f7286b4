"""What a forward pass is given beside its input, and what it returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from nnctl.ops.arrays import Array

Params = SimpleNamespace  # a layer's arrays by their names: params.weight
Gradients = dict[str, Array]  # by the same names
Backward = Callable[[Array], tuple[Array, Gradients]]  # from the output's gradient to the input's and the parameters'
InputBackward = Callable[[Array], Array]


def sum_per_channel(x: Array) -> Array:
    """Over the batch and any spatial axes. A dense layer's units are its channels."""
    return x.sum(axis=tuple(range(x.ndim - 1)))  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Context:
    training: bool
    frozen: bool
    batch_size: int  # of the whole batch, of which this process may see only a part
    allreduce: Callable[[Array], Array]  # sums over those parts
    random: Any  # in training, the RandomBits of a layer that `is_random`
    run_inner: Callable[[Array], tuple[Array, InputBackward]]  # the layers inside this one

    def values_per_channel(self, x: Array) -> int:
        return self.batch_size * math.prod(x.shape[1:-1])

    def mean_per_channel(self, x: Array) -> Array:
        """Over the whole batch."""
        return self.allreduce(sum_per_channel(x)) / self.values_per_channel(x)
