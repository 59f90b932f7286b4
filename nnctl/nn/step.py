"""The arithmetic of a training step: the objective, its gradient, and the update."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nnctl.nn.context import Gradients
from nnctl.nn.forward import Allreduce, ForwardPass, whole_batch
from nnctl.nn.losses import Loss
from nnctl.nn.network import Network
from nnctl.nn.optimizers import Descent, State
from nnctl.nn.parameters import Parameter
from nnctl.nn.randomness import random_bits
from nnctl.ops.arrays import Array, Batch, flat_rows
from nnctl.ops.dispatch import named_scope
from nnctl.ops.rows import SparseGradient, add_gradient, put_rows, take_rows

Arrays = dict[str, Array]  # by the parameters' full names
Rescale = Callable[[Array], Array]  # from rows as they are stored to the network's inputs


class Term(IntEnum):
    """The parts of the objective. In an array of `terms`, each is summed over rows."""

    LOSS = 0
    WEIGHT_PENALTY = 1
    SPARSITY_PENALTY = 2


@dataclass(frozen=True)
class TrainingStep:
    network: Network
    loss: Loss
    batch_size: int
    rescale: Rescale | None = None

    def backpropagate(
        self, parameters: Arrays, terms: Array, counter: Array, batch: Batch, allreduce: Allreduce = whole_batch
    ) -> Gradients:
        """These rows' share of the gradient of the batch's mean loss."""
        with named_scope("input"):
            x = self.rescale(batch.x) if self.rescale else batch.x
        forward = ForwardPass(parameters, self.batch_size, random_bits(counter, self.network.random_layers), allreduce)
        output, backward = forward.through_network(self.network, x)
        with named_scope("loss"):
            targets = x if batch.y is None else batch.y
            losses, d_output = self.loss.forward(flat_rows(output), targets, forward.loss_weights(batch.weights))
            terms[Term.LOSS] = losses.sum()
            terms[Term.SPARSITY_PENALTY] = forward.activation_penalty
            d_output = d_output / self.batch_size
        backward(d_output.reshape(output.shape))
        return {parameter.name: forward.gradients[parameter.name] for parameter in self.network.trainable}

    def penalize_weights(self, parameters: Arrays, terms: Array, gradients: Gradients) -> Gradients:
        total: Any = 0.0
        gradients = dict(gradients)
        with named_scope("update"):
            for parameter in self.network.trainable:
                if parameter.regularization:
                    value, gradient = parameter.regularization.forward(parameters[parameter.name])
                    total = total + value
                    gradients[parameter.name] = gradients[parameter.name] + gradient
            terms[Term.WEIGHT_PENALTY] = self.batch_size * total
        return gradients

    def update(
        self, optimizer: Descent, state: Mapping[str, Any], gradients: Gradients, lr: float, step: float
    ) -> None:
        """`state` has the parameters, the optimizer's own, and a `gradient` in which an embedding's is added up."""
        with named_scope("update"):
            gradients, rows = dict(gradients), {}
            for parameter in self.network.trainable:
                if parameter.role == "embedding":
                    name = parameter.name
                    rows[name], gradients[name] = _summed(gradients[name], state["gradient"][name], optimizer)
            gradients = optimizer.clipped(gradients)
            for parameter in self.network.trainable:
                name = parameter.name
                arrays = {"values": state["parameters"][name]} | {
                    kind: own[name] for kind, own in state["optimizer"].items()
                }
                move = partial(_move, optimizer, parameter, gradients[name], parameter.lr_factor * lr, step)
                if name in rows:
                    _move_lazily(move, arrays, rows[name], gradients[name] != 0)
                else:
                    move(**arrays)


def _move(
    optimizer: Descent, parameter: Parameter, gradient: Array, lr: float, step: float, values: Array, **state: Array
) -> None:
    if parameter.role != "coefficient":
        optimizer.decay(values, lr)
    values -= lr * optimizer.direction(gradient, State(**state), step)


class _Rows(NamedTuple):
    """Those of a table that a step works on; with no indices, all."""

    indices: Array | None

    def take(self, table: Array) -> Array:
        return table.copy() if self.indices is None else take_rows(self.indices, table)

    def put(self, table: Array, rows: Array) -> None:
        if self.indices is None:
            table[...] = rows
        else:
            put_rows(self.indices, table, rows)


def _summed(gradient: Any, total: Array, optimizer: Descent) -> tuple[_Rows, Array]:
    """An embedding's whole gradient in the rows that matter. `total` holds zeros between steps."""
    rows = _Rows(None)
    if isinstance(gradient, SparseGradient):
        add_gradient(total, gradient)
        if gradient.rows.size < total.size and not optimizer.clip_norm:  # a norm must count each row once
            rows = _Rows(gradient.indices)
    summed = rows.take(total)
    rows.put(total, np.zeros_like(summed))
    return rows, summed


def _move_lazily(move: Callable[..., None], arrays: Arrays, rows: _Rows, is_used: Array) -> None:
    """Values that the batch did not use stay as they are, and so does their state, as under PyTorch's SparseAdam."""
    before = {kind: rows.take(array) for kind, array in arrays.items()}
    after = {kind: array.copy() for kind, array in before.items()}
    move(**after)
    for kind, array in arrays.items():
        rows.put(array, np.where(is_used, after[kind], before[kind]))
