"""The members of an ensemble, trained side by side on the same batches. Each gives its own fold's rows no weight.

A member's weights fit in a core's cache and owe nothing to the others', so each runs a whole stack of steps on one
core without waiting. One member would leave a GPU idle, so there all take each step at once, as batched products.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnctl.execution.executor import Executor
from nnctl.execution.objective import Objective, new_message, new_optimizer_state
from nnctl.nn.losses import Loss
from nnctl.nn.network import Network
from nnctl.nn.optimizers import Descent
from nnctl.ops.arrays import Array, Batch
from nnctl.system.ranks import World


class EnsembleObjective:
    """As `Objective`. The terms are the means over the members, of which each trains on its share of the rows."""

    def __init__(
        self,
        network: Network,
        loss: Loss,
        executor: Executor,
        shares: Sequence[float],
        *,
        seed: int,
        optimizer: Descent | None,
        world: World,
        **options: Any,
    ) -> None:
        self._executor = executor
        self._shares = shares
        self._dtype = network.dtype
        # Ranks must meet their all-reduces in one order, and a GPU has one stream.
        self._has_threads = world.size == 1 and not executor.gpu
        self._optimizer_state = new_optimizer_state(network, optimizer)
        self._is_batched = world.size == 1 and bool(executor.gpu)
        messages = new_message(network)
        self._members: list[Objective] = []
        for index in range(network.members):
            member = Objective(
                network.member(index),
                loss,
                executor.share(network.members) if self._has_threads else executor,
                seed=seed + (index << 32),
                optimizer=optimizer,
                world=world,
                like=self._members[0] if index else None,
                optimizer_state={kind: values[index] for kind, values in self._optimizer_state.items()},
                message=messages[index],
                **options,
            )
            self._members.append(member)

    @property
    def optimizer_state(self) -> dict[str, Array]:
        return {kind: self._executor.on_host(values, read_only=True) for kind, values in self._optimizer_state.items()}

    def _for_member(self, index: int, batch: Batch) -> Batch:
        weights = np.asarray((batch.folds != index) / self._shares[index], self._dtype)
        return Batch(batch.x, batch.y, weights if batch.weights is None else weights * batch.weights)

    def mini_batches(
        self, stack: Batch, batch_size: int, first_step: int, lrs: Sequence[float], *, compiled: bool
    ) -> Array:
        rows = stack.x.shape[1]
        if self._is_batched and self._members[0].rows_at_once(rows) == rows:
            return self._all_at_once(stack, first_step, lrs)

        def run(index: int) -> Array:
            own = self._for_member(index, stack)
            return self._members[index].mini_batches(own, batch_size, first_step, lrs, compiled=compiled)

        count = len(self._members)
        in_parallel = compiled and self._has_threads and self._executor.compiles
        terms = self._executor.map(run, count) if in_parallel else [run(index) for index in range(count)]
        return np.asarray(np.mean(terms, axis=0))

    def _all_at_once(self, stack: Batch, first_step: int, lrs: Sequence[float]) -> Array:
        (first, *others), arguments = zip(
            *(
                member.whole_steps(self._for_member(index, stack), first_step, lrs)
                for index, member in enumerate(self._members)
            ),
            strict=True,
        )
        terms, *_ = first.call_with(others, arguments)
        return np.asarray(terms.mean(axis=1))

    def full_batch(
        self, micro_batches: Callable[[], Iterable[Batch]], batch_size: int, step: int, lr: float, *, compiled: bool
    ) -> Array:
        def own(index: int) -> Iterable[Batch]:
            return (self._for_member(index, batch) for batch in micro_batches())

        terms = [
            member.full_batch(partial(own, index), batch_size, step, lr, compiled=compiled)
            for index, member in enumerate(self._members)
        ]
        return np.asarray(np.mean(terms, axis=0))
