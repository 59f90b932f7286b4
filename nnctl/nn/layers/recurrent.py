"""What the LSTM and the GRU share: their directions, their padding, and the products over all steps at once."""

from abc import abstractmethod
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from nnctl.nn.context import Backward, Context, Gradients, Mask, Params, sum_per_channel
from nnctl.nn.geometry import spatial_axes
from nnctl.nn.layers.base import Node, WeightedLayer
from nnctl.nn.layers.dense import linear
from nnctl.nn.onnx_graph import INT32, INT64, Graph
from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array, Shape
from nnctl.ops.scan import Arrays, scan
from nnctl.settings import Count, Switch


def gates_of(z: Array, count: int) -> list[Array]:
    units = z.shape[-1] // count
    return [z[..., gate * units : (gate + 1) * units] for gate in range(count)]


def _held(is_real: Arrays, new: Arrays, old: Arrays) -> Arrays:
    """A state passes through padding unchanged. `is_real` is empty where there is no mask."""
    return [np.where(is_real[0], ours, theirs) for ours, theirs in zip(new, old, strict=True)] if is_real else new


class Recurrent(WeightedLayer):
    units: Count | None = Field(
        default=None, description="Of each direction. For the last layer, taken from the data when left out."
    )
    bidirectional: Switch = Field(default=False, description="Also read backwards, which doubles the outputs.")
    return_sequences: Switch = Field(default=False, description="Give the state at every step, not only the last.")

    gates: ClassVar[int]
    states: ClassVar[int]  # the first is the output, h
    onnx_gates: ClassVar[tuple[int, ...]]  # in ONNX's order
    onnx_attributes: ClassVar[dict[str, int]] = {}
    reads_feature_maps = True
    reads_sequences = True
    test_case = (4, 3), {"units": 2, "bidirectional": True, "return_sequences": True}

    @abstractmethod
    def biases(self, units: int, prefix: str) -> list[Parameter]:
        """`bias`, which is added to x W, and perhaps `recurrent_bias`, which is added to h U."""

    @abstractmethod
    def step(self, from_input: Array, from_state: Array, state: Arrays) -> tuple[Arrays, Arrays]:
        """From x W + b, h U and the state: the next state, and what the backward pass will need."""

    @abstractmethod
    def step_back(self, d_state: Arrays, h: Array, saved: Arrays) -> tuple[Array, Array, list[Array | None]]:
        """The gradients of the three arguments of `step`. That of h is None if it only acts through h U."""

    @property
    def _prefixes(self) -> list[str]:
        return ["", "reverse_"] if self.bidirectional else [""]

    def sized(self, outputs: Shape) -> Self:
        return self.replace(units=self.units or max(1, outputs[-1] // len(self._prefixes)))

    def output_shape(self, shape: Shape) -> Shape:
        spatial_axes(shape, 1)
        if self.units is None:
            raise ValueError("it needs `units`; only the last layer takes them from the data")
        width = self.units * len(self._prefixes)
        return (shape[0], width) if self.return_sequences else (width,)

    def own_parameters(self, node: Node) -> list[Parameter]:
        units = node.output_shape[-1] // len(self._prefixes)
        parameters = []
        for prefix in self._prefixes:
            parameters.append(self.weight(node.input_shape[-1], self.gates * units, prefix=prefix))
            parameters.append(self.weight(units, self.gates * units, prefix=f"{prefix}recurrent_"))
            parameters += self.biases(units, prefix)
        return parameters

    def flops(self, node: Node) -> int:
        return 2 * node.input_shape[0] * sum(each.size for each in node.parameters if each.role == "weight")

    def training_flops(self, node: Node) -> int:
        """The state needs its gradient even where the input does not."""
        recurrent = sum(each.size for each in node.parameters if each.key.endswith("recurrent_weight"))
        is_first = node.learns and not node.needs_input_gradient
        return super().training_flops(node) + is_first * 2 * node.input_shape[0] * recurrent

    def hidden_values(self, node: Node) -> int:
        return node.input_shape[0] * node.output_shape[-1] * (2 * self.gates + self.states)

    def passes(self, node: Node) -> int:
        return node.input_shape[0] * len(self._prefixes)

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        y, backward = self._one_way(params, x, context.mask, prefix="")
        if not self.bidirectional:
            return y, backward
        reverse_y, reverse_backward = self._one_way(params, x, context.mask, prefix="reverse_")

        def both_backward(dy: Array) -> tuple[Array, Gradients]:
            dx, gradients = backward(dy[..., : self.units])
            reverse_dx, reverse_gradients = reverse_backward(dy[..., self.units :])
            return dx + reverse_dx, gradients | reverse_gradients

        return np.concatenate([y, reverse_y], axis=-1), both_backward

    def _one_way(self, params: Params, x: Array, mask: Mask, prefix: str) -> tuple[Array, Backward]:
        reverse = bool(prefix)
        recurrent_weight = getattr(params, f"{prefix}recurrent_weight")
        recurrent_bias = getattr(params, f"{prefix}recurrent_bias", None)
        masks = [] if mask is None else [mask[..., None]]
        zeros = np.zeros_like(x, shape=(len(x), len(recurrent_weight)))

        def step(state: Arrays, inputs: Arrays) -> tuple[Arrays, Arrays]:
            from_input, *is_real = inputs
            from_state = state[0] @ recurrent_weight
            if recurrent_bias is not None:
                from_state = from_state + recurrent_bias
            new_state, saved = self.step(from_input, from_state, state)
            return _held(is_real, new_state, state), [new_state[0], state[0], *saved]

        def step_back(d_state: Arrays, inputs: Arrays) -> tuple[Arrays, Arrays]:
            is_real, (d_output, h, *saved) = inputs[: len(masks)], inputs[len(masks) :]
            d_new = _held(is_real, [d_state[0] + d_output, *d_state[1:]], [zeros] * self.states)
            d_from_input, d_from_state, (d_h, *d_others) = self.step_back(d_new, h, saved)
            through_weight = d_from_state @ recurrent_weight.T
            d_old = [through_weight if d_h is None else through_weight + d_h, *d_others]
            outputs = [d_from_input] if d_from_input is d_from_state else [d_from_input, d_from_state]
            return _held(is_real, d_old, d_state), outputs  # type: ignore[arg-type]

        from_inputs, input_backward = linear(params, x, prefix)
        (last, *_), (outputs, previous, *saved) = scan(
            step, [zeros] * self.states, [from_inputs, *masks], reverse=reverse
        )

        def backward(dy: Array) -> tuple[Array, Gradients]:
            d_last, d_outputs = (
                (zeros, dy) if self.return_sequences else (dy, np.broadcast_to(zeros[:, None], outputs.shape))
            )
            d_state = [d_last, *[zeros] * (self.states - 1)]
            _, d_products = scan(step_back, d_state, [*masks, d_outputs, previous, *saved], reverse=not reverse)
            d_from_inputs, d_from_states = d_products[0], d_products[-1]
            dx, gradients = input_backward(d_from_inputs)
            gradients[f"{prefix}recurrent_weight"] = np.tensordot(previous, d_from_states, axes=((0, 1), (0, 1)))
            if recurrent_bias is not None:
                gradients[f"{prefix}recurrent_bias"] = sum_per_channel(d_from_states)
            return dx, gradients

        return outputs if self.return_sequences else last, backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        values = {parameter.key: graph.value(parameter) for parameter in node.parameters}

        def stacked(key: str) -> Array:
            """(directions, gates · units, ...)"""
            found = (values.get(prefix + key, np.zeros_like(values["bias"])) for prefix in self._prefixes)
            gates = (gates_of(each, self.gates) for each in found)
            return np.stack([np.concatenate([own[gate] for gate in self.onnx_gates], axis=-1).T for own in gates])

        length, width = node.input_shape[0], node.output_shape[-1]
        x = graph("Transpose", x, perm=[2, 0, 1])
        lengths = ""
        if graph.mask:
            places, lengths = _packed_places(graph, graph.mask, length)
            x = graph("ScatterElements", x, graph("Expand", places, graph("Shape", x)), x, axis=0)
        y = graph(
            f"{self.type.upper()}:{0 if self.return_sequences else 1}",
            x,
            stacked("weight"),
            stacked("recurrent_weight"),
            np.concatenate([stacked("bias"), stacked("recurrent_bias")], axis=1),
            lengths,
            hidden_size=self.units,
            direction="bidirectional" if self.bidirectional else "forward",
            **self.onnx_attributes,
        )
        if not self.return_sequences:
            return graph("Flatten", graph("Transpose", y, perm=[1, 0, 2]))
        y = graph("Reshape", graph("Transpose", y, perm=[0, 2, 1, 3]), [length, -1, width])
        if graph.mask:
            y = graph("GatherElements", y, graph("Expand", places, graph("Shape", y)), axis=0)
        return graph("Transpose", y, perm=[1, 2, 0])


def _packed_places(graph: Graph, mask: str, length: int) -> tuple[str, str]:
    """ONNX wants the real steps first. Returns where each step then lies, (length, rows, 1), and how many are real."""
    is_real = graph("Transpose", mask, perm=[2, 0, 1])
    real_so_far = graph("CumSum", graph("Cast", is_real, to=INT64), np.array(0))
    from_the_end = graph("Add", real_so_far, np.arange(length)[::-1].reshape(-1, 1, 1))
    places = graph("Where", is_real, graph("Sub", real_so_far, [1]), from_the_end)
    return places, graph("Cast", graph("Reshape", graph("Gather", real_so_far, [-1]), [-1]), to=INT32)
