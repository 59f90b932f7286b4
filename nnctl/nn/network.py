"""A stack of layers: their shapes, and their parameters in one flat buffer."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from nnctl.errors import InputError, KeyPath
from nnctl.nn.layers import Layer, Node, ParametricLayer, WeightedLayer, flattened
from nnctl.nn.layers.base import export_through
from nnctl.nn.masks import export_filled
from nnctl.nn.onnx_graph import Graph
from nnctl.nn.parameters import Parameter
from nnctl.nn.penalties import Regularization
from nnctl.ops.arrays import CACHE_LINE, Array, Shape, aligned, describe_shape
from nnctl.wording import suggest

ALIGNMENT = CACHE_LINE // 4  # in values; the same for both precisions, so that they share a layout


def reads_feature_maps(layers: Sequence[Layer]) -> bool:
    """Whether the first layer to care takes its input as feature maps."""
    return next(
        (layer.reads_feature_maps for layer in flattened(layers) if layer.reads_feature_maps is not None), False
    )


def reads_sequences(layers: Sequence[Layer]) -> bool:
    """Whether the first layer to care takes those as sequences, rather than as images."""
    first = next((layer.reads_sequences for layer in flattened(layers) if layer.reads_sequences is not None), False)
    return reads_feature_maps(layers) and first


def _connect(layers: Sequence[Layer], shape: Shape, at: KeyPath, prefix: str = "") -> list[Node]:
    nodes = []
    for index, layer in enumerate(layers):
        name = layer.name or f"{prefix}{layer.type}_{index + 1}"
        try:
            given = layer.inner_shape(shape)
            branches = {
                key: _connect(branch, given, (*at, index, key), f"{name}." if key == "layers" else f"{name}.{key}.")
                for key, branch in layer.branches.items()
            }
            nodes.append(Node(layer, name, (*at, index), shape, layer.output_shape(shape), branches))
        except ValueError as error:
            raise InputError(f"layer {name}: {error}", (*at, index)) from None
        shape = nodes[-1].output_shape
    return nodes


def _walk(nodes: Sequence[Node], frozen: bool = False, lr_factor: float = 1.0) -> Iterator[tuple[Node, bool, float]]:
    """Each node, with what it takes over from those that it is in."""
    for node in nodes:
        stays = frozen or (isinstance(node.layer, ParametricLayer) and node.layer.frozen)
        own_factor = lr_factor * node.layer.relative_lr
        yield node, stays, own_factor
        yield from _walk(node.children, stays, own_factor)


def _mark_input_gradients(nodes: Sequence[Node], learns: bool) -> None:
    for node in nodes:
        for branch in node.branches.values():
            _mark_input_gradients(branch, learns)
        node.needs_input_gradient = learns
        learns = learns or node.learns


class Network:
    """In `padded` sequences, a last channel flags the real steps. The layers get it as a mask instead."""

    def __init__(
        self,
        layers: Sequence[Layer],
        input_shape: Shape,
        dtype: DTypeLike,
        regularization: Regularization | None = None,
        members: int = 1,
        *,
        padded: bool = False,
    ) -> None:
        self.members = members
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.padded = padded
        self.input_shape = input_shape if padded or reads_feature_maps(layers) else (math.prod(input_shape),)
        without_flags = (input_shape[0], input_shape[1] - 1) if padded else self.input_shape
        self.stack = _connect(layers, without_flags, ("layers",))
        self.stack[-1].is_output = True
        self.returns_flags = padded and self.stack[-1].output_shape == without_flags  # as an autoencoder must
        self.output_shape = self.input_shape if self.returns_flags else self.stack[-1].output_shape
        self.nodes: list[Node] = []  # with those inside others
        for node, frozen, lr_factor in _walk(self.stack):
            self._declare(node, regularization, lr_factor, frozen=frozen)
        _mark_input_gradients(self.stack, learns=False)
        self.parameters = [parameter for node in self.nodes for parameter in node.parameters]
        self.trainable = [parameter for parameter in self.parameters if parameter.trainable]
        self.trainable_size = self._place(0, trainable=True)
        self.size = self._place(self.trainable_size, trainable=False)

    def _declare(self, node: Node, regularization: Regularization | None, lr_factor: float, *, frozen: bool) -> None:
        if any(other.name == node.name for other in self.nodes):
            raise InputError(f"two layers are named {node.name!r}; rename one", (*node.at, "name"))
        self.nodes.append(node)
        node.frozen = frozen
        node.parameters = node.layer.parameters(node)
        for parameter in node.parameters:
            parameter.name = f"{node.name}.{parameter.key}"
            parameter.trainable = parameter.role != "statistic" and not frozen
            parameter.lr_factor *= lr_factor
            if parameter.role == "weight" and isinstance(node.layer, WeightedLayer):
                parameter.regularization = node.layer.regularization or regularization

    def _place(self, start: int, *, trainable: bool) -> int:
        """Lay out the parameters, each from a cache line. Returns where they end."""
        for parameter in self.parameters:
            if parameter.trainable == trainable:
                parameter.start = start
                start += parameter.size + -parameter.size % ALIGNMENT
        return start

    @cached_property
    def values(self) -> Array:
        """Every parameter, the trainable ones first. An ensemble has a row of them for each member."""
        return self.zeros(self.size)

    def zeros(self, size: int) -> Array:
        return aligned((self.members, size) if self.members > 1 else (size,), self.dtype)

    def with_values(self, values: Array) -> Self:
        network = copy.copy(self)
        network.values = values
        network.members = len(values) if values.ndim > 1 else 1
        return network

    def member(self, index: int) -> Self:
        """One network of an ensemble, on the same memory."""
        return self.with_values(self.values[index]) if self.members > 1 else self

    @property
    def flops(self) -> int:
        return sum(node.layer.flops(node) for node in self.nodes)

    @cached_property
    def has_only_row_losses(self) -> bool:
        """Whether a row without weight has no effect: on no batch statistic, and on no penalty of activations."""
        layers = [node.layer for node in self.nodes if isinstance(node.layer, ParametricLayer)]
        return not (self.uses_batch_statistics or any(layer.sparsity or layer.activity for layer in layers))

    @cached_property
    def random_layers(self) -> list[str]:
        return [node.name for node in self.nodes if node.layer.is_random]

    def node(self, name: str) -> Node:
        nodes = {node.name: node for node in self.nodes}
        if name not in nodes:
            raise InputError(f"there is no layer {name!r}; {suggest(name, nodes)}")
        return nodes[name]

    def export(self, graph: Graph, x: str) -> str:
        graph.mask = None
        if not self.padded:
            return export_through(graph, x, self.stack)
        flags = graph("Gather", x, [-1], axis=1)
        graph.mask = graph("Greater", flags, 0.0)
        y = export_through(graph, export_filled(graph, graph("Slice", x, [0], [-1], [1]), graph.mask), self.stack)
        return graph("Concat", y, flags, axis=1) if self.returns_flags else y

    def initialize(self, seed: int) -> None:
        for index, parameter in enumerate(self.parameters):
            random = np.random.default_rng([seed, index])
            for values in self.values.reshape(self.members, self.size):
                parameter.of(values)[...] = parameter.draw(random)

    def named(self, flat: Array, parameters: Sequence[Parameter] | None = None) -> dict[str, Array]:
        return {
            parameter.name: parameter.of(flat) for parameter in (self.parameters if parameters is None else parameters)
        }

    def load(self, arrays: Mapping[str, Array]) -> None:
        for parameter in self.parameters:
            if parameter.name not in arrays:
                raise InputError(f"the checkpoint lacks the tensor {parameter.name}")
            if (shape := arrays[parameter.name].shape) != parameter.of(self.values).shape:
                raise InputError(
                    f"the checkpoint's {parameter.name} is {describe_shape(shape)}, "
                    f"but the network needs {describe_shape(parameter.of(self.values).shape)}"
                )
            parameter.of(self.values)[...] = arrays[parameter.name]

    @property
    def uses_batch_statistics(self) -> list[Node]:
        """The layers whose output for a row depends on the other rows of its batch."""
        return [node for node in self.nodes if node.learns and any(t.role == "statistic" for t in node.parameters)]
