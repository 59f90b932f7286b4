"""The objective of batches, its gradient, and the updates that follow.

Usually a step is one function, and many steps are one call. Otherwise the gradient is accumulated over micro-batches,
summed over MPI ranks, and only then applied.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnctl.execution.executor import Executor
from nnctl.execution.function import Function
from nnctl.execution.sizes import largest_whole_batch
from nnctl.nn.context import Gradients
from nnctl.nn.forward import Allreduce
from nnctl.nn.layers import ParametricLayer
from nnctl.nn.losses import Loss
from nnctl.nn.network import ALIGNMENT, Network
from nnctl.nn.optimizers import Descent
from nnctl.nn.randomness import counters
from nnctl.nn.step import Rescale, Term, TrainingStep
from nnctl.ops.arrays import Array, Batch, even_shares
from nnctl.ops.dispatch import call_in_place
from nnctl.ops.rows import SparseGradient, add_gradient
from nnctl.system.ranks import ALONE, World

State = dict[str, Any]  # parameters, optimizer, gradient and statistics, each by name
Gather = Callable[[Array], Batch]  # from the numbers of some rows to their values


def new_optimizer_state(network: Network, optimizer: Descent | None) -> dict[str, Array]:
    return {kind: network.zeros(network.trainable_size) for kind in optimizer.state_names()} if optimizer else {}


def new_message(network: Network) -> Array:
    """Ranks add up the gradient and the terms behind it in one message. Unused, it takes no memory."""
    return network.zeros(network.trainable_size + ALIGNMENT)


def _finish(
    step: TrainingStep, optimizer: Descent | None, state: State, terms: Array, lr: float, t: float, gradients: Gradients
) -> None:
    gradients = step.penalize_weights(state["parameters"], terms, gradients)
    if optimizer:
        step.update(optimizer, state, gradients, lr, t)
        return
    for name, gradient in gradients.items():
        total = state["gradient"][name]
        if isinstance(gradient, SparseGradient):
            total[...] = 0
            add_gradient(total, gradient)
        else:
            total[...] = gradient


def _whole_step(
    step: TrainingStep,
    optimizer: Descent | None,
    state: State,
    terms: Array,
    lr: float,
    t: float,
    counter: Array,
    *batch: Any,
) -> None:
    _finish(
        step, optimizer, state, terms, lr, t, step.backpropagate(state["parameters"], terms, counter, Batch(*batch))
    )


def _apply(step: TrainingStep, optimizer: Descent | None, state: State, terms: Array, lr: float, t: float) -> None:
    _finish(step, optimizer, state, terms, lr, t, state["gradient"])


def _accumulate(
    step: TrainingStep, world: World | None, state: State, terms: Array, counter: Array, *batch: Any
) -> None:
    """Sums over the batch come from the ranks of a `world`, or without one from the statistics pass."""
    allreduce: Allreduce = partial(_across_ranks, world) if world else lambda layer, _: state["statistics"][layer]
    for name, gradient in step.backpropagate(state["parameters"], terms, counter, Batch(*batch), allreduce).items():
        add_gradient(state["gradient"][name], gradient)


def _gather_statistics(step: TrainingStep, _: None, state: State, terms: Array, counter: Array, *batch: Any) -> None:
    def record(layer: str, total: Array) -> Array:
        state["statistics"][layer] += total
        return total

    step.backpropagate(state["parameters"], terms, counter, Batch(*batch), record)


def _on_gathered(function: Callable[..., None], gather: Gather, state: State, *row: Any) -> None:
    *others, numbers, _, weights, folds = row
    function(state, *others, *gather(numbers)._replace(weights=weights, folds=folds))


def _across_ranks(world: World, layer: str, total: Array) -> Array:
    total = total.copy()
    if world.size > 1:
        call_in_place(total, world.allreduce)
    return total


class Objective:
    """Without an `optimizer`, a step leaves the weights alone, and `gradient` holds its result.

    With `gather`, batches are given as what that takes, in the place of `x`, and the step fetches their values.
    One that is `like` another, as the members of an ensemble are, shares its compiled code.
    """

    def __init__(
        self,
        network: Network,
        loss: Loss,
        executor: Executor,
        *,
        seed: int = 0,
        optimizer: Descent | None = None,
        rescale: Rescale | None = None,
        gather: Gather | None = None,
        world: World = ALONE,
        like: "Objective | None" = None,
        optimizer_state: dict[str, Array] | None = None,
        message: Array | None = None,
    ) -> None:
        self._like = like
        self._network = network
        self._training_step = partial(TrainingStep, network, loss, rescale=rescale)
        self._executor = executor
        self._gather = gather
        self._seed = seed
        self._optimizer = optimizer
        self._world = world
        size = network.trainable_size
        self._message = (new_message(network) if message is None else message)[: size + len(Term)]
        self._gradient = self._message[:size]
        self._optimizer_state = optimizer_state or new_optimizer_state(network, optimizer)
        sparse = [node for node in network.nodes if isinstance(node.layer, ParametricLayer) and node.layer.sparsity]
        self._statistics = {node.name: np.zeros(node.output_shape[-1], network.dtype) for node in sparse}
        self._statistics |= {f"{node.name}/steps": np.zeros(1, network.dtype) for node in sparse}  # if padded
        self._state: State = {
            "parameters": network.named(network.values),
            "optimizer": {kind: network.named(flat, network.trainable) for kind, flat in self._optimizer_state.items()},
            "gradient": network.named(self._gradient, network.trainable),
            "statistics": self._statistics,
        }
        self._functions: dict[object, Function] = {}

    @property
    def gradient(self) -> Array:
        return self._executor.on_host(self._gradient)

    @property
    def optimizer_state(self) -> dict[str, Array]:
        """It may be changed only before the first step."""
        return {kind: self._executor.on_host(flat, read_only=True) for kind, flat in self._optimizer_state.items()}

    def _function(self, function: Callable[..., None], option: object, rows: int, batch_size: int) -> Function:
        key = function, option is None, rows, batch_size
        if key not in self._functions:
            bound = partial(function, self._training_step(batch_size), option)
            if self._gather and function is not _apply:
                bound = partial(_on_gathered, bound, self._gather)
            like = self._like._function(function, option, rows, batch_size) if self._like else None
            self._functions.setdefault(key, Function(bound, self._state, self._executor, rows, like))
        return self._functions[key]

    def rows_at_once(self, rows: int) -> int:
        """A layer that takes statistics over a mini-batch needs all of it at once."""
        needs_whole_batch = self._statistics or self._network.uses_batch_statistics
        return rows if needs_whole_batch else min(rows, largest_whole_batch(self._network))

    def whole_steps(self, stack: Batch, first_step: int, lrs: Sequence[float]) -> tuple[Function, list[Any]]:
        """The function of a step that needs no accumulating, and its arguments, of which the terms come first."""
        count, rows = stack.x.shape[:2]
        steps = range(first_step, first_step + count)
        scalars = [np.array(each, np.float64) for each in (lrs, steps)]
        counter = counters(self._seed, steps, self._network.random_layers)
        function = self._function(_whole_step, self._optimizer, rows, rows)
        return function, [np.zeros((count, len(Term))), *scalars, counter, *stack]

    def mini_batches(
        self, stack: Batch, batch_size: int, first_step: int, lrs: Sequence[float], *, compiled: bool
    ) -> Array:
        """A step on each of (steps, rows, values), which are this rank's share of the batches. Returns their terms."""
        rows = stack.x.shape[1]
        at_once = self.rows_at_once(rows)
        if self._world.size == 1 and rows == at_once:
            function, arguments = self.whole_steps(stack, first_step, lrs)
            function(*arguments, compiled=compiled)
            return np.asarray(arguments[0])
        shares = even_shares(rows, -(-rows // at_once)) if rows else [slice(0)]  # a rank without rows joins each sum
        terms = []
        for index, lr in enumerate(lrs):
            parts = map(stack.at(index).at, shares)
            terms.append(self._step(parts, self._world, batch_size, first_step + index, lr, compiled))
        return np.array(terms)

    def batch(self, batch: Batch, step: int = 1, lr: float = 0.0, *, compiled: bool) -> Array:
        """One step on a whole batch. Returns its terms."""
        return self.mini_batches(batch.at(None), len(batch.x), step, [lr], compiled=compiled).ravel()

    def full_batch(
        self, micro_batches: Callable[[], Iterable[Batch]], batch_size: int, step: int, lr: float, *, compiled: bool
    ) -> Array:
        """A step on a batch of any size, of which this rank's share comes in parts. Returns its terms."""
        if self._statistics:
            for total in self._statistics.values():
                self._executor.on_host(total).fill(0)
            self._sweep(_gather_statistics, None, micro_batches(), batch_size, step, compiled)
            for total in self._statistics.values():
                self._world.allreduce(self._executor.on_host(total))
        return self._step(micro_batches(), None, batch_size, step, lr, compiled)

    def _step(
        self, parts: Iterable[Batch], world: World | None, batch_size: int, step: int, lr: float, compiled: bool
    ) -> Array:
        self.gradient.fill(0)
        terms = self._sweep(_accumulate, world, parts, batch_size, step, compiled)
        if self._world.size > 1:
            message = self._executor.on_host(self._message)
            message[-len(Term) :] = terms
            self._world.allreduce(message)
            terms[:] = message[-len(Term) :]
        apply = self._function(_apply, self._optimizer, 1, batch_size)
        apply(terms[None], np.array([lr], np.float64), np.array([step], np.float64), compiled=compiled)
        return terms

    def _sweep(
        self,
        function: Callable[..., None],
        world: World | None,
        parts: Iterable[Batch],
        batch_size: int,
        step: int,
        compiled: bool,
    ) -> Array:
        first_row = self._world.share(batch_size).start
        totals, terms = np.zeros(len(Term)), np.zeros((1, len(Term)))
        for part in parts:
            counter = counters(self._seed, [step], self._network.random_layers, first_row)
            self._function(function, world, len(part.x), batch_size)(terms, counter, *part.at(None), compiled=compiled)
            totals += terms[0]
            first_row += len(part.x)
        return totals
