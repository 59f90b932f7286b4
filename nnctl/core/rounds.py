"""A round: some rows, shared among the workers and sent through a network together."""

from dataclasses import dataclass, field

import numpy as np

from nnctl.core.arrays import Array, is_rows_first, rows_first, view
from nnctl.core.losses import Loss
from nnctl.core.plan import Plan

Batch = tuple[Array, Array | None]  # (rows, inputs), and (rows, outputs) unless the inputs are the targets


@dataclass
class Inlet:
    """The rows at hand, from which each worker copies its share."""

    x: Array = field(default_factory=lambda: np.empty(0))
    y: Array = field(default_factory=lambda: np.empty(0))

    def plan_copy(self, plan: Plan, source: str, buffer: Array) -> Array:
        destination, start = rows_first(buffer), plan.row_offset
        share, shape = slice(start, start + plan.rows), destination.shape

        def copy() -> None:
            destination[...] = getattr(self, source)[share].reshape(shape)

        plan.call(copy)
        return buffer


def plan_loss(plan: Plan, loss: Loss, inlet: Inlet, x: Array, output: Array, *, reconstructs: bool) -> Array:
    """Tally the loss against the inlet's targets, and return its gradient with respect to `output`."""
    if reconstructs and x.shape == output.shape and is_rows_first(x) == is_rows_first(output):
        target = x
    else:
        target = inlet.plan_copy(plan, "x" if reconstructs else "y", plan.like(output))
    gradient = loss.forward(plan, view(output, -1, plan.rows), view(target, -1, plan.rows))
    return view(gradient, *output.shape)
