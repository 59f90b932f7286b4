"""A network in use: no dropout, no penalties, no gradients."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from nnctl.core.arrays import Array, even_shares, rows_first, view
from nnctl.core.losses import Loss
from nnctl.core.network import Network
from nnctl.core.plan import Plan, Position, Share, Term
from nnctl.core.rounds import Inlet, plan_loss
from nnctl.core.workers import Program, Team


class Inference:
    """Predictions for one round of rows at a time. `watched` layers also have their activations summed."""

    def __init__(
        self, network: Network, loss: Loss, team: Team, *, reconstructs: bool = False, watched: Sequence[str] = ()
    ) -> None:
        self.network, self.loss, self.team = network, loss, team
        self.reconstructs, self.watched = reconstructs, watched
        self._inlet = Inlet()
        self._round = cache(self._plan_round)

    def run(self, x: Array, y: Array | None) -> tuple[Array, float, dict[str, Array]]:
        """The (rows, outputs) predictions, valid until the next call; the rows' summed loss; and for each
        watched layer the sum over rows of every unit's mean activation."""
        program, predictions, activations = self._round(len(x))
        self._inlet.x, self._inlet.y = x, x if y is None else y
        totals = [0.0] * len(Term)
        program.run(totals)
        sums = {name: parts.sum(axis=0, dtype=np.float64) for name, parts in activations.items()}
        return predictions, totals[Term.LOSS], sums

    def _plan_round(self, rows: int) -> tuple[Program, Array, dict[str, Array]]:
        network, shares = self.network, even_shares(rows, self.team.size)
        predictions = np.empty((rows, *network.output_shape), network.dtype)
        watched = [node for node in network.nodes if node.name in self.watched]
        activations = {node.name: np.empty((len(shares), node.output_shape[-1]), network.dtype) for node in watched}
        plans = []
        for worker, share in enumerate(shares):
            plan = Plan(network.values, None, Share(share.stop - share.start, rows, share.start), Position())
            x = self._inlet.plan_copy(plan, "x", network.input_buffer(plan))
            output, _ = network.forward(plan, x)
            for name, parts in activations.items():
                positions = plan.outputs[name].size // (plan.rows * parts.shape[1])
                plan.divide(plan.sum_per_channel(plan.outputs[name]), positions, out=parts[worker])
            plan_loss(plan, self.loss, self._inlet, x, output, reconstructs=self.reconstructs)
            if self.loss.link:
                self.loss.link.model_construct().forward(plan, view(output, -1, plan.rows), [])
            plan.copy(rows_first(output), view(predictions[share], *rows_first(output).shape))
            plans.append(plan)
        return Program(self.team, plans), predictions.reshape(rows, -1), activations
