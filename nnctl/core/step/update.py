"""An optimizer at work on a network: its state, and the planned pass that moves the weights."""

import numpy as np

from nnctl.core.arrays import Array, blocks
from nnctl.core.network import Network
from nnctl.core.optimizers import Descent
from nnctl.core.planning.plan import Plan
from nnctl.core.planning.workers import Team

FLUSH_EVERY = 128  # steps


class Update:
    def __init__(self, optimizer: Descent, network: Network, team: Team) -> None:
        self.optimizer, self.network = optimizer, network
        self.state = {name: team.array((network.trainable_size,), network.dtype) for name in optimizer.state_names()}
        self._coefficients = team.adopt(np.array(optimizer.coefficients(optimizer.lr, 1), network.dtype))

    def record(self, plan: Plan, span: slice) -> None:
        """Plan one worker's part of the update, given the finished gradient."""
        now = [self._coefficients[index, ...] for index in range(len(self._coefficients))]
        w, g = plan.values[span], plan.gradients[span]
        state = [array[span] for array in self.state.values()]
        self._clip(plan, g)
        for tensor in self.network.trainable:
            if tensor.role == "weight" and len(weights := plan.values[tensor.within(span)]):
                self.optimizer.decay(plan, weights, now)
        for block in blocks(len(w)):
            self.optimizer.update(plan, w[block], g[block], [array[block] for array in state], now)

    def _clip(self, plan: Plan, g: Array) -> None:
        if limit := self.optimizer.clip_value:
            plan.call(g.clip, -limit, limit, g)
        if limit := self.optimizer.clip_norm:
            length = plan.sqrt(plan.sum_over_workers(plan.inner(g, g)))
            plan.multiply(g, plan.divide(limit, plan.maximum(length, limit)), out=g)

    def prepare(self, lr: float, step: int) -> None:
        self._coefficients[:] = self.optimizer.coefficients(lr, step)
        if step % FLUSH_EVERY == 0:
            self._flush_denormals()

    def _flush_denormals(self) -> None:
        """A value that decays under a zero gradient ends as a denormal number, which slows every step.

        Adding and removing a small number rounds those to zero, and leaves values of any use exact.
        """
        small = np.finfo(self.network.dtype).tiny * 2.0**56
        for array in (self.network.values[: self.network.trainable_size], *self.state.values()):
            array += small
            array -= small
