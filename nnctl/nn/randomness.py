"""Random numbers as a function of the seed, the step, the layer and a value's place in the batch.

No generator has state, so masks are the same however the batch is divided, and wherever a run resumes.
The numbers are a Weyl sequence put through MurmurHash3's 32-bit finaliser.
"""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnctl.ops.arrays import Array, Shape

GOLDEN = 0x9E3779B9
SPAN = 1 << 32


def counters(seed: int, steps: Sequence[int], layers: Sequence[str], first_row: int = 0) -> Array:
    """For each step: the place in the batch at which these rows begin, and a key for each random layer."""

    def key(step: int, layer: str) -> int:
        return int.from_bytes(hashlib.blake2s(f"{seed} {step} {layer}".encode(), digest_size=4).digest())

    if not layers:
        return np.full((len(steps), 1), first_row, np.uint32)
    return np.array([[first_row, *(key(step, layer) for layer in layers)] for step in steps], np.uint32)


class RandomBits(NamedTuple):
    first_row: Array | int
    key: Array

    def shared(self, shape: Shape) -> Array:
        """Uniform uint32 values that are the same for all parts of the batch."""
        return self._replace(first_row=0).per_row(shape)

    def per_row(self, shape: Shape) -> Array:
        """Uniform uint32 values for rows of the batch."""
        row_size = math.prod(shape[1:])
        rows = self.first_row + np.arange(shape[0], dtype=np.uint32)
        row_keys = self.key + rows * (row_size * GOLDEN % SPAN)
        within_row = np.arange(row_size, dtype=np.uint32).reshape(shape[1:]) * GOLDEN
        bits = row_keys.reshape(shape[0], *[1] * within_row.ndim) + within_row
        bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
        return (bits ^ (bits >> 13)) * 0xC2B2AE35

    def other(self) -> "RandomBits":
        """For values that are independent of this one's."""
        return self._replace(key=self.key * 0x2545F491 + 1)


def random_bits(counter: Array, layers: Sequence[str]) -> dict[str, RandomBits]:
    """From one row of `counters`."""
    return {layer: RandomBits(counter[:1], counter[index : index + 1]) for index, layer in enumerate(layers, 1)}


def dropout_mask(bits: Array, rate: float | Array) -> Array:
    """True for the values that stay."""
    return bits >= np.asarray(rate * SPAN).astype(np.uint32)
