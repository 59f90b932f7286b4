"""Scoring a model on a split."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nnctl.core.arrays import Array
from nnctl.core.division import Division, divide
from nnctl.core.inference import Inference, Outcome
from nnctl.core.layers import Learning
from nnctl.core.workers import Team
from nnctl.data.batches import Batches
from nnctl.data.rows import Rows
from nnctl.machine import usable_cores
from nnctl.training.metrics import new_metrics, reconstruction_errors
from nnctl.training.model import Model


class Evaluator:
    """Planned once, so that it is cheap to run after every epoch."""

    def __init__(self, model: Model, rows: Rows, division: Division, team: Team, watched: Sequence[str] = ()) -> None:
        self._model, self._count, self._errors = model, rows.count, list[Array]()
        self._batches = Batches(rows, model.preprocessing, division.round_rows, model.network.dtype)
        self._inference = Inference(model.network, team, model.loss, scores=True, watched=watched)

    def outcomes(self) -> Iterator[tuple[Outcome, Array]]:
        """For each round of rows, what the network gives, and the targets."""
        for x, y in self._batches.epoch():
            yield self._inference.run(x, y), x if y is None else y

    def evaluate(self, *, details: bool = False) -> dict[str, Any]:
        metrics, loss, self._errors = new_metrics(self._model.preprocessing), 0.0, []
        for outcome, targets in self.outcomes():
            metrics.add(outcome.predictions, targets)
            loss += outcome.loss
            if self._model.reconstructs:
                self._errors.append(reconstruction_errors(outcome.predictions, targets))
        return {"loss": loss / self._count, **metrics.scores(), **(metrics.details() if details else {})}

    def error_quantile(self, quantile: float, *, afresh: bool) -> float:
        """Of an autoencoder's reconstruction errors: as they are now, or as the last evaluation found them."""
        if afresh:
            self._errors = [reconstruction_errors(outcome.predictions, x) for outcome, x in self.outcomes()]
        return float(np.quantile(np.concatenate(self._errors), quantile))


def mean_activations(model: Model, rows: Rows, names: Sequence[str]) -> dict[str, Array]:
    """Of each unit or channel of these layers, over all the rows."""
    means = {name: np.zeros(model.network.node(name).output_shape[-1]) for name in names}
    with (division := divide(model.network, rows.count, usable_cores())).team() as team:
        for outcome, targets in Evaluator(model, rows, division, team, names).outcomes():
            for name, mean in means.items():
                mean += outcome.layers[name].reshape(-1, len(mean)).mean(0, np.float64) * (len(targets) / rows.count)
    return means


def score(model: Model, rows: Rows) -> dict[str, Any]:
    """Every metric, and how near any sparse layers come to their targets."""
    with (division := divide(model.network, rows.count, usable_cores())).team() as team:
        result = Evaluator(model, rows, division, team).evaluate(details=True)
    layers = {node.name: node.layer for node in model.network.nodes}
    if targets := {
        name: layer.sparsity.target for name, layer in layers.items() if isinstance(layer, Learning) and layer.sparsity
    }:
        result["mean_activation"] = {
            name: {"target": targets[name], "mean": units.mean(), "min": units.min(), "max": units.max()}
            for name, units in mean_activations(model, rows, list(targets)).items()
        }
    return result
