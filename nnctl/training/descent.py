"""Mini-batch and full-batch gradient descent."""

import math
import time
from itertools import islice

from nnctl.core.optimizers import Descent
from nnctl.core.planning.plan import Term
from nnctl.core.schedules import Clock
from nnctl.core.step.rounds import Batch
from nnctl.data.augmentation import augmented
from nnctl.data.dataset import Dataset
from nnctl.events import CheckpointDue, Listener, StepEnded
from nnctl.model.trained import Model
from nnctl.system.interruption import interruption
from nnctl.system.ranks import World
from nnctl.training.loop import Trainer
from nnctl.training.progress import PartEpoch

REPORT_EVERY = 0.1  # seconds
SAVE_EVERY = 180.0  # seconds, within a long epoch


class DescentTrainer(Trainer):
    def __init__(self, model: Model, dataset: Dataset, world: World, optimizer: Descent) -> None:
        super().__init__(model, dataset, world, optimizer)
        assert self.objective.update
        self._lr, self._update = optimizer.lr, self.objective.update
        self._clock = Clock(self.steps_per_epoch)
        self.advice = f"Lower optimizer.lr (try {self._lr / 10:g}), set optimizer.clip_norm, or normalise the data."

    def train(self, emit: Listener) -> None:
        while not self.is_done:
            self._train_epoch(emit)
            interruption.check()

    def _train_epoch(self, emit: Listener) -> None:
        progress = self.progress
        part = self.progress.part_epoch
        totals = self.objective.totals
        save_every, epoch = self.settings.checkpoint_every, progress.epoch + 1
        totals[:] = part.totals
        rows = part.rows
        lr = part.lr
        self._clock.plateaus = progress.plateaus
        report_at = time.perf_counter()
        start, save_at = report_at - part.seconds, report_at + SAVE_EVERY
        batches = [None] if self.settings.batch_size == "full" else self.batches.epoch(epoch)
        last_step = epoch * self.steps_per_epoch
        for batch in islice(batches, progress.step - progress.epoch * self.steps_per_epoch, None):
            batch_rows = self.batches.last_rows if batch and progress.step + 1 == last_step else self.batch_rows
            lr, rows = self._step(batch, batch_rows), rows + batch_rows
            if not math.isfinite(sum(totals)):
                raise self.diverged("the objective")
            if (now := time.perf_counter()) >= report_at:
                report_at = now + REPORT_EVERY
                emit(StepEnded(epoch, progress.step, totals[Term.LOSS] / rows, lr))
            if interruption.signal or now >= save_at or (save_every and progress.step % save_every == 0):
                progress.part_epoch = PartEpoch(totals.copy(), rows, lr, now - start)
                self.check_weights()
                emit(CheckpointDue())
                interruption.check()
                start, save_at = start + time.perf_counter() - now, now + SAVE_EVERY
        progress.part_epoch = PartEpoch()
        self.end_epoch(emit, lr, [total / rows for total in totals], start)

    def _step(self, batch: Batch | None, batch_rows: int) -> float:
        """One update, from a batch or else from all rows, of which this rank has a share. Returns its learning rate."""
        experiment = self.model.experiment
        self.progress.step = self._clock.t = self.objective.position.step[...] = step = self.progress.step + 1
        lr = experiment.schedule.rate(self._lr, self._clock)
        self._update.prepare(lr, step)
        if batch is None:
            self.run_full_batch()
        elif augment := experiment.data.augment:
            shape = self.model.encoder.shape
            x = augmented(batch[0], shape, augment, experiment.seed, step, batch_rows, self.world.share(batch_rows))
            self.objective.batch(x, batch[1], batch_rows)
        else:
            self.objective.batch(*batch, batch_rows)
        return lr
