"""A round: some rows, shared among the workers and sent through a network together."""

import math
import weakref
from collections.abc import Callable
from functools import cache, partial
from types import MethodType
from typing import NamedTuple, TypeVar

from nnctl.core.arrays import Array, is_rows_first, rows_first, view
from nnctl.core.losses import Loss
from nnctl.core.network import Network
from nnctl.core.planning.plan import Backward, Plan
from nnctl.core.planning.rescaling import Rescaling
from nnctl.core.planning.workers import Program

T = TypeVar("T")

Batch = tuple[Array, Array | None]  # (rows, inputs), and (rows, outputs) unless the inputs are the targets


def on_demand(method: Callable[..., T]) -> Callable[..., T]:
    """Plans once for each set of arguments, without a reference cycle that would keep the buffers after their use."""
    assert isinstance(method, MethodType)
    return cache(partial(method.__func__, weakref.proxy(method.__self__)))


class Pass(NamedTuple):
    rows: Array  # the inputs as (rows, values)
    x: Array  # and as the network has them
    output: Array
    backward: Backward


class Round:
    """Plans each worker's pass, and then hands each its share of the rows.

    With a `rescaling`, the inputs come as they are stored, and each worker prepares its own.
    """

    program: Program

    def __init__(self, network: Network, rescaling: Rescaling | None = None) -> None:
        self._network, self._rescaling = network, rescaling
        self._inputs: list[tuple[Array, slice]] = []  # where a worker expects which of the round's rows
        self._targets: list[tuple[Array, slice]] = []

    def plan_forward(self, plan: Plan) -> Pass:
        with plan.owned_by("input"):
            x = self._network.input_buffer(plan)
            rows = given = _as_rows(plan, x)
            if self._rescaling:
                given = plan.array(rows.shape, self._rescaling.source)
                plan.call(self._rescaling, given, rows)
            self._inputs.append((given, plan.share.span))
            if x.ndim > 2:
                _arrange(plan, rows, x)
        return Pass(rows, x, *self._network.forward(plan, x))

    def plan_loss(self, plan: Plan, loss: Loss, forward: Pass, *, reconstructs: bool) -> Array:
        """Tally the loss, and return its gradient with respect to the output."""
        rows, x, output, _ = forward
        if reconstructs and x.shape == output.shape and is_rows_first(x) == is_rows_first(output):
            target = x
        else:
            target = plan.like(output)
            if not reconstructs:
                rows = _as_rows(plan, target)
                self._targets.append((rows, plan.share.span))
            if reconstructs or target.ndim > 2:
                _arrange(plan, rows, target)
        gradient = loss.forward(plan, view(output, -1, plan.rows), view(target, -1, plan.rows))
        return view(gradient, *output.shape)

    def run(self, x: Array, y: Array | None, totals: list[float]) -> None:
        for buffer, share in self._inputs:
            buffer[...] = x[share]
        if y is not None:
            for buffer, share in self._targets:
                buffer[...] = y[share]
        self.program.run(totals)


def _as_rows(plan: Plan, buffer: Array) -> Array:
    """(rows, values): a flat buffer itself, or room from which to `_arrange` maps."""
    return buffer.T if buffer.ndim == 2 else plan.array((plan.rows, math.prod(buffer.shape[:-1])))


def _arrange(plan: Plan, rows: Array, buffer: Array) -> None:
    plan.copy(view(rows, *rows_first(buffer).shape), rows_first(buffer))
