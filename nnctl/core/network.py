"""A stack of layers: their shapes, their tensors in one flat buffer, and the pass through them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnctl.core.arrays import CACHE_LINE, Array, Shape, aligned, describe_shape
from nnctl.core.layers import Layer, Learning, Node, Weighted, flattened
from nnctl.core.layers.sequence import forward_through
from nnctl.core.parameters import Tensor
from nnctl.core.penalties import Regularization
from nnctl.core.planning.plan import Backward, Plan
from nnctl.errors import InputError, KeyPath
from nnctl.wording import suggest

ALIGNMENT = CACHE_LINE // 4  # in values; the same for both precisions, so that they share a layout


def reads_maps(layers: Sequence[Layer]) -> bool:
    """Whether the first layer to care takes its input as maps."""
    return next((layer.reads_maps for layer in flattened(layers) if layer.reads_maps is not None), False)


def _connect(layers: Sequence[Layer], shape: Shape, at: KeyPath, prefix: str = "") -> list[Node]:
    nodes = []
    for index, layer in enumerate(layers):
        name = layer.name or f"{prefix}{layer.type}_{index + 1}"
        children = _connect(layer.inner, shape, (*at, index, "layers"), f"{name}.")
        try:
            nodes.append(Node(layer, name, (*at, index), shape, layer.output_shape(shape), children))
        except ValueError as error:
            raise InputError(f"layer {name}: {error}", (*at, index)) from None
        shape = nodes[-1].output_shape
    return nodes


def _walk(nodes: Sequence[Node], frozen: bool = False) -> Iterator[tuple[Node, bool]]:
    for node in nodes:
        stays = frozen or (isinstance(node.layer, Learning) and node.layer.frozen)
        yield node, stays
        yield from _walk(node.children, stays)


def _mark_propagation(nodes: Sequence[Node], learns: bool) -> None:
    for node in nodes:
        _mark_propagation(node.children, learns)
        node.propagates, learns = learns, learns or node.learns


class Network:
    def __init__(
        self,
        layers: Sequence[Layer],
        input_shape: Shape,
        dtype: DTypeLike,
        regularization: Regularization | None = None,
    ) -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.input_shape = input_shape if reads_maps(layers) else (math.prod(input_shape),)
        self.stack = _connect(layers, self.input_shape, ("layers",))
        self.stack[-1].is_output = True
        self.output_shape = self.stack[-1].output_shape
        self.nodes: list[Node] = []  # with those inside others
        for node, frozen in _walk(self.stack):
            self._declare(node, regularization, frozen=frozen)
        _mark_propagation(self.stack, learns=False)
        self.tensors = [tensor for node in self.nodes for tensor in node.tensors]
        self.trainable = [tensor for tensor in self.tensors if tensor.trainable]
        self.trainable_size = self._place(0, trainable=True)
        self.size = self._place(self.trainable_size, trainable=False)

    def _declare(self, node: Node, regularization: Regularization | None, *, frozen: bool) -> None:
        if any(other.name == node.name for other in self.nodes):
            raise InputError(f"two layers are named {node.name!r}; rename one", (*node.at, "name"))
        self.nodes.append(node)
        node.tensors = node.layer.tensors(node)
        for tensor in node.tensors:
            tensor.name = f"{node.name}.{tensor.name}"
            tensor.trainable = tensor.role != "statistic" and not frozen
            if tensor.role == "weight" and isinstance(node.layer, Weighted):
                tensor.regularization = node.layer.regularization or regularization

    def _place(self, start: int, *, trainable: bool) -> int:
        """Lay out each layer's tensors back to back, from a cache line. Returns where they end."""
        for node in self.nodes:
            for tensor in node.tensors:
                if tensor.trainable == trainable:
                    tensor.start, start = start, start + tensor.size
            start += -start % ALIGNMENT
        return start

    @cached_property
    def values(self) -> Array:
        """Every tensor, the trainable ones first."""
        return aligned((self.size,), self.dtype)

    @property
    def flops(self) -> int:
        return sum(node.layer.flops(node) for node in self.nodes)

    @property
    def has_maps(self) -> bool:
        return any(len(node.output_shape) > 1 for node in self.nodes)

    def node(self, name: str) -> Node:
        nodes = {node.name: node for node in self.nodes}
        if name not in nodes:
            raise InputError(f"there is no layer {name!r}; {suggest(name, nodes)}")
        return nodes[name]

    def initialize(self, seed: int) -> None:
        for index, tensor in enumerate(self.tensors):
            tensor.of(self.values)[...] = tensor.draw(np.random.default_rng([seed, index]))

    def named(self, flat: Array, tensors: Sequence[Tensor] | None = None) -> dict[str, Array]:
        return {tensor.name: tensor.of(flat) for tensor in (self.tensors if tensors is None else tensors)}

    def load(self, arrays: Mapping[str, Array]) -> None:
        for tensor in self.tensors:
            if tensor.name not in arrays:
                raise InputError(f"the checkpoint lacks the tensor {tensor.name}")
            if (shape := arrays[tensor.name].shape) != tensor.shape:
                raise InputError(
                    f"the checkpoint's {tensor.name} is {describe_shape(shape)}, "
                    f"but the network needs {describe_shape(tensor.shape)}"
                )
            tensor.of(self.values)[...] = arrays[tensor.name]

    def input_buffer(self, plan: Plan) -> Array:
        if len(self.input_shape) > 1:
            return plan.activations(self.input_shape)
        # Rows stay first here: a product reads them transposed at no cost, which a copy cannot.
        return plan.features(self.input_shape[0], rows_first=True)

    def forward(self, plan: Plan, x: Array) -> tuple[Array, Backward]:
        return forward_through(plan, x, self.stack)

    @property
    def measures_batches(self) -> list[Node]:
        """The layers whose output for a row depends on the other rows of its batch."""
        return [node for node in self.nodes if node.learns and any(t.role == "statistic" for t in node.tensors)]
