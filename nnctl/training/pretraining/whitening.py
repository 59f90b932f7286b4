"""ZCA whitening. It is linear, so a layer that learned on whitened inputs can absorb it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from nnctl.data.scaling import regrouped
from nnctl.ops.arrays import Array


@dataclass(frozen=True)
class Whitening:
    """x → (x − mean) U (Λ + floor · mean Λ)^−½ Uᵀ, where U Λ Uᵀ is the covariance."""

    mean: Array
    matrix: Array

    @classmethod
    def fit(cls, blocks: Iterable[Array], size: int, floor: float) -> Self:
        count = 0
        sums = np.zeros(size)
        products = np.zeros((size, size))
        for piece in regrouped(blocks, 1024):
            count += len(piece)
            sums += piece.sum(axis=0)
            products += piece.T @ piece
        mean = sums / count
        variances, axes = np.linalg.eigh(products / count - np.outer(mean, mean))
        variances = np.maximum(variances, 0)
        return cls(mean, axes / np.sqrt(variances + floor * (variances.mean() or 1)) @ axes.T)

    def apply(self, x: Array) -> Array:
        return np.asarray((x - self.mean) @ self.matrix)

    def absorbed(self, weight: Array, bias: Array) -> tuple[Array, Array]:
        """The weight and bias that do on raw inputs what these do on whitened ones."""
        weight = self.matrix @ weight
        return weight, bias - self.mean @ weight
