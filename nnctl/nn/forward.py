"""One pass through a network's layers, and the way back."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from nnctl.nn.context import Backward, Context, Gradients, InputBackward, Params
from nnctl.nn.layers import Node, ParametricLayer
from nnctl.nn.network import Network
from nnctl.nn.randomness import RandomBits
from nnctl.ops.arrays import Array
from nnctl.ops.dispatch import named_scope

Allreduce = Callable[[str, Array], Array]  # given a layer's name and its sum over these rows, the sum over the batch


def whole_batch(layer: str, total: Array) -> Array:
    return total


class ForwardPass:
    """`arrays` holds the parameters by their full names. A pass that is given `random` is one of training."""

    def __init__(
        self,
        arrays: Mapping[str, Array],
        batch_size: int,
        random: Mapping[str, RandomBits] | None = None,
        allreduce: Allreduce = whole_batch,
    ) -> None:
        self._arrays = arrays
        self._batch_size = batch_size
        self._random = random
        self._allreduce = allreduce
        self.outputs: dict[str, Array] = {}  # of each layer
        self.activation_penalty: Any = 0.0  # summed over the rows
        self.gradients: Gradients = {}  # by full names, once the backward pass has run

    def through_network(self, network: Network, rows: Array) -> tuple[Array, InputBackward]:
        """The backward pass ends at the first layer that learns."""
        frozen = [node for node in network.stack if not (node.learns or node.needs_input_gradient)]
        x, _ = self.through(frozen, rows.reshape(len(rows), *network.input_shape))
        return self.through(network.stack[len(frozen) :], x)

    def through(self, nodes: Sequence[Node], x: Array) -> tuple[Array, InputBackward]:
        tape: list[tuple[Node, Backward]] = []
        for node in nodes:
            with named_scope(node.name):
                x, backwards = self._layer(node, x)
            self.outputs[node.name] = x
            tape += [(node, each) for each in backwards]

        def backward(dy: Array) -> Array:
            for node, step_back in reversed(tape):
                with named_scope(node.name):
                    dy, gradients = step_back(dy)
                self.gradients |= {f"{node.name}.{key}": gradient for key, gradient in gradients.items()}
            return dy

        return x, backward

    def _layer(self, node: Node, x: Array) -> tuple[Array, list[Backward]]:
        """The layer itself, its activation, and the penalties on that."""
        layer = node.layer
        params = Params(**{parameter.key: self._arrays[parameter.name] for parameter in node.parameters})
        context = Context(
            training=self._random is not None,
            frozen=node.frozen,
            batch_size=self._batch_size,
            allreduce=partial(self._allreduce, node.name),
            random=(self._random or {}).get(node.name),
            run_inner=partial(self.through, node.children),
        )
        z, layer_backward = layer.forward(params, x, context)
        if not isinstance(layer, ParametricLayer):
            return z, [layer_backward]
        a, activation_backward = layer.activation.forward(params, z)
        backwards = [layer_backward, activation_backward]
        for penalty in (layer.sparsity, layer.activity):
            if penalty and context.training:
                value, penalty_backward = penalty.forward(a, context)
                self.activation_penalty = self.activation_penalty + value
                backwards.append(penalty_backward)
        return a, backwards
