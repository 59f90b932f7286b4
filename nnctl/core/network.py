"""A stack of layers: their shapes, their tensors in one flat buffer, and the pass through them."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnctl.core.arrays import CACHE_LINE, Array, Shape, aligned
from nnctl.core.layers import Layer, Learning, Node, Weighted
from nnctl.core.parameters import Tensor
from nnctl.core.penalties import Regularization
from nnctl.core.plan import Backward, Plan
from nnctl.errors import InputError

ALIGNMENT = CACHE_LINE // 4  # in values; the same for both precisions, so that they share a layout


def describe_shape(shape: Shape) -> str:
    return " x ".join(map(str, shape)) or "1"


class Network:
    def __init__(
        self,
        layers: Sequence[Layer],
        input_shape: Shape,
        dtype: DTypeLike,
        regularization: Regularization | None = None,
    ) -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        reads_maps = next((layer.reads_maps for layer in layers if layer.reads_maps is not None), False)
        self.input_shape = input_shape if reads_maps else (math.prod(input_shape),)
        self.nodes = self._connect(layers, self.input_shape)
        self.nodes[-1].is_output = True
        self.output_shape = self.nodes[-1].output_shape
        learns = False
        for node in self.nodes:
            self._declare_tensors(node, regularization)
            node.propagates, learns = learns, learns or any(tensor.trainable for tensor in node.tensors)
        self.tensors = [tensor for node in self.nodes for tensor in node.tensors]
        self.trainable = [tensor for tensor in self.tensors if tensor.trainable]
        self.trainable_size = self._place(0, trainable=True)
        self.size = self._place(self.trainable_size, trainable=False)

    @staticmethod
    def _connect(layers: Sequence[Layer], shape: Shape) -> list[Node]:
        nodes: list[Node] = []
        for index, layer in enumerate(layers):
            name = layer.name or f"{layer.type}_{index + 1}"
            if any(node.name == name for node in nodes):
                raise InputError(f"two layers are named {name!r}; rename one", ("layers", index, "name"))
            try:
                nodes.append(Node(layer, name, shape, layer.output_shape(shape)))
            except ValueError as error:
                raise InputError(f"layer {name}: {error}", ("layers", index)) from None
            shape = nodes[-1].output_shape
        return nodes

    @staticmethod
    def _declare_tensors(node: Node, regularization: Regularization | None) -> None:
        layer = node.layer
        node.tensors = layer.tensors(node)
        for tensor in node.tensors:
            tensor.name = f"{node.name}.{tensor.name}"
            tensor.trainable = tensor.role != "statistic" and not (isinstance(layer, Learning) and layer.frozen)
            if tensor.role == "weight" and isinstance(layer, Weighted):
                tensor.regularization = layer.regularization or regularization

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
        # Rows stay first here: a product reads them transposed at no cost, which a copy cannot.
        return plan.features(self.input_shape[0], rows_first=True)

    def forward(self, plan: Plan, x: Array, seen: dict[str, Array] | None = None) -> tuple[Array, Backward]:
        """Plan the pass through all layers. `seen` is given each layer's output, by name."""
        backwards: list[Backward] = []
        for node in self.nodes:
            for stage in node.layer.stages(node):
                x, backward = stage(plan, x)
                if node.propagates or any(tensor.trainable for tensor in node.tensors):
                    backwards.append(backward)
            if seen is not None:
                seen[node.name] = x

        def backward_through_all(gradient: Array) -> Array:
            for backward in reversed(backwards):
                gradient = backward(gradient)
            return gradient

        return x, backward_through_all
