"""The loss and penalties of a batch, their gradient, and the update that follows: the training step.

A batch goes through the network in one or more rounds. Each worker keeps the gradient of its own
rows; at the end each takes a range of the flat buffer, sums it over the workers, adds the weight
penalties and updates it.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np

from nnctl.core.arrays import Array, aligned, even_shares
from nnctl.core.division import Division
from nnctl.core.losses import Loss
from nnctl.core.network import ALIGNMENT, Network
from nnctl.core.plan import Exchange, Plan, Position, Share, Term
from nnctl.core.rounds import Batch, Inlet, plan_loss
from nnctl.core.update import Update
from nnctl.core.workers import Program, Team, sum_parts


class Objective:
    """Without an `update`, `gradient` holds the result after each batch. `totals` sums each `Term` over rows."""

    def __init__(
        self,
        network: Network,
        loss: Loss,
        division: Division,
        team: Team,
        *,
        reconstructs: bool = False,
        seed: int = 0,
        update: Update | None = None,
    ) -> None:
        self.network, self.loss, self.team, self.update = network, loss, team, update
        self.reconstructs = reconstructs
        self.position = Position(seed)
        self.totals = [0.0] * len(Term)
        self.round_rows = division.round_rows
        self._inlet = Inlet()
        self._sums = [aligned((network.trainable_size,), network.dtype) for _ in range(team.size)]
        self._latest = [aligned((network.trainable_size,), network.dtype) for _ in range(team.size)]
        self._batch_sums: dict[int, Array] = {}
        self.gradient = self._sums[0]
        self._couples_rows = bool(self._plan_share(Share(1, 1), 0, alone=True).exchanges)
        # Each program is planned when a batch first needs it.
        self._round = cache(self._plan_round)
        self._survey = cache(self._plan_survey)
        self._finish = cache(self._plan_finish)

    def batch(self, x: Array, y: Array | None) -> None:
        """One batch that is in memory."""
        rows = len(x)
        if rows <= self.round_rows or self._couples_rows:
            self._feed(x, y, 0)
            self._round(rows, rows).run(self.totals)
            self._finish(rows).run(self.totals)
        else:
            shares = even_shares(rows, -(-rows // self.round_rows), self.team.size)
            self.sliced(lambda: ((x[share], None if y is None else y[share]) for share in shares), rows)

    def sliced(self, slices: Callable[[], Iterable[Batch]], batch_rows: int) -> None:
        """One batch of any size, in slices of up to `round_rows`; only the last may be shorter than the team."""
        if self._couples_rows and batch_rows > self.round_rows:
            self._batch_sums.clear()
            self._sweep(slices(), self._survey, batch_rows, [0.0] * len(Term))
        self._sweep(slices(), self._round, batch_rows, self.totals)
        self._finish(batch_rows).run(self.totals)

    def take_totals(self) -> list[float]:
        totals = self.totals.copy()
        self.totals[:] = [0.0] * len(Term)
        return totals

    def programs(self, rows: int) -> tuple[Program, Program]:
        """What runs for a batch of one round: the pass through the network, then the work on the weights."""
        return self._round(rows, rows), self._finish(rows)

    def plans(self, rows: int) -> list[Plan]:
        return [plan for program in self.programs(rows) for plan in program.plans]

    def _feed(self, x: Array, y: Array | None, first_row: int) -> None:
        self._inlet.x, self._inlet.y, self.position.first_row = x, x if y is None else y, first_row

    def _sweep(
        self, slices: Iterable[Batch], program: Callable[[int, int], Program], batch_rows: int, totals: list[float]
    ) -> None:
        done = 0
        for x, y in slices:
            self._feed(x, y, done)
            program(len(x), batch_rows).run(totals)
            done += len(x)

    # Planning

    def _plan_share(self, share: Share, worker: int, *, alone: bool) -> Plan:
        plan = Plan(self.network.values, (self._sums if alone else self._latest)[worker], share, self.position)
        with plan.owned_by("input"):
            x = self._inlet.plan_copy(plan, "x", self.network.input_buffer(plan))
        output, backward = self.network.forward(plan, x)
        with plan.owned_by("loss"):
            backward(plan_loss(plan, self.loss, self._inlet, x, output, reconstructs=self.reconstructs))
        if not alone:
            plan.call(self._accumulate, self._sums[worker], plan.gradients)
        return plan

    def _accumulate(self, total: Array, latest: Array) -> None:
        if self.position.first_row:
            np.add(total, latest, total)
        else:
            total[...] = latest

    def _plan_shares(self, rows: int, batch_rows: int) -> list[Plan]:
        return [
            self._plan_share(Share(share.stop - share.start, batch_rows, share.start), worker, alone=rows == batch_rows)
            for worker, share in enumerate(even_shares(rows, self.team.size))
        ]

    def _plan_round(self, rows: int, batch_rows: int) -> Program:
        def recall(index: int, exchanges: Sequence[Exchange]) -> None:
            for exchange in exchanges:
                exchange.total[...] = self._batch_sums[index]

        return Program(self.team, self._plan_shares(rows, batch_rows), sum_parts if rows == batch_rows else recall)

    def _plan_survey(self, rows: int, batch_rows: int) -> Program:
        """A first pass over a batch of several rounds, which only gathers the sums that the second needs."""

        def collect(index: int, exchanges: Sequence[Exchange]) -> None:
            sum_parts(index, exchanges)
            self._batch_sums[index] = self._batch_sums.get(index, np.float64(0)) + exchanges[0].total

        plans = self._plan_shares(rows, batch_rows)
        for plan in plans:
            plan.phases[-1].clear()
        return Program(self.team, plans, collect)

    def _plan_finish(self, batch_rows: int) -> Program:
        plans = []
        for span in even_shares(self.network.trainable_size, self.team.size, ALIGNMENT) or [slice(0, 0)]:
            plan = Plan(self.network.values, self.gradient, Share(batch_rows, batch_rows), self.position)
            for other in self._sums[1:batch_rows]:
                plan.add(self.gradient[span], other[span], out=self.gradient[span])
            for tensor in self.network.trainable:
                if tensor.regularization:
                    part = tensor.within(span)
                    tensor.regularization.apply(plan, plan.values[part], self.gradient[part])
            if self.update:
                self.update.record(plan, span)
            plans.append(plan)
        return Program(self.team, plans)
