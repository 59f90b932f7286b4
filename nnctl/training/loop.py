"""The training loop. It reports through events, and knows nothing of displays or files."""

import math
import time
from dataclasses import asdict
from typing import Any

import numpy as np

from nnctl.core.division import divide
from nnctl.core.objective import Objective
from nnctl.core.plan import Term
from nnctl.core.schedules import Clock
from nnctl.core.update import Update
from nnctl.data.augmentation import augmented
from nnctl.data.batches import Batches
from nnctl.data.dataset import Dataset
from nnctl.errors import WorkError
from nnctl.events import Advanced, CheckpointDue, EpochEnded, Finished, Listener, Notice, Started
from nnctl.runs.checkpoint import Checkpoint
from nnctl.training.evaluation import Evaluator
from nnctl.training.model import Model
from nnctl.training.progress import Progress

REPORT_EVERY = 0.1  # seconds


class Trainer:
    def __init__(self, model: Model, dataset: Dataset) -> None:
        self.model, self.dataset, self.progress = model, dataset, Progress()
        experiment, network, rows = model.experiment, model.network, dataset.splits["train"]
        self.settings = settings = experiment.train
        self._is_full = settings.batch_size == "full"
        self._batch_rows = rows.count if settings.batch_size == "full" else min(settings.batch_size, rows.count)
        division = divide(network, self._batch_rows, settings.thread_count)
        self._team = division.team()
        self._update = Update(experiment.optimizer, network)
        self._objective = Objective(
            network,
            model.loss,
            division,
            self._team,
            reconstructs=model.reconstructs,
            seed=experiment.seed,
            update=self._update,
        )
        if self._is_full:
            self._batches = Batches(rows, model.preprocessing, division.round_rows, network.dtype)
        else:
            seed = experiment.seed if settings.shuffle else None
            self._batches = Batches(
                rows,
                model.preprocessing,
                self._batch_rows,
                network.dtype,
                seed,
                no_lone_row=bool(network.measures_batches),
            )
        self._clock = Clock(1 if self._is_full else self._batches.per_epoch)
        validation = dataset.splits.get("validation")
        self._validator = validation and Evaluator(model, validation, division, self._team)

    def run(self, emit: Listener) -> dict[str, Any]:
        """Train to the last epoch or an early stop, and return the last line of the log."""
        progress, stopping, record = self.progress, self.settings.early_stopping, {}
        emit(Started(self.settings.epochs, self._clock.steps_per_epoch))
        with self._team:
            while progress.epoch < self.settings.epochs:
                record = self._train_epoch(emit) | self._validate()
                progress.epoch += 1
                emit(EpochEnded(record, self._judge(record)))
                if stopping and progress.stale_epochs >= stopping.patience:
                    emit(Notice(f"stopped early: {self.settings.monitor} was best in epoch {progress.best_epoch}"))
                    break
        emit(Finished())
        return record

    def _train_epoch(self, emit: Listener) -> dict[str, Any]:
        experiment, progress, clock, objective = (self.model.experiment, self.progress, self._clock, self._objective)
        totals, epoch, save_every = objective.totals, progress.epoch + 1, self.settings.checkpoint_every
        clock.plateaus, rows, lr = progress.plateaus, 0, 0.0
        start = report_at = time.perf_counter()
        for batch in [None] if self._is_full else self._batches.epoch(epoch):
            clock.t = objective.position.step = progress.step = progress.step + 1
            lr = experiment.schedule.rate(experiment.optimizer.lr, clock)
            self._update.prepare(lr, clock.t)
            if batch is None:
                objective.sliced(self._batches.epoch, self._batch_rows)
            elif augment := experiment.data.augment:
                shape = self.model.preprocessing.input_shape
                objective.batch(augmented(batch[0], shape, augment, experiment.seed, clock.t), batch[1])
            else:
                objective.batch(*batch)
            rows += self._batch_rows if batch is None else len(batch[0])
            if not math.isfinite(sum(totals)):
                raise self._diverged("the objective")
            if save_every and clock.t % save_every == 0:
                saving = time.perf_counter()
                self._check_weights()
                emit(CheckpointDue())
                start += time.perf_counter() - saving
            if (now := time.perf_counter()) >= report_at:
                report_at = now + REPORT_EVERY
                emit(Advanced(epoch, clock.t, totals[Term.LOSS] / rows, lr))
        seconds = time.perf_counter() - start
        self._check_weights()
        means = {term.name.lower(): total / rows for term, total in zip(Term, objective.take_totals(), strict=True)}
        return {
            "epoch": epoch,
            "step": clock.t,
            "lr": lr,
            **means,
            "objective": sum(means.values()),
            "seconds": seconds,
        }

    def _validate(self) -> dict[str, Any]:
        scores = self._validator.evaluate() if self._validator else {}
        if not all(math.isfinite(score or 0) for score in scores.values()):
            raise self._diverged("the validation loss")
        return {f"val_{name}": score for name, score in scores.items()}

    def _judge(self, record: dict[str, Any]) -> bool:
        monitor, stopping = self.settings.monitor, self.settings.early_stopping
        assert monitor
        is_best = self.progress.judge(monitor, record[monitor], stopping.min_delta if stopping else 0.0)
        self.progress.plateaus += self.model.experiment.schedule.is_plateau(self.progress.stale_epochs)
        return is_best or not self._validator

    def _check_weights(self) -> None:
        if not np.isfinite(self.model.network.values).all():
            raise self._diverged("a weight")

    def _diverged(self, what: str) -> WorkError:
        lr = self.model.experiment.optimizer.lr
        return WorkError(
            f"training diverged at step {self.progress.step} (epoch {self.progress.epoch + 1}): {what} is no longer "
            f"finite. Lower optimizer.lr (try {lr / 10:g}), set optimizer.clip_norm, or normalise the data."
        )

    def capture(self, with_state: bool) -> Checkpoint:
        """The model as it stands, in arrays that the next step changes; `with_state` adds the optimizer's."""
        network = self.model.network
        tensors = network.named(network.values)
        for kind, flat in self._update.state.items() if with_state else ():
            state = network.named(flat, network.trainable)
            tensors |= {f"optimizer/{kind}/{name}": array for name, array in state.items()}
        return Checkpoint(
            self.model.experiment, self.model.preprocessing, self.dataset.fingerprints, asdict(self.progress), tensors
        )
