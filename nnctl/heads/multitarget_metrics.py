"""The scores of several targets, each by its own head."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from nnctl.heads.metrics import Goals, Metrics
from nnctl.ops.arrays import Array


def named_by_target(by_target: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """`rmse` of the target `price` is `rmse_price`, and `p_red` of `colour` is `p_colour_red`."""
    return {
        f"p_{target}_{key.removeprefix('p_')}" if key.startswith("p_") else f"{key}_{target}": value
        for target, values in by_target.items()
        for key, value in values.items()
    }


class MultitargetMetrics:
    goals: ClassVar[Goals] = {}  # the targets' units differ, so only the loss speaks for them all

    def __init__(self, parts: dict[str, Metrics], slices: list[slice]) -> None:
        self._parts = parts
        self._slices = slices

    def add(
        self, predictions: Array, targets: Array, logits: Array | None = None, weights: Array | None = None
    ) -> None:
        for part, own in zip(self._parts.values(), self._slices, strict=True):
            part.add(predictions[:, own], targets[:, own], weights=weights)

    def merge(self, other: Self) -> None:
        for name, part in self._parts.items():
            part.merge(other._parts[name])

    def scores(self) -> dict[str, float | None]:
        return named_by_target({name: part.scores() for name, part in self._parts.items()})

    def further_scores(self) -> dict[str, float | None]:
        return named_by_target({name: part.further_scores() for name, part in self._parts.items()})

    def details(self) -> dict[str, Any]:
        targets = {name: part.scores() | part.details() for name, part in self._parts.items()}
        return self.further_scores() | {"targets": targets}
