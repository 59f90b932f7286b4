"""Replaying plans side by side, one for each worker."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from queue import SimpleQueue
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from nnctl.core.arrays import Array, Shape, aligned
from nnctl.core.planning.arithmetic import arithmetic_settings, quiet_arithmetic
from nnctl.core.planning.division import Division
from nnctl.core.planning.plan import Exchange, Operation, Plan

Job = Sequence[Operation]
Combine = Callable[[int, Sequence[Exchange]], None]


def perform(job: Job) -> None:
    for operation in job:
        operation()


def attempt(job: Job) -> BaseException | None:
    """A worker hands its exception to the thread that gave it the job."""
    try:
        perform(job)
    except BaseException as error:
        return error
    return None


def raise_first(errors: Sequence[BaseException | None]) -> None:
    for error in errors:
        if error is not None:
            raise error


class Team(ABC):
    """The calling thread and a helper for each further worker. They are at work inside a `with` block."""

    def __init__(self, division: Division) -> None:
        self.division, self.size = division, division.workers

    @abstractmethod
    def array(self, shape: Shape, dtype: DTypeLike) -> Array:
        """Zeros that every worker can read and write."""

    @abstractmethod
    def adopt(self, array: Array) -> Array:
        """The same values, where every worker can read and write them."""

    @abstractmethod
    def run(self, own: Job, *others: Job) -> None:
        """Returns, or raises a job's exception, only when all the jobs have ended."""

    @abstractmethod
    def __enter__(self) -> Self: ...

    @abstractmethod
    def __exit__(self, *exception: object) -> None: ...


class Threads(Team):
    def __init__(self, division: Division | None = None) -> None:
        super().__init__(division or Division())

    def array(self, shape: Shape, dtype: DTypeLike) -> Array:
        return aligned(shape, dtype)

    def adopt(self, array: Array) -> Array:
        return array

    def __enter__(self) -> Self:
        self._settings = ExitStack()
        self._settings.enter_context(arithmetic_settings(self.division.blas_threads))
        # Bare queues: a step cannot afford the locks and conditions of futures.
        self._inboxes: list[SimpleQueue[Job | None]] = [SimpleQueue() for _ in range(self.size - 1)]
        self._outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
        for inbox in self._inboxes:
            threading.Thread(target=_serve, args=(inbox, self._outcomes), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        for inbox in self._inboxes:
            inbox.put(None)
        self._settings.close()

    def run(self, own: Job, *others: Job) -> None:
        for inbox, job in zip(self._inboxes, others, strict=False):
            inbox.put(job)
        try:
            perform(own)
        finally:
            errors = [self._outcomes.get() for _ in others]
        raise_first(errors)


def _serve(inbox: SimpleQueue[Job | None], outcomes: SimpleQueue[BaseException | None]) -> None:
    with quiet_arithmetic():
        while (job := inbox.get()) is not None:
            outcomes.put(attempt(job))


def accumulate(total: Array, latest: Array, continues: Array) -> None:
    if continues:
        np.add(total, latest, total)
    else:
        total[...] = latest


def sum_parts(exchanges: Sequence[Exchange]) -> Array:
    """Into the first worker's total, in the workers' order so that runs repeat."""
    first, *others = exchanges
    first.total[...] = first.part
    for other in others:
        np.add(first.total, other.part, first.total)
    return first.total


def share_sum(index: int, exchanges: Sequence[Exchange], across: Callable[[Array], None] | None = None) -> None:
    """Give every worker the sum of all parts. `across` adds to it those of other processes."""
    total = sum_parts(exchanges)
    if across:
        across(total)
    for other in exchanges[1:]:
        other.total[...] = total


class Program:
    """Plans of the same form, run phase by phase with `combine` at each exchange between them."""

    def __init__(self, team: Team, plans: Sequence[Plan], combine: Combine = share_sum) -> None:
        self.plans = plans
        self._operations: list[Operation] = []
        for index, jobs in enumerate(zip(*(plan.phases for plan in plans), strict=True)):
            if index:
                self._operations.append(partial(combine, index - 1, [plan.exchanges[index - 1] for plan in plans]))
            self._operations += jobs[0] if len(jobs) == 1 else [partial(team.run, *jobs)]
        self._tallies = [(plan.tallies, plan.tallied[: len(plan.tallies)]) for plan in plans if plan.tallies]

    def run(self, totals: list[float]) -> None:
        """Replay once, and add what was tallied to `totals`, which is indexed by `Term`."""
        perform(self._operations)
        for tallies, tallied in self._tallies:
            for (term, factor), value in zip(tallies, tallied.tolist()):  # noqa: B905
                totals[term] += factor * value
