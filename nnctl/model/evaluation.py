"""Scoring a model on a split."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from nnctl.data.batches import Batches
from nnctl.data.conformal import weighted_quantile
from nnctl.data.rows import Rows
from nnctl.data.series.patterns import in_faults
from nnctl.execution.executor import Executor
from nnctl.execution.inference import Inference, Outputs, inference_batch_size
from nnctl.execution.sizes import even_size
from nnctl.heads.metrics import Metrics
from nnctl.model.trained import Model
from nnctl.nn.layers import ParametricLayer
from nnctl.ops.arrays import Array
from nnctl.system.ranks import ALONE, World

Observer = Callable[[Array, Array, Array], None]  # of each micro-batch's inputs, predictions and targets


class Totals(NamedTuple):
    """What some rows add up to."""

    metrics: Metrics
    loss: float
    weight: float

    @classmethod
    def of(cls, parts: Sequence["Totals"]) -> "Totals":
        metrics = copy.deepcopy(parts[0].metrics) if len(parts) > 1 else parts[0].metrics
        for part in parts[1:]:
            metrics.merge(part.metrics)
        return cls(metrics, sum(part.loss for part in parts), sum(part.weight for part in parts))

    def scores(self, *, details: bool = False) -> dict[str, Any]:
        return {"loss": self.loss / self.weight, **self.metrics.scores(), **(self.metrics.details() if details else {})}


class Evaluator:
    """Set up once, so that it is cheap to run after every epoch."""

    def __init__(
        self,
        model: Model,
        rows: Rows,
        executor: Executor,
        world: World = ALONE,
        watched: Sequence[str] = (),
        like: "Evaluator | None" = None,
    ) -> None:
        self._model = model
        self._count = rows.count
        self._world = world
        self._watched = watched
        self._weights = rows.kept_weights
        self._mean_weight = rows.total_weight / rows.count
        own = rows.with_mean_weight_one().part(world.share(rows.count))
        size = (
            like._inference.batch_size if like else even_size(own.count, inference_batch_size(model.network, watched))
        )
        self._batches = Batches(own, model.encoder, model.head, size, model.network.dtype)
        self._inference: Inference = Inference(
            model.network,
            executor,
            model.loss,
            batch_size=size,
            scores=True,
            watched=watched,
            like=like._inference if like else None,
        )
        # Of the last pass: an autoencoder's error for each row, and each watched unit's or channel's mean.
        self.errors: list[Array] = []
        self.means: dict[str, Array] = {}

    def outputs(self, passes: int = 1) -> Iterator[tuple[Array, Outputs, Array]]:
        """For each micro-batch of this process's rows: the inputs, what the network gives, and the targets.

        `passes` counts this pass and the earlier ones, which together may repay compiling.
        """
        self._inference.expect(passes * self._batches.rows.count)
        self.errors = []
        self.means = {name: np.zeros(self._model.network.node(name).output_shape[-1]) for name in self._watched}
        for batch in self._batches.epoch():
            x, y = batch.x, batch.y
            outputs = self._inference.run(*batch)
            if self._model.reconstructs:
                self.errors.append(self._model.head.row_errors(outputs.predictions, x))
            for name, mean in self.means.items():
                mean += outputs.layers[name].reshape(-1, len(mean)).mean(0, np.float64) * (len(x) / self._count)
            yield x, outputs._replace(loss=outputs.loss * self._mean_weight), x if y is None else y

    def totals(self, passes: int = 1, observe: Observer | None = None) -> Totals:
        """Over all ranks."""
        own, loss = self._model.head.new_metrics(), 0.0
        done, weight = self._world.share(self._count).start, 0.0
        for x, outputs, targets in self.outputs(passes):
            if observe:
                observe(x, outputs.predictions, targets)
            weights = None if self._weights is None else self._weights[done : done + len(targets)]
            own.add(outputs.predictions, targets, outputs.logits, weights)
            loss += outputs.loss
            weight += len(targets) if weights is None else float(weights.sum())
            done += len(targets)
        parts, errors = zip(*self._world.allgather((Totals(own, loss, weight), self.errors)), strict=True)
        self.errors = list(chain.from_iterable(errors))
        return Totals.of(parts)

    def evaluate(self, passes: int = 1, *, details: bool = False) -> dict[str, Any]:
        return self.totals(passes).scores(details=details)

    def anomaly_threshold(self) -> float:
        share = self._model.experiment.train.anomaly_quantile
        errors, weights = np.concatenate(self.errors), self._weights
        if window := self._model.experiment.data.window:  # one fault spoils many windows, and would set the threshold
            is_usual = ~in_faults(errors, window.length)
            errors, weights = errors[is_usual], None if weights is None else weights[is_usual]
        return weighted_quantile(errors, share, weights)


@contextmanager
def evaluator(model: Model, rows: Rows, watched: Sequence[str] = ()) -> Iterator[Evaluator]:
    with model.executor() as executor:
        yield Evaluator(model, rows, executor, watched=watched)


def statistics_pass(model: Model, rows: Rows, watched: Sequence[str] = ()) -> Evaluator:
    """After a pass that takes no metrics."""
    with evaluator(model, rows, watched) as scorer:
        for _ in scorer.outputs():
            pass
    return scorer


def score(model: Model, rows: Rows, observe: Observer | None = None) -> dict[str, Any]:
    """Every metric, and how near any sparse layers come to their targets."""
    layers = {node.name: node.layer for node in model.network.nodes if isinstance(node.layer, ParametricLayer)}
    targets = {name: layer.sparsity.target for name, layer in layers.items() if layer.sparsity}
    with evaluator(model, rows, list(targets)) as scorer:
        result = scorer.totals(observe=observe).scores(details=True)
    if targets:
        result["mean_activation"] = {
            name: {"target": targets[name], "mean": units.mean(), "min": units.min(), "max": units.max()}
            for name, units in scorer.means.items()
        }
    return result
