"""The state of training at one moment: cheap to keep, and made into a checkpoint only when one is written."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Self

from nnctl.data.dataset import Dataset
from nnctl.data.preprocessing import Preprocessing
from nnctl.model.evaluation import statistics_pass
from nnctl.model.held_out import calibrated_head
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array
from nnctl.runs.checkpoint import STATE, Checkpoint
from nnctl.training.progress import Progress

CALIBRATION_ROWS = 2048  # for an autoencoder's threshold, where no validation has just given one


@dataclass(frozen=True)
class Snapshot:
    model: Model
    dataset: Dataset
    progress: Progress
    values: Array
    state: Mapping[str, Array]  # the optimizer's
    best: Array | None = None  # of an ensemble: each member's values in its own best epoch

    def copy(self) -> Self:
        """One that the next step leaves alone."""
        state = {kind: flat.copy() for kind, flat in self.state.items()}
        best = None if self.best is None else self.best.copy()
        return replace(self, progress=copy.copy(self.progress), values=self.values.copy(), state=state, best=best)

    def tensors(self, *, with_state: bool) -> dict[str, Array]:
        network = self.model.network
        tensors = network.named(self.values if with_state or self.best is None else self.best)
        if with_state and self.best is not None:
            tensors |= {f"{STATE}best/{name}": array for name, array in network.named(self.best).items()}
        if with_state:
            for kind, flat in self.state.items():
                named = network.named(flat, network.trainable)
                tensors |= {f"{STATE}{kind}/{name}": array for name, array in named.items()}
        return tensors

    def _restored(self) -> Model:
        """A model with these weights, which the one in training may have left behind."""
        stored = self.model.stored_preprocessing()
        made = Checkpoint(self.model.experiment, stored, {}, {}, self.tensors(with_state=False))
        return Model.restore(made, threads=self.model.threads, device=self.model.device)

    @cached_property
    def _preprocessing(self) -> Preprocessing:
        """Calibrated once, though it may be written as both `best` and `last`."""
        model = self.model
        if model.head.needs_calibration:
            model = replace(model, head=calibrated_head(self._restored(), self.dataset))
        return model.stored_preprocessing()

    def checkpoint(self, *, with_state: bool) -> Checkpoint:
        progress = self.progress
        if self.model.reconstructs and not progress.is_calibrated:
            rows = self.dataset.splits.get("validation") or self.dataset.splits["train"]
            progress.calibrate(statistics_pass(self._restored(), rows.spaced(CALIBRATION_ROWS)).anomaly_threshold())
        return Checkpoint(
            self.model.experiment,
            self._preprocessing,
            self.dataset.fingerprints,
            asdict(progress),
            self.tensors(with_state=with_state),
            self.dataset.seen,
        )
