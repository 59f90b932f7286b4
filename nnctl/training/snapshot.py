"""The state of training at one moment: cheap to keep, and made into a checkpoint only when one is written."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Self

from nnctl.data.dataset import Dataset
from nnctl.model.evaluation import statistics_pass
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

    def checkpoint(self, *, with_state: bool) -> Checkpoint:
        model, progress = self.model, self.progress
        made = Checkpoint(
            model.experiment,
            model.stored_preprocessing(),
            self.dataset.fingerprints,
            {},
            self.tensors(with_state=with_state),
        )
        if model.reconstructs and not progress.is_calibrated:
            rows = self.dataset.splits.get("validation") or self.dataset.splits["train"]
            saved = Model.restore(made, threads=model.threads, device=model.device)
            progress.calibrate(statistics_pass(saved, rows.spaced(CALIBRATION_ROWS)).anomaly_threshold())
        return replace(made, progress=asdict(progress), seen=self.dataset.seen)
