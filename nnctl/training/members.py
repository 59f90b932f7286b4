"""Validating each member of an ensemble on its own fold, and keeping the weights of its own best epoch."""

import math
from dataclasses import replace
from typing import NamedTuple

from nnctl.config.scores import is_minimised
from nnctl.data.rows import Rows
from nnctl.execution.executor import Executor
from nnctl.model.evaluation import Evaluator, Totals
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array
from nnctl.system.ranks import World


class _Result(NamedTuple):
    totals: Totals
    error: float  # the monitored score, such that lower is better


class BestMembers:
    """`rows` are the training rows, with their folds. `model` has each member as it was at its best."""

    def __init__(self, training: Model, rows: Rows, executor: Executor, world: World) -> None:
        assert rows.folds is not None
        self._executor = executor
        self._current = training.network.values
        self._monitor = training.experiment.train.monitor
        self.model = replace(training, network=training.network.with_values(self._current.copy()))
        self._candidate = training.network.member(0).with_values(self._current[0].copy())
        candidate = replace(training, network=self._candidate)
        self._evaluators: list[Evaluator] = []
        for index in range(training.network.members):
            keep = rows.folds == index
            like = self._evaluators[0] if index else None
            self._evaluators.append(
                Evaluator(candidate, replace(rows, keep=keep, folds=None), executor, world, like=like)
            )
        self._best: dict[int, _Result] = {}

    def _evaluate(self, index: int, values: Array, epoch: int, planned_epochs: int) -> _Result:
        self._executor.on_host(self._candidate.values)[...] = values[index]
        totals = self._evaluators[index].totals(passes=max(epoch, planned_epochs) * len(self._evaluators))
        if not self._monitor.startswith("val_"):  # under a score of training, the latest epoch counts
            return _Result(totals, -epoch)
        score = totals.scores()[self._monitor.removeprefix("val_")]
        if score is None or math.isnan(score):
            return _Result(totals, math.inf)
        return _Result(totals, score if is_minimised(self._monitor) else -score)

    def update(self, epoch: int, best_epochs: list[int], planned_epochs: int) -> tuple[list[int], Totals]:
        """Take in an epoch. Returns each member's best epoch, and the out-of-fold totals of the members at those."""
        kept = self._executor.on_host(self.model.network.values)
        self._executor.on_host(self._current, read_only=True)
        best_epochs = list(best_epochs) or [epoch] * len(kept)
        for index, best_epoch in enumerate(best_epochs):
            if best_epoch < epoch and index not in self._best:  # after a resume
                self._best[index] = self._evaluate(index, kept, best_epoch, planned_epochs)
            result = self._evaluate(index, self._current, epoch, planned_epochs)
            if best_epoch == epoch or result.error < self._best[index].error or self._best[index].error == math.inf:
                kept[index] = self._current[index]
                best_epochs[index] = epoch
                self._best[index] = result
        return best_epochs, Totals.of([self._best[index].totals for index in range(len(kept))])
