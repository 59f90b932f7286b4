"""The training loop. It reports through events, and knows nothing of displays or files."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nnctl.data.augmentation import Augmentation
from nnctl.data.batches import Batches
from nnctl.data.dataset import Dataset
from nnctl.data.gpu_batches import PrefetchedBatches, ResidentBatches
from nnctl.data.rows import Rows
from nnctl.errors import DivergedError
from nnctl.events import EpochEnded, Finished, Listener, Started, Status
from nnctl.execution.ensemble import EnsembleObjective
from nnctl.execution.objective import Objective
from nnctl.execution.sizes import micro_batch_size, repays_compiling, steps_in_a_call
from nnctl.model.evaluation import Evaluator
from nnctl.model.trained import Model
from nnctl.nn.optimizers import Descent
from nnctl.nn.schedules import Spanning
from nnctl.nn.step import Term
from nnctl.ops.arrays import Array
from nnctl.system.ranks import World
from nnctl.training.frozen_features import FrozenFeatures, reusable_layers
from nnctl.training.members import BestMembers
from nnctl.training.progress import Progress
from nnctl.training.snapshot import Snapshot


class Trainer(ABC):
    """What all optimizers share: the objective, validation, the best epoch and early stopping."""

    advice = "Normalise the data, or use smaller initial weights."

    def __init__(self, model: Model, dataset: Dataset, world: World, optimizer: Descent | None = None) -> None:
        self.model = model
        self.dataset = dataset
        self._frozen = FrozenFeatures(model, dataset, count) if (count := reusable_layers(model)) else None
        if self._frozen:
            model, dataset = self._frozen.model, self._frozen.dataset
        self.trained = model  # the layers that each step runs
        self.progress = Progress(ranks=world.size)
        self.epochs_sharing_code = 0  # set where this run cannot be resumed, and others will use what it compiles
        self.world = world
        experiment = model.experiment
        network = model.network
        rows = replace(dataset.splits["train"], folds=dataset.folds).with_mean_weight_one()
        self.settings = settings = experiment.train
        self.batch_rows = settings.rows_in_a_batch(rows.count)
        self.executor = model.executor()
        self.augmentation = None
        if augment := experiment.data.augment:
            shape, scaling = model.encoder.spatial_shape, model.encoder.scaling
            self.augmentation = Augmentation(augment, shape, scaling, experiment.seed, self.executor)
        if settings.batch_size == "full":
            own = rows.part(self.world.share(rows.count))
            self.batches = self._kind_of_batches(own)(
                own, model.encoder, model.head, micro_batch_size(network), network.dtype
            )
            self.steps_per_epoch = 1
            self._micro_batches = self.batches.reusable()
        else:
            self.batches = self._kind_of_batches(rows)(
                rows,
                model.encoder,
                model.head,
                self.batch_rows,
                network.dtype,
                experiment.seed if settings.shuffle else None,
                no_lone_row=bool(network.uses_batch_statistics),
                as_stored=not augment,
                most_in_a_stack=steps_in_a_call(network, self.batch_rows, on_gpu=bool(self.executor.gpu)),
                world=self.world,
            )
            self.steps_per_epoch = self.batches.per_epoch
        batches = self.batches
        objective: Any = Objective
        if rows.folds is not None:
            held_out = np.bincount(rows.folds, rows.weights, network.members)[: network.members]
            shares = (1 - held_out / rows.count).tolist()
            objective = partial(EnsembleObjective, shares=shares)
        self.objective: Objective = objective(
            network,
            model.loss,
            self.executor,
            seed=experiment.seed,
            optimizer=optimizer,
            rescale=batches.rescaling,
            gather=partial(batches.gather, self.augmentation) if isinstance(batches, ResidentBatches) else None,
            world=self.world,
        )
        validation = dataset.splits.get("validation")
        self._members = BestMembers(model, rows, self.executor, world) if network.members > 1 else None
        kept = self._members.model if self._members else model
        self._validator = Evaluator(kept, validation, self.executor, world) if validation else None
        self._is_out_of_fold = validation is not None and validation.folds is not None

    def _kind_of_batches(self, rows: Rows) -> type[Batches]:
        """The card's whole memory decides, not what is free now, so that a resumed run decides alike."""
        if not (gpu := self.executor.gpu):
            return Batches
        model = self.trained
        fits = ResidentBatches.fit(
            rows, model.encoder, model.head, model.network.dtype.itemsize, gpu.driver.total_bytes
        )
        return ResidentBatches if fits else PrefetchedBatches

    def values(self, *, read_only: bool = False) -> Array:
        """The network's, on the host until the next step."""
        return self.executor.on_host(self.trained.network.values, read_only=read_only)

    def run(self, emit: Listener, stage: str | None = None) -> None:
        """Train to the last epoch or an early stop."""
        if self._frozen:
            self._frozen.compute(emit)
        emit(Started(self.settings.epochs, self.steps_per_epoch, stage, self.progress.step))
        with self.executor:
            if not self.is_done:
                self.train(emit)
            if not self.progress.epoch:
                self.progress.record = self.validate()
            if self._out_of_patience:
                emit(Status(f"stopped early: {self.settings.monitor} was best in epoch {self.progress.best_epoch}"))
            emit(Finished())

    @abstractmethod
    def train(self, emit: Listener) -> None:
        """Call `end_epoch` after each epoch, until `is_done`."""

    @property
    def _planned_epochs(self) -> int:
        """Not `train.epochs`, of which a resumed run may have more. It keeps the length of its schedule."""
        schedule = self.model.experiment.schedule
        length = schedule.length if isinstance(schedule, Spanning) else None
        steps = length.in_steps(self.steps_per_epoch) if length else 0
        return max(int(steps / self.steps_per_epoch), self.epochs_sharing_code)

    def repays_compiling(self, batch_size: int, steps_per_epoch: int) -> bool:
        """By the end of this epoch, or of those that are planned."""
        epochs = max(self.progress.epoch + 1, self._planned_epochs)
        calls = self.model.network.members * steps_per_epoch * epochs
        return repays_compiling(self.trained.network, math.ceil(batch_size / self.world.size), calls, training=True)

    def full_batch(self, step: int, lr: float = 0.0) -> Array:
        """A step on all rows, of which this rank has a share. Returns its terms."""
        compiled = self.repays_compiling(self.batch_rows, 1)
        return self.objective.full_batch(self._micro_batches, self.batch_rows, step, lr, compiled=compiled)

    @property
    def _out_of_patience(self) -> bool:
        stopping = self.settings.early_stopping
        return stopping is not None and self.progress.stale_epochs >= stopping.patience

    @property
    def is_done(self) -> bool:
        return self.progress.epoch >= self.settings.epochs or self._out_of_patience

    def end_epoch(self, emit: Listener, lr: float | None, means: list[float], start: float) -> None:
        """`means` holds each `Term`, and `start` is the `perf_counter` at which the epoch began."""
        seconds = time.perf_counter() - start
        progress = self.progress
        stopping = self.settings.early_stopping
        if self.world.size > 1:
            self.world.broadcast(self.values())  # hosts that round differently must not drift apart
        self.check_weights()
        scores = self.validate()
        progress.epoch += 1
        record: dict[str, Any] = {"epoch": progress.epoch, "step": progress.step, "lr": lr}
        record |= {term.name.lower(): means[term] for term in Term} | {"objective": sum(means)}
        record |= scores | {"seconds": seconds}
        is_best = progress.judge(self.settings.monitor, record, stopping.min_delta if stopping else 0.0)
        progress.plateaus += self.model.experiment.schedule.is_plateau(progress.stale_epochs)
        emit(EpochEnded(record, is_best or not self._validator))

    def validate(self) -> dict[str, Any]:
        """The log's `val_` scores of the weights as they stand."""
        if not self._validator:
            return {}
        epoch, totals = self.progress.epoch + 1, None
        if self._members:
            best_epochs = self.progress.best_epochs
            self.progress.best_epochs, totals = self._members.update(epoch, best_epochs, self._planned_epochs)
        if not (totals and self._is_out_of_fold) or self.model.reconstructs:
            totals = self._validator.totals(passes=epoch)
        scores = totals.scores()
        if not all(math.isfinite(score or 0) for score in scores.values()):
            raise self.diverged("the validation loss")
        if self.model.reconstructs:
            self.progress.calibrate(self._validator.anomaly_threshold())
        return {f"val_{name}": score for name, score in scores.items()}

    def check_weights(self) -> None:
        if not np.isfinite(self.values(read_only=True)).all():
            raise self.diverged("a weight")

    def diverged(self, what: str) -> DivergedError:
        place = f"step {self.progress.step} (epoch {self.progress.epoch + 1})"
        return DivergedError(f"training diverged at {place}: {what} is no longer finite. {self.advice}")

    def snapshot(self) -> Snapshot:
        state = self.objective.optimizer_state
        best = self._members.model.network.values if self._members and self.progress.best_epochs else None
        fields = self.progress, self.values(read_only=True), state, best
        return self._frozen.snapshot(*fields) if self._frozen else Snapshot(self.model, self.dataset, *fields)

    def restore(self, progress: Progress, tensors: Mapping[str, Array]) -> None:
        """Before the first step."""
        self.progress = progress
        for name, array in self.snapshot().tensors(with_state=True).items():
            array[...] = tensors[name]
