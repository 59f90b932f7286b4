"""A network in use: no dropout, no penalties, no gradients."""

import math
from collections.abc import Collection
from typing import NamedTuple

from nnctl.core.arrays import Array, even_shares, rows_first, view
from nnctl.core.losses import Loss
from nnctl.core.network import Network
from nnctl.core.planning.plan import Plan, Position, Share, Term
from nnctl.core.planning.workers import Program, Team
from nnctl.core.step.rounds import Round, on_demand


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
        self._round = on_demand(self._plan_round)

    def run(self, x: Array, y: Array | None = None) -> Outcome:
        planned, outcome = self._round(len(x), y is None)
        totals = [0.0] * len(Term)
        planned.run(x, y, totals)
        return outcome._replace(loss=totals[Term.LOSS])

    def _plan_round(self, rows: int, reconstructs: bool) -> tuple[Round, Outcome]:
        network, team, loss = self._network, self._team, self._loss
        shapes = {node.name: node.output_shape for node in network.nodes if node.name in self._watched}
        layers = {name: team.array((rows, math.prod(shape)), network.dtype) for name, shape in shapes.items()}
        predictions = team.array((rows, math.prod(network.output_shape)), network.dtype)
        has_few_logits = loss and loss.link and predictions.shape[1] <= 2
        logits = team.array(predictions.shape, network.dtype) if has_few_logits else None
        planned, plans = Round(network), []
        for span in even_shares(rows, team.size):
            plans.append(plan := Plan(network.values, None, Share.of(span, rows), Position(), team))
            plan.watched = layers.keys()
            forward = planned.plan_forward(plan)
            for name, values in layers.items():
                _copy_out(plan, plan.outputs[name], values[span])
            if loss and self._scores:
                planned.plan_loss(plan, loss, forward, reconstructs=reconstructs)
            if logits is not None:
                _copy_out(plan, forward.output, logits[span])
            if loss and loss.link:
                loss.link.model_construct().forward(plan, view(forward.output, -1, plan.rows), [])
            _copy_out(plan, forward.output, predictions[span])
        planned.program = Program(team, plans)
        return planned, Outcome(predictions, layers, logits)


def _copy_out(plan: Plan, values: Array, out: Array) -> None:
    plan.copy(rows_first(values), view(out, *rows_first(values).shape))
