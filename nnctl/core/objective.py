"""The loss and penalties of a batch, their gradient, and the update that follows: the training step.

A batch goes through the network in one or more rounds. Each worker keeps the gradient of its own
rows; at the end each takes a range of the flat buffer, sums it over the workers, adds the weight
penalties and updates it. Under MPI each rank does so for its share, and the gradients are summed first.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

import numpy as np

from nnctl.core.arrays import Array, aligned, even_shares
from nnctl.core.division import Division
from nnctl.core.losses import Loss
from nnctl.core.network import ALIGNMENT, Network
from nnctl.core.plan import Exchange, Plan, Position, Share, Term
from nnctl.core.rounds import Batch, Inlet, plan_loss
from nnctl.core.update import Update
from nnctl.core.workers import Program, Team, share_sum, sum_parts
from nnctl.ranks import ALONE, World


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
        world: World = ALONE,
    ) -> None:
        self.network, self.loss, self.team, self.update, self.world = network, loss, team, update, world
        self.reconstructs = reconstructs
        self.position = Position(seed)
        self.totals = [0.0] * len(Term)
        self.round_rows = division.round_rows
        self._inlet, self._continues = Inlet(), False
        # Ranks add up the gradient and the terms behind it in one message.
        self._message = aligned((network.trainable_size + len(Term),), network.dtype)
        self.gradient, self._terms = np.split(self._message, [network.trainable_size])
        self._sums = [self.gradient, *(aligned(self.gradient.shape, network.dtype) for _ in range(team.size - 1))]
        self._latest = [aligned(self.gradient.shape, network.dtype) for _ in range(team.size)]
        self._batch_sums: dict[int, Array] = {}
        self._exchanges = self._plan_share(Share(1, 1), 0, alone=True).exchanges
        # Each program is planned when a batch first needs it.
        self._round = cache(self._plan_round)
        self._survey = cache(self._plan_survey)
        self._finish = cache(self._plan_finish)

    def batch(self, x: Array, y: Array | None, batch_rows: int | None = None) -> None:
        """A batch that is in memory, or this rank's share of one of `batch_rows`."""
        rows, batch_rows = len(x), batch_rows or len(x)
        if rows > self.round_rows and not self._exchanges:
            shares = even_shares(rows, -(-rows // self.round_rows), self.team.size)
            self._sweep(((x[each], None if y is None else y[each]) for each in shares), batch_rows, surveying=False)
        elif self.world.size == 1:
            self._inlet.x, self._inlet.y, self.position.first_row = x, x if y is None else y, 0
            self._round(rows, rows, True).run(self.totals)
            self._finish(rows, rows).run(self.totals)
        else:
            self._share_of_batch(x, y, batch_rows)

    def _share_of_batch(self, x: Array, y: Array | None, batch_rows: int) -> None:
        rows, terms = len(x), [0.0] * len(Term)
        if not rows:  # this rank must still take part in each sum, so it works on a blank row that counts for nothing
            x, y = np.zeros((1, x.shape[1])), None if y is None else np.zeros((1, y.shape[1]))
        self._inlet.x, self._inlet.y = x, x if y is None else y
        self.position.first_row = self.world.share(batch_rows).start
        self._round(rows, batch_rows, True).run(terms)
        self._conclude(rows, batch_rows, terms)

    def sliced(self, slices: Callable[[], Iterable[Batch]], batch_rows: int) -> None:
        """A batch of any size, of which this rank's share comes in slices of up to `round_rows`."""
        if self._exchanges:
            self._batch_sums = {index: np.zeros(each.part.shape) for index, each in enumerate(self._exchanges)}
            self._sweep(slices(), batch_rows, surveying=True)
            for total in self._batch_sums.values():
                self.world.add_up(total)
        self._sweep(slices(), batch_rows, surveying=False)

    def take_totals(self) -> list[float]:
        totals = self.totals.copy()
        self.totals[:] = [0.0] * len(Term)
        return totals

    def programs(self, rows: int) -> tuple[Program, Program]:
        """What runs for a batch of one round: the pass through the network, then the work on the weights."""
        return self._round(rows, rows, True), self._finish(rows, rows)

    def plans(self, rows: int) -> list[Plan]:
        return [plan for program in self.programs(rows) for plan in program.plans]

    def _sweep(self, slices: Iterable[Batch], batch_rows: int, *, surveying: bool) -> None:
        first, done, terms = self.world.share(batch_rows).start, 0, [0.0] * len(Term)
        for x, y in slices:
            self._inlet.x, self._inlet.y = x, x if y is None else y
            self.position.first_row, self._continues = first + done, done > 0
            (self._survey(len(x), batch_rows) if surveying else self._round(len(x), batch_rows, False)).run(terms)
            done += len(x)
        if not surveying:
            self._conclude(done, batch_rows, terms)

    def _conclude(self, rows: int, batch_rows: int, terms: list[float]) -> None:
        if self.world.size > 1:
            self._terms[:] = terms
            for other in self._sums[1:rows]:
                self.gradient += other
            if not rows:
                self._message.fill(0)
            self.world.add_up(self._message)
            terms, rows = self._terms.tolist(), 1
        for term in Term:
            self.totals[term] += terms[term]
        self._finish(rows, batch_rows).run(self.totals)

    # Planning

    def _plan_share(self, share: Share, worker: int, *, alone: bool) -> Plan:
        plan = Plan(
            self.network.values,
            (self._sums if alone else self._latest)[worker],
            share,
            self.position,
            tiled=self.team.blas_threads == 1,
        )
        with plan.owned_by("input"):
            x = self._inlet.plan_copy(plan, "x", self.network.input_buffer(plan))
        output, backward = self.network.forward(plan, x)
        with plan.owned_by("loss"):
            backward(plan_loss(plan, self.loss, self._inlet, x, output, reconstructs=self.reconstructs))
        if not alone:
            plan.call(self._accumulate, self._sums[worker], plan.gradients)
        return plan

    def _accumulate(self, total: Array, latest: Array) -> None:
        if self._continues:
            np.add(total, latest, total)
        else:
            total[...] = latest

    def _plan_shares(self, rows: int, batch_rows: int, *, alone: bool) -> list[Plan]:
        return [
            self._plan_share(Share(share.stop - share.start, batch_rows, share.start), worker, alone=alone)
            for worker, share in enumerate(even_shares(rows, self.team.size))
        ]

    def _plan_round(self, rows: int, batch_rows: int, alone: bool) -> Program:
        """A round that is `alone` in its batch finds the batch's sums as it goes; others recall the survey's."""

        def recall(index: int, exchanges: Sequence[Exchange]) -> None:
            for exchange in exchanges:
                exchange.total[...] = self._batch_sums[index]

        def across_ranks(total: Array) -> None:
            if not rows:
                total.fill(0)
            self.world.add_up(total)

        plans = self._plan_shares(rows or 1, batch_rows, alone=alone)
        return Program(self.team, plans, partial(share_sum, across=across_ranks) if alone else recall)

    def _plan_survey(self, rows: int, batch_rows: int) -> Program:
        """A first pass over a batch of several rounds, which only gathers the sums that the second needs."""

        def collect(index: int, exchanges: Sequence[Exchange]) -> None:
            self._batch_sums[index] += sum_parts(exchanges)

        plans = self._plan_shares(rows, batch_rows, alone=False)
        for plan in plans:
            plan.phases[-1].clear()
        return Program(self.team, plans, collect)

    def _plan_finish(self, rows: int, batch_rows: int) -> Program:
        """`rows` says how many of the workers have had any."""
        plans = []
        for span in even_shares(self.network.trainable_size, self.team.size, ALIGNMENT) or [slice(0, 0)]:
            plan = Plan(self.network.values, self.gradient, Share(batch_rows, batch_rows), self.position)
            for other in self._sums[1:rows]:
                plan.add(self.gradient[span], other[span], out=self.gradient[span])
            for tensor in self.network.trainable:
                if tensor.regularization:
                    part = tensor.within(span)
                    tensor.regularization.apply(plan, plan.values[part], self.gradient[part])
            if self.update:
                self.update.record(plan, span)
            plans.append(plan)
        return Program(self.team, plans)
