"""Scoring a model on a split."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from nnctl.core.arrays import Array
from nnctl.core.layers import Learning
from nnctl.core.planning.workers import Team, Threads
from nnctl.core.step.dividing import divide
from nnctl.core.step.inference import Inference, Outcome
from nnctl.data.batches import Batches
from nnctl.data.rows import Rows
from nnctl.model.trained import Model
from nnctl.system.ranks import ALONE, World


class Evaluator:
    """Planned once, so that it is cheap to run after every epoch."""

    def __init__(self, model: Model, rows: Rows, team: Team, world: World = ALONE, watched: Sequence[str] = ()) -> None:
        self._model = model
        self._count = rows.count
        self._world = world
        self._watched = watched
        own = rows.part(world.share(rows.count))
        self._batches = Batches(own, model.encoder, model.head, team.division.round_rows, model.network.dtype)
        self._inference = Inference(model.network, team, model.loss, scores=True, watched=watched)
        # Of the last pass: an autoencoder's error for each row, and each watched unit's or channel's mean.
        self.errors: list[Array] = []
        self.means: dict[str, Array] = {}

    def outcomes(self) -> Iterator[tuple[Array, Outcome, Array]]:
        """For each micro-batch of this process's rows: the inputs, what the network gives, and the targets."""
        self.errors = []
        self.means = {name: np.zeros(self._model.network.node(name).output_shape[-1]) for name in self._watched}
        for x, y in self._batches.epoch():
            outcome = self._inference.run(x, y)
            if self._model.reconstructs:
                self.errors.append(self._model.head.row_errors(outcome.predictions, x))
            for name, mean in self.means.items():
                mean += outcome.layers[name].reshape(-1, len(mean)).mean(0, np.float64) * (len(x) / self._count)
            yield x, outcome, x if y is None else y

    def evaluate(self, *, details: bool = False) -> dict[str, Any]:
        own, loss = self._model.head.new_metrics(), 0.0
        for _, outcome, targets in self.outcomes():
            own.add(outcome.predictions, targets, outcome.logits)
            loss += outcome.loss
        metrics, losses, errors = zip(*self._world.allgather((own, loss, self.errors)), strict=True)
        total = metrics[0]
        for other in metrics[1:]:
            total.merge(other)
        self.errors = list(chain.from_iterable(errors))
        return {"loss": sum(losses) / self._count, **total.scores(), **(total.details() if details else {})}

    def anomaly_threshold(self) -> float:
        return float(np.quantile(np.concatenate(self.errors), self._model.experiment.train.anomaly_quantile))


@contextmanager
def evaluator(model: Model, rows: Rows, watched: Sequence[str] = ()) -> Iterator[Evaluator]:
    with Threads(divide(model.network, rows.count, model.threads)) as team:
        yield Evaluator(model, rows, team, watched=watched)


def statistics_pass(model: Model, rows: Rows, watched: Sequence[str] = ()) -> Evaluator:
    """After a pass that takes no metrics."""
    with evaluator(model, rows, watched) as scorer:
        for _ in scorer.outcomes():
            pass
    return scorer


def score(model: Model, rows: Rows) -> dict[str, Any]:
    """Every metric, and how near any sparse layers come to their targets."""
    layers = {node.name: node.layer for node in model.network.nodes if isinstance(node.layer, Learning)}
    targets = {name: layer.sparsity.target for name, layer in layers.items() if layer.sparsity}
    with evaluator(model, rows, list(targets)) as scorer:
        result = scorer.evaluate(details=True)
    if targets:
        result["mean_activation"] = {
            name: {"target": targets[name], "mean": units.mean(), "min": units.min(), "max": units.max()}
            for name, units in scorer.means.items()
        }
    return result
