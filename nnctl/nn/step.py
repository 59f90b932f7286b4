"""The arithmetic of a training step: the objective, its gradient, and the update."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from nnctl.nn.context import Gradients
from nnctl.nn.forward import Allreduce, ForwardPass, whole_batch
from nnctl.nn.losses import Loss
from nnctl.nn.network import Network
from nnctl.nn.optimizers import Descent, State
from nnctl.nn.randomness import random_bits
from nnctl.ops.arrays import Array, Batch, flat_rows
from nnctl.ops.dispatch import named_scope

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
            losses, d_output = self.loss.forward(flat_rows(output), x if batch.y is None else batch.y, batch.weights)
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
        self,
        optimizer: Descent,
        parameters: Arrays,
        state: dict[str, Arrays],
        gradients: Gradients,
        lr: float,
        step: float,
    ) -> None:
        with named_scope("update"):
            gradients = optimizer.clipped(gradients)
            for parameter in self.network.trainable:
                name, values = parameter.name, parameters[parameter.name]
                if parameter.role == "weight":
                    optimizer.decay(values, lr)
                own_state = State(**{kind: arrays[name] for kind, arrays in state.items()})
                values -= parameter.lr_factor * lr * optimizer.direction(gradients[name], own_state, step)
