"""Validating each member of an ensemble on its own fold, and keeping the weights of its own best epoch."""

from dataclasses import replace

from nnctl.config.scores import is_minimised
from nnctl.data.rows import Rows
from nnctl.execution.executor import Executor
from nnctl.model.evaluation import Evaluator, Totals
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array
from nnctl.system.ranks import World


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
        self._totals: dict[int, Totals] = {}

    def _evaluate(self, index: int, values: Array, epoch: int) -> Totals:
        self._executor.on_host(self._candidate.values)[...] = values[index]
        return self._evaluators[index].totals(passes=epoch * len(self._evaluators))

    def _beats(self, new: Totals, old: Totals) -> bool:
        name = self._monitor.removeprefix("val_")
        if name == self._monitor:  # a score of training, under which the latest epoch counts
            return True
        ours, theirs = (each.loss if name == "loss" else each.scores()[name] for each in (new, old))
        return theirs is None or (
            ours is not None and (ours < theirs if is_minimised(self._monitor) else ours > theirs)
        )

    def update(self, epoch: int, best_epochs: list[int]) -> tuple[list[int], Totals]:
        """Take in an epoch. Returns each member's best epoch, and the out-of-fold totals of the members at those."""
        kept = self._executor.on_host(self.model.network.values)
        self._executor.on_host(self._current, read_only=True)
        best_epochs = list(best_epochs) or [epoch] * len(kept)
        for index, best_epoch in enumerate(best_epochs):
            if best_epoch < epoch and index not in self._totals:  # after a resume
                self._totals[index] = self._evaluate(index, kept, best_epoch)
            totals = self._evaluate(index, self._current, epoch)
            if best_epoch == epoch or self._beats(totals, self._totals[index]):
                kept[index] = self._current[index]
                best_epochs[index] = epoch
                self._totals[index] = totals
        return best_epochs, Totals.of([self._totals[index] for index in range(len(kept))])
