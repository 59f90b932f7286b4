"""What a forward pass is given beside its input, and what it returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from nnctl.ops.arrays import Array

Params = SimpleNamespace  # a layer's arrays by their names: params.weight
Gradients = dict[str, Array]  # by the same names
Backward = Callable[[Array], tuple[Array, Gradients]]  # from the output's gradient to the input's and the parameters'
InputBackward = Callable[[Array], Array]
# The real steps of padded sequences, (batch, length). Between layers, padding holds zeros and has no gradient, so
# only a layer that counts or compares steps needs this.
Mask = Array | None


def filled(x: Array, mask: Mask, fill: float = 0.0) -> Array:
    """With `fill` in the padding."""
    return x if mask is None else np.where(mask[..., None], x, fill)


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
    mask: Mask  # of the input's real steps
    real_steps: Callable[[], Array]  # how many of those the whole batch has
    run_branch: Callable[[str, Array], tuple[Array, InputBackward]]  # a list of layers inside this one, by its key

    def values_per_channel(self, x: Array) -> Any:
        """In the whole batch, without padding."""
        return self.batch_size * math.prod(x.shape[1:-1]) if self.mask is None else self.real_steps()

    def mean_per_channel(self, x: Array) -> Array:
        """Over the whole batch."""
        mean: Array = self.allreduce(sum_per_channel(filled(x, self.mask))) / self.values_per_channel(x)
        return mean
