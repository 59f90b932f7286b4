"""Scoring a model on a split."""

from typing import Any

import numpy as np

from nnctl.core.division import Division
from nnctl.core.inference import Inference
from nnctl.core.layers import Learning
from nnctl.core.workers import Team
from nnctl.data.batches import Batches
from nnctl.data.rows import Rows
from nnctl.training.metrics import new_metrics
from nnctl.training.model import Model


class Evaluator:
    """Planned once, so that it is cheap to run after every epoch."""

    def __init__(self, model: Model, rows: Rows, division: Division, team: Team) -> None:
        self._model, self._rows = model, rows
        self._batches = Batches(rows, model.preprocessing, division.round_rows, model.network.dtype)
        self._sparse = {
            node.name: node.layer.sparsity.target
            for node in model.network.nodes
            if isinstance(node.layer, Learning) and node.layer.sparsity
        }
        self._inference = Inference(
            model.network, model.loss, team, reconstructs=model.reconstructs, watched=list(self._sparse)
        )

    def evaluate(self, *, details: bool = False) -> dict[str, Any]:
        metrics, loss, count = new_metrics(self._model.preprocessing), 0.0, self._rows.count
        activations = {name: np.zeros(1) for name in self._sparse}
        for x, y in self._batches.epoch():
            predictions, batch_loss, sums = self._inference.run(x, y)
            metrics.add(predictions, x if y is None else y)
            loss += batch_loss
            activations = {name: total + sums[name] / count for name, total in activations.items()}
        result: dict[str, Any] = {"loss": loss / count, **metrics.scores()}
        if details:
            result |= metrics.details()
        if details and self._sparse:
            result["mean_activation"] = {
                name: {"target": self._sparse[name], "mean": units.mean(), "min": units.min(), "max": units.max()}
                for name, units in activations.items()
            }
        return result
