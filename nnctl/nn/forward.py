"""One pass through a network's layers, and the way back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from nnctl.nn.checking import checked
from nnctl.nn.context import Backward, Context, Gradients, InputBackward, Mask, Params, filled
from nnctl.nn.layers import Node, ParametricLayer
from nnctl.nn.network import Network
from nnctl.nn.randomness import RandomBits
from nnctl.ops.arrays import Array, flat_rows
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
        self.mask: Mask = None  # of the latest output
        self._counts_in_loss: Array | None = None  # for each output, where some are padding
        self.activation_penalty: Any = 0.0  # summed over the rows
        self.gradients: Gradients = {}  # by full names, once the backward pass has run

    def through_network(self, network: Network, rows: Array) -> tuple[Array, InputBackward]:
        """The backward pass ends at the first layer that learns."""
        frozen = [node for node in network.stack if not (node.learns or node.needs_input_gradient)]
        x = rows.reshape(len(rows), *network.input_shape)
        if network.padded:
            x, flags = x[..., :-1], x[..., -1:]
            self.mask = flags[..., 0] > 0
        x, _ = self.through(frozen, filled(x, self.mask))
        y, backward = self.through(network.stack[len(frozen) :], x)
        if network.returns_flags:
            is_real = np.where(flags > 0, np.ones_like(y), 0)
            self._counts_in_loss = np.concatenate([is_real, np.zeros_like(flags)], axis=-1)
            return np.concatenate([y, flags], axis=-1), lambda dy: backward(dy[..., :-1])
        if self.mask is not None:
            self._counts_in_loss = filled(np.ones_like(y), self.mask)
        return y, backward

    def loss_weights(self, row_weights: Array | None) -> Array | None:
        """Those of the rows, but 0 for the padding in the network's output."""
        if self._counts_in_loss is None:
            return row_weights
        counts = flat_rows(self._counts_in_loss)
        return counts if row_weights is None else counts * row_weights

    def _through_branch(self, node: Node, mask: Mask, key: str, x: Array) -> tuple[Array, InputBackward]:
        self.mask = mask
        return self.through(node.branches[key], x)

    def _step_counter(self, node: Node, mask: Any, like: Array) -> Callable[[], Array]:
        """Lazy, since it costs an all-reduce."""

        def count() -> Array:
            own = mask.astype(like.dtype).sum(axis=1).sum(keepdims=True)
            return np.maximum(self._allreduce(f"{node.name}/steps", own), 1)

        return cache(count)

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
        """The layer itself, its activation, zeros in the padding, and the penalties."""
        layer = node.layer
        params = Params(**{parameter.key: self._arrays[parameter.name] for parameter in node.parameters})
        context = Context(
            training=self._random is not None,
            frozen=node.frozen,
            batch_size=self._batch_size,
            allreduce=partial(self._allreduce, node.name),
            random=(self._random or {}).get(node.name),
            run_branch=partial(self._through_branch, node, self.mask),
            mask=self.mask,
            real_steps=self._step_counter(node, self.mask, x),
        )
        a, layer_backward = layer.forward(params, x, context)
        if not layer.is_built_in:
            a, layer_backward = checked(node, x, a, layer_backward)
        self.mask = mask = layer.output_mask(x, self.mask) if node.gives_sequences else None
        backwards = [layer_backward]
        if isinstance(layer, ParametricLayer):
            a, activation_backward = layer.activation.forward(params, a)
            backwards.append(activation_backward)
        a = filled(a, mask)
        backwards.append(lambda da: (filled(da, mask), {}))
        for penalty in (layer.sparsity, layer.activity) if isinstance(layer, ParametricLayer) else ():
            if penalty and context.training:
                of_output = replace(context, mask=mask, real_steps=self._step_counter(node, mask, a))
                value, penalty_backward = penalty.forward(a, of_output)
                self.activation_penalty = self.activation_penalty + value
                backwards.append(penalty_backward)
        return a, backwards
