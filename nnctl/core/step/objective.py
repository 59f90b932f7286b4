"""The loss and penalties of a batch, their gradient, and the update that follows: the training step.

A batch goes through the network in one or more rounds. Each worker keeps the gradient of its own
rows; at the end each takes a range of the flat buffer, sums it over the workers, adds the weight
penalties and updates it. Under MPI each rank does so for its share, and the gradients are summed first.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from nnctl.core.arrays import Array, blocks, even_shares
from nnctl.core.losses import Loss
from nnctl.core.network import ALIGNMENT, Network
from nnctl.core.optimizers import Descent
from nnctl.core.planning.plan import Exchange, Plan, Position, Share, Term
from nnctl.core.planning.rescaling import Rescaling
from nnctl.core.planning.workers import Program, Team, accumulate, share_sum, sum_parts
from nnctl.core.step.rounds import Batch, Round, on_demand
from nnctl.core.step.update import Update
from nnctl.system.ranks import ALONE, World

MOST_PIECES = 512  # each has tallies of its own


class Objective:
    """Without an `optimizer`, `gradient` holds the result after each batch. `totals` sums each `Term` over rows."""

    def __init__(
        self,
        network: Network,
        loss: Loss,
        team: Team,
        *,
        reconstructs: bool = False,
        seed: int = 0,
        optimizer: Descent | None = None,
        rescaling: Rescaling | None = None,
        world: World = ALONE,
    ) -> None:
        self._network, self._loss, self._team, self._world = network, loss, team, world
        self._reconstructs, self._rescaling = reconstructs, rescaling
        network.values = team.adopt(network.values)
        self.update = Update(optimizer, network, team) if optimizer else None
        self.position = Position(seed, team.array((), np.int64), team.array((), np.int64))
        self.totals = [0.0] * len(Term)
        self._continues = team.array((), bool)  # whether the round at hand follows another of its batch
        # Ranks add up the gradient and the terms behind it in one message.
        self._message = team.array((network.trainable_size + len(Term),), network.dtype)
        self.gradient, self._terms = np.split(self._message, [network.trainable_size])
        self._sums = [self.gradient, *(team.array(self.gradient.shape, network.dtype) for _ in range(team.size - 1))]
        self._latest = [team.array(self.gradient.shape, network.dtype) for _ in range(team.size)]
        self._batch_sums: dict[int, Array] = {}
        self._exchanges = self._plan_share(Round(network), Share(1, 1), 0, whole=True).exchanges
        self._round = on_demand(self._plan_round)
        self._survey = on_demand(self._plan_survey)
        self._finish = on_demand(self._plan_finish)

    def batch(self, x: Array, y: Array | None, batch_rows: int | None = None) -> None:
        """A batch that is in memory, or this rank's share of one of `batch_rows`."""
        rows, batch_rows, round_rows = len(x), batch_rows or len(x), self._team.division.round_rows
        if rows > round_rows and not self._exchanges:
            shares = even_shares(rows, -(-rows // round_rows), self._team.size)
            self._sweep(((x[each], None if y is None else y[each]) for each in shares), batch_rows, surveying=False)
        elif self._world.size == 1:
            self.position.first_row[...] = 0
            self._round(rows, rows, whole=True).run(x, y, self.totals)
            self._finish(rows, rows).run(self.totals)
        else:
            self._share_of_batch(x, y, batch_rows)

    def _share_of_batch(self, x: Array, y: Array | None, batch_rows: int) -> None:
        rows, terms = len(x), [0.0] * len(Term)
        if not rows:  # this rank must still take part in each sum, so it works on a blank row that counts for nothing
            x, y = np.zeros((1, x.shape[1])), None if y is None else np.zeros((1, y.shape[1]))
        self.position.first_row[...] = self._world.share(batch_rows).start
        self._round(rows, batch_rows, whole=True).run(x, y, terms)
        self._conclude(rows, batch_rows, terms)

    def sliced(self, slices: Callable[[], Iterable[Batch]], batch_rows: int) -> None:
        """A batch of any size, of which this rank's share comes in slices of up to a round's rows."""
        if self._exchanges:
            self._batch_sums = {index: np.zeros(each.part.shape) for index, each in enumerate(self._exchanges)}
            self._sweep(slices(), batch_rows, surveying=True)
            for total in self._batch_sums.values():
                self._world.allreduce(total)
        self._sweep(slices(), batch_rows, surveying=False)

    def take_totals(self) -> list[float]:
        totals = self.totals.copy()
        self.totals[:] = [0.0] * len(Term)
        return totals

    def programs(self, rows: int) -> tuple[Program, Program]:
        """What runs for a batch of one round: the pass through the network, then the work on the weights."""
        return self._round(rows, rows, whole=True).program, self._finish(rows, rows)

    def plans(self, rows: int) -> list[Plan]:
        return [plan for program in self.programs(rows) for plan in program.plans]

    def _sweep(self, slices: Iterable[Batch], batch_rows: int, *, surveying: bool) -> None:
        first, done, terms = self._world.share(batch_rows).start, 0, [0.0] * len(Term)
        for x, y in slices:
            self.position.first_row[...], self._continues[...] = first + done, done > 0
            planned = self._survey(len(x), batch_rows) if surveying else self._round(len(x), batch_rows, whole=False)
            planned.run(x, y, terms)
            done += len(x)
        if not surveying:
            self._conclude(done, batch_rows, terms)

    def _conclude(self, rows: int, batch_rows: int, terms: list[float]) -> None:
        if self._world.size > 1:
            self._terms[:] = terms
            for other in self._sums[1:rows]:
                self.gradient += other
            if not rows:
                self._message.fill(0)
            self._world.allreduce(self._message)
            terms, rows = self._terms.tolist(), 1  # the first worker now holds the whole gradient
        for term in Term:
            self.totals[term] += terms[term]
        self._finish(rows, batch_rows).run(self.totals)

    # Planning

    def _plan_share(self, planned: Round, share: Share, worker: int, *, whole: bool) -> Plan:
        gradient = (self._sums if whole else self._latest)[worker]
        plan = Plan(self._network.values, gradient, share, self.position, self._team)
        forward = planned.plan_forward(plan)
        with plan.owned_by("loss"):
            forward.backward(planned.plan_loss(plan, self._loss, forward, reconstructs=self._reconstructs))
        if not whole:
            plan.call(accumulate, self._sums[worker], gradient, self._continues)
        return plan

    def _plan_shares(self, rows: int, batch_rows: int, *, whole: bool) -> tuple[Round, list[Plan]]:
        planned, spans = Round(self._network, self._rescaling), even_shares(rows, self._team.size)
        return planned, [
            self._plan_share(planned, Share.of(span, batch_rows), worker, whole=whole)
            for worker, span in enumerate(spans)
        ]

    def _plan_round(self, rows: int, batch_rows: int, *, whole: bool) -> Round:
        """A round that is the `whole` batch finds the batch's sums as it goes; others recall the survey's."""

        def recall(index: int, exchanges: Sequence[Exchange]) -> None:
            for exchange in exchanges:
                exchange.total[...] = self._batch_sums[index]

        def across_ranks(total: Array) -> None:
            if not rows:
                total.fill(0)
            self._world.allreduce(total)

        planned, plans = self._plan_shares(rows or 1, batch_rows, whole=whole)
        planned.program = Program(self._team, plans, partial(share_sum, across=across_ranks) if whole else recall)
        return planned

    def _plan_survey(self, rows: int, batch_rows: int) -> Round:
        """A first pass over a batch of several rounds, which only gathers the sums that the second needs."""

        def collect(index: int, exchanges: Sequence[Exchange]) -> None:
            self._batch_sums[index] += sum_parts(exchanges)

        planned, plans = self._plan_shares(rows, batch_rows, whole=False)
        for plan in plans:
            plan.phases[-1].clear()
        planned.program = Program(self._team, plans, collect)
        return planned

    def _plan_finish(self, rows: int, batch_rows: int) -> Program:
        """`rows` says how many of the workers have had any.

        All is done to one piece of the weights while it is in cache, unless a norm must first be taken of them all.
        """
        network, plans = self._network, []
        takes_norms = bool(self.update and self.update.optimizer.clip_norm) or any(
            tensor.regularization and tensor.regularization.frobenius for tensor in network.trainable
        )
        for span in even_shares(network.trainable_size, self._team.size, ALIGNMENT) or [slice(0, 0)]:
            plan = Plan(network.values, self.gradient, Share(batch_rows, batch_rows), self.position, self._team)
            for piece in [span] if takes_norms else blocks(span.stop, span.start, MOST_PIECES):
                self._finish_piece(plan, piece, self._sums[1:rows], takes_norms=takes_norms)
            plans.append(plan)
        return Program(self._team, plans)

    def _finish_piece(self, plan: Plan, piece: slice, others: list[Array], *, takes_norms: bool) -> None:
        for other in others:
            plan.add(self.gradient[piece], other[piece], out=self.gradient[piece])
        for tensor in self._network.trainable:
            part = tensor.within(piece)
            # Every worker takes part in a norm, also of a tensor of which it has nothing.
            if tensor.regularization and (takes_norms or part.start < part.stop):
                tensor.regularization.apply(plan, plan.values[part], self.gradient[part])
        if self.update:
            self.update.record(plan, piece)
