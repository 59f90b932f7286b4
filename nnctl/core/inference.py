"""A network in use: no dropout, no penalties, no gradients."""

import math
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

import numpy as np

from nnctl.core.arrays import Array, even_shares, rows_first, view
from nnctl.core.losses import Loss
from nnctl.core.network import Network
from nnctl.core.plan import Plan, Position, Share, Term
from nnctl.core.rounds import Inlet, plan_loss
from nnctl.core.workers import Program, Team


class Outcome(NamedTuple):
    """The arrays are (rows, values), and valid until the next run."""

    predictions: Array
    layers: dict[str, Array]  # the outputs of those that are watched
    logits: Array | None = None  # where they are few: unlike probabilities, they still rank confident rows
    loss: float = 0.0  # summed over the rows


class Inference:
    """One round of rows at a time. A `loss` turns logits into predictions and, where `scores`, is measured."""

    def __init__(
        self,
        network: Network,
        team: Team,
        loss: Loss | None = None,
        *,
        scores: bool = False,
        watched: Collection[str] = (),
    ) -> None:
        self._network, self._team, self._loss, self._scores, self._watched = network, team, loss, scores, watched
        self._inlet = Inlet()
        self._round = cache(self._plan_round)

    def run(self, x: Array, y: Array | None = None) -> Outcome:
        program, outcome = self._round(len(x), y is None)
        self._inlet.x, self._inlet.y = x, x if y is None else y
        totals = [0.0] * len(Term)
        program.run(totals)
        return outcome._replace(loss=totals[Term.LOSS])

    def _plan_round(self, rows: int, reconstructs: bool) -> tuple[Program, Outcome]:
        network, loss = self._network, self._loss
        shapes = {node.name: node.output_shape for node in network.nodes if node.name in self._watched}
        layers = {name: np.empty((rows, math.prod(shape)), network.dtype) for name, shape in shapes.items()}
        predictions = np.empty((rows, math.prod(network.output_shape)), network.dtype)
        logits = np.empty_like(predictions) if loss and loss.link and predictions.shape[1] <= 2 else None
        plans = []
        for share in even_shares(rows, self._team.size):
            plan = Plan(
                network.values,
                None,
                Share(share.stop - share.start, rows, share.start),
                Position(),
                tiled=self._team.blas_threads == 1,
            )
            plan.watched = layers.keys()
            x = self._inlet.plan_copy(plan, "x", network.input_buffer(plan))
            output, _ = network.forward(plan, x)
            for name, values in layers.items():
                _copy_out(plan, plan.outputs[name], values[share])
            if loss and self._scores:
                plan_loss(plan, loss, self._inlet, x, output, reconstructs=reconstructs)
            if logits is not None:
                _copy_out(plan, output, logits[share])
            if loss and loss.link:
                loss.link.model_construct().forward(plan, view(output, -1, plan.rows), [])
            _copy_out(plan, output, predictions[share])
            plans.append(plan)
        return Program(self._team, plans), Outcome(predictions, layers, logits)


def _copy_out(plan: Plan, values: Array, out: Array) -> None:
    plan.copy(rows_first(values), view(out, *rows_first(values).shape))
