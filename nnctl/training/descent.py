"""Mini-batch and full-batch gradient descent."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nnctl.data.dataset import Dataset
from nnctl.data.gpu_batches import ResidentBatches
from nnctl.events import CheckpointDue, Listener, StepEnded
from nnctl.model.trained import Model
from nnctl.nn.optimizers import Descent
from nnctl.nn.schedules import Clock
from nnctl.nn.step import Term
from nnctl.ops.arrays import Array, Batch
from nnctl.system.interruption import interruption
from nnctl.system.ranks import World
from nnctl.training.loop import Trainer
from nnctl.training.progress import PartEpoch

REPORT_EVERY = 0.1  # seconds
SAVE_EVERY = 180.0  # seconds, within a long epoch


def _filled_up(stack: Batch, size: int, dtype: np.dtype[Any]) -> Batch:
    """With copies of the last row, which have no weight. The mean loss stays as it was."""
    rows = stack.x.shape[1]
    padding = ((0, 0), (0, size - rows), (0, 0))
    weights = np.ones((len(stack.x), rows, 1), dtype) if stack.weights is None else stack.weights
    filled = stack.map(lambda values: np.pad(values, padding, "edge"))
    return filled._replace(weights=np.pad(weights * (size / rows), padding))


class DescentTrainer(Trainer):
    def __init__(self, model: Model, dataset: Dataset, world: World, optimizer: Descent) -> None:
        super().__init__(model, dataset, world, optimizer)
        self._lr = optimizer.lr
        self._clock = Clock(self.steps_per_epoch)
        self.advice = f"Lower optimizer.lr (try {self._lr / 10:g}), set optimizer.clip_norm, or normalise the data."

    def train(self, emit: Listener) -> None:
        while not self.is_done:
            self._train_epoch(emit)
            interruption.check()

    def _train_epoch(self, emit: Listener) -> None:
        progress = self.progress
        part = replace(progress.part_epoch)
        save_every = self.settings.checkpoint_every
        self._clock.plateaus = progress.plateaus
        report_at = time.perf_counter()
        start = report_at - part.seconds
        save_at = report_at + SAVE_EVERY
        for stack in self._remaining_stacks():
            self._descend(stack, part)
            if (now := time.perf_counter()) >= report_at:
                report_at = now + REPORT_EVERY
                emit(StepEnded(progress.epoch + 1, progress.step, part.totals[Term.LOSS] / part.rows, part.lr))
            if interruption.signal or now >= save_at or (save_every and progress.step % save_every == 0):
                progress.part_epoch = replace(part, seconds=now - start)
                self.check_weights()
                emit(CheckpointDue())
                interruption.check()
                start += time.perf_counter() - now
                save_at = now + SAVE_EVERY
        progress.part_epoch = PartEpoch()
        self.end_epoch(emit, part.lr, [total / part.rows for total in part.totals], start)

    def _remaining_stacks(self) -> Iterator[Batch | None]:
        """This epoch's batches from the next step on, with a cut wherever a checkpoint is due. None is all rows."""
        progress = self.progress
        step = progress.epoch * self.steps_per_epoch  # before the stack at hand
        if self.settings.batch_size == "full":
            yield from [None] * (progress.step == step)
            return
        every = self.settings.checkpoint_every
        for stack in self.batches.stacks(progress.epoch + 1):
            while (first := progress.step - step) < len(stack.x):
                rest = slice(first, first + every - progress.step % every if every else None)
                yield stack.at(rest)
            step += len(stack.x)

    def _descend(self, stack: Batch | None, part: PartEpoch) -> None:
        steps = range(self.progress.step + 1, self.progress.step + 1 + (len(stack.x) if stack else 1))
        lrs = [self._learning_rate(step) for step in steps]
        if stack is None:
            batch_size = self.batch_rows
            terms = self.full_batch(steps[0], lrs[0])[None]
        else:
            batch_size = self.batch_rows if steps[0] % self.steps_per_epoch else self.batches.last_rows
            stack = stack._replace(x=self._augmented(stack.x, steps, batch_size))
            terms = self._mini_batches(stack, batch_size, steps[0], lrs)
        totals = np.vstack([part.totals, terms]).cumsum(axis=0)  # step by step, wherever the stacks are cut
        if not np.isfinite(totals[-1]).all():
            self.progress.step += int(np.isfinite(totals).all(axis=1).argmin())
            raise self.diverged("the objective")
        self.progress.step = steps[-1]
        part.totals = totals[-1].tolist()
        part.rows += batch_size * len(steps)
        part.lr = lrs[-1]

    def _mini_batches(self, stack: Batch, batch_size: int, first_step: int, lrs: list[float]) -> Array:
        """An ensemble weighs its rows anyway, so its short last batch is filled up and needs no other program."""
        network, size = self.trained.network, batch_size
        if size < self.batch_rows and network.members > 1 and self.world.size == 1 and network.has_only_row_losses:
            size = self.batch_rows
            stack = _filled_up(stack, size, network.dtype)
        compiled = self.repays_compiling(size, self.steps_per_epoch if size == self.batch_rows else 1)
        return self.objective.mini_batches(stack, size, first_step, lrs, compiled=compiled) * (batch_size / size)

    def _learning_rate(self, step: int) -> float:
        self._clock.t = step
        return self.model.experiment.schedule.rate(self._lr, self._clock)

    def _augmented(self, x: Array, steps: range, batch_size: int) -> Array:
        if not self.augmentation:
            return x
        share = self.world.share(batch_size)
        if isinstance(self.batches, ResidentBatches):  # the step will make these changes
            return np.concatenate([x, self.augmentation.choices(steps, batch_size, share)], axis=2)
        compiled = batch_size == self.batch_rows and self.repays_compiling(batch_size, self.steps_per_epoch)
        return self.augmentation.change(x, steps, batch_size, share, compiled=compiled)
