"""SciPy's L-BFGS on the exact objective of all training rows."""

import math
import sys
import time

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from nnctl.data.dataset import Dataset
from nnctl.events import Listener, Notice, StepEnded
from nnctl.model.trained import Model
from nnctl.nn.optimizers import Lbfgs
from nnctl.nn.step import Term
from nnctl.ops.arrays import Array
from nnctl.system.interruption import interruption
from nnctl.system.ranks import World
from nnctl.training.loop import Trainer


class LbfgsTrainer(Trainer):
    def __init__(self, model: Model, dataset: Dataset, world: World, optimizer: Lbfgs) -> None:
        super().__init__(model, dataset, world)
        self._history = optimizer.history
        self._means: list[float] = []  # of each term, at the latest point tried

    @property
    def _weights(self) -> Array:
        return self.values()[: self.model.network.trainable_size]

    def _measure(self) -> list[float]:
        self.world.broadcast(self._weights)
        return [float(total) / self.batch_rows for total in self.full_batch(step=0)]

    def _evaluate(self, point: Array) -> tuple[float, Array]:
        self._weights[...] = point
        self.world.on_rank_zero(lambda: "measure")
        means = self._measure()
        if math.isfinite(sum(means)) and np.isfinite(self.objective.gradient).all():
            self._means = means
            return sum(means), self.objective.gradient.astype(np.float64)
        if not self._means:
            raise self.diverged("the objective")
        return 10 * abs(sum(self._means)) + 1, np.zeros_like(point)  # a wall, from which the line search backs off

    def _end_iteration(self, emit: Listener, start: float) -> None:
        self.progress.step += 1
        emit(StepEnded(self.progress.step, self.progress.step, self._means[Term.LOSS], None))
        self.end_epoch(emit, None, self._means, start)
        interruption.check()

    def train(self, emit: Listener) -> None:
        """Rank 0 searches, and tells the others what to do."""
        if not self.world.rank:
            self._search(emit)
        while (order := self.world.on_rank_zero(lambda: "stop")) != "stop":
            if order == "measure":
                self._means = self._measure()
            else:
                self._end_iteration(emit, time.perf_counter())
        self.world.broadcast(self._weights)

    def _search(self, emit: Listener) -> None:
        accepted = self._weights.astype(np.float64)
        start = time.perf_counter()

        def accept(intermediate_result: OptimizeResult) -> None:
            nonlocal start
            self._weights[...] = accepted[...] = intermediate_result.x
            self.world.on_rank_zero(lambda: "accept")
            self._end_iteration(emit, start)
            start = time.perf_counter()
            if self.is_done:
                raise StopIteration

        options = {"maxcor": self._history, "maxiter": sys.maxsize, "maxfun": sys.maxsize, "ftol": 0, "gtol": 0}
        minimize(self._evaluate, accepted.copy(), jac=True, method="L-BFGS-B", callback=accept, options=options)
        self._weights[...] = accepted  # not the last point of a line search that failed
        if not self.is_done:
            emit(Notice(f"L-BFGS converged after {self.progress.epoch} iterations: no step lowers the objective"))
