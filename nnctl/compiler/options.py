"""What a caller may choose about compiled code."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Target:
    """A processor."""

    triple: str
    cpu: str
    features: str  # as LLVM has them: +avx2,-avx512f

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    def lanes(self, dtype: np.dtype[Any]) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)


@dataclass(frozen=True)
class Options:
    target: Target | None = None  # this processor, unless another is given
    winograd_in_float64: bool = False  # for checking the gradients of a network that trains in float32
    tf32: bool = False  # whether a GPU may round the factors of float32 products to TF32
    timed: bool = False  # whether kernels measure their time
