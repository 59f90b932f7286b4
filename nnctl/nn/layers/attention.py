"""The axes are b for the batch, q and k for the steps of queries and keys, h for heads, and d within a head."""

from typing import Literal, Self

import numpy as np
from pydantic import Field

from nnctl.nn.context import Backward, Context, Gradients, Params
from nnctl.nn.geometry import spatial_axes
from nnctl.nn.layers.base import Node, WeightedLayer
from nnctl.nn.layers.dense import linear
from nnctl.nn.onnx_graph import Graph, channels_first, channels_last
from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array, Shape
from nnctl.settings import Count, Switch

LONGEST_WAVE = 10_000  # steps for each radian of the slowest rotation
HIDDEN = -1e30  # the score of a key that may not be seen; finite, for a query that may see none
PROJECTIONS = ("query", "key", "value")


def _cosines_and_sines(length: int, size: int, dtype: np.dtype[np.floating]) -> tuple[Array, Array]:
    """(length, 1, 2, size / 2): value i of a head turns with value i + size / 2, by step / 10,000^(2i / size)."""
    angles = np.arange(length)[:, None] * LONGEST_WAVE ** (-np.arange(0, size, 2) / size)
    signed = np.stack([-angles, angles], axis=1)[:, None]
    return np.cos(signed).astype(dtype), np.sin(signed).astype(dtype)


class Attention(WeightedLayer):
    """Multi-head self-attention over a sequence: softmax(Q Kᵀ / √d) V for each head, and then a dense layer."""

    type: Literal["attention"] = "attention"
    heads: Count = 4
    units: Count | None = Field(default=None, description="Of all heads together. Default: the input's channels.")
    causal: Switch = Field(default=False, description="Let no step see a later one.")
    positions: Switch = Field(
        default=True, description="Rotate queries and keys by their step (RoPE), so that distances count."
    )

    reads_feature_maps = True
    reads_sequences = True
    test_case = (4, 3), {"heads": 2, "units": 8, "causal": True}

    def sized(self, outputs: Shape) -> Self:
        return self.replace(units=self.units or outputs[-1])

    def output_shape(self, shape: Shape) -> Shape:
        spatial_axes(shape, 1)
        units, multiple = self.units or shape[-1], self.heads * (2 if self.positions else 1)
        if units % multiple:
            each = "an even number of units" if self.positions else "as many units"
            raise ValueError(
                f"each of its {self.heads} heads needs {each}, which {units} cannot give; "
                f"set `units` to a multiple of {multiple}, or change `heads`"
            )
        return shape[0], units

    def own_parameters(self, node: Node) -> list[Parameter]:
        channels, units = node.input_shape[-1], node.output_shape[-1]
        inputs = [each for name in PROJECTIONS for each in self.weight_and_bias(channels, units, prefix=f"{name}_")]
        return [*inputs, *self.weight_and_bias(units, units)]

    def flops(self, node: Node) -> int:
        length, units = node.output_shape
        return 2 * length * units * (3 * node.input_shape[-1] + 2 * length + units)

    def hidden_values(self, node: Node) -> int:
        length, units = node.output_shape
        return length * (self.heads * length + 4 * units)

    def _rotated(self, x: Array, direction: int = 1) -> Array:
        """A rotation's transpose is the one in the other direction."""
        if not self.positions:
            return x
        cos, sin = _cosines_and_sines(x.shape[1], x.shape[-1], x.dtype)
        halves = x.reshape(*x.shape[:-1], 2, x.shape[-1] // 2)
        turned: Array = halves * cos + np.flip(halves, -2) * (direction * sin)
        return turned.reshape(x.shape)

    def _weights(self, scores: Array, context: Context) -> Array:
        """The softmax over the keys that a query may see."""
        if self.causal:
            steps = np.arange(scores.shape[-1], dtype=np.int32)
            scores = np.where(steps <= steps[:, None], scores, HIDDEN)
        if context.mask is not None:
            scores = np.where(context.mask[:, None, None, :], scores, HIDDEN)
        powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
        weights: Array = powers * (1 / powers.sum(axis=-1, keepdims=True))
        return weights

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        batch, length, units = len(x), *self.output_shape(x.shape[1:])
        by_head = batch, length, self.heads, units // self.heads
        scale = by_head[-1] ** -0.5
        projections = [linear(params, x, prefix=f"{name}_") for name in PROJECTIONS]
        query, key, value = (projected.reshape(by_head) for projected, _ in projections)
        query, key = self._rotated(query), self._rotated(key)
        weights = self._weights(np.einsum("bqhd,bkhd->bhqk", query, key) * scale, context)
        mixed = np.einsum("bhqk,bkhd->bqhd", weights, value)
        y, output_backward = linear(params, mixed.reshape(batch, length, units))

        def backward(dy: Array) -> tuple[Array, Gradients]:
            d_mixed, gradients = output_backward(dy)
            d_mixed = d_mixed.reshape(by_head)
            d_weights = np.einsum("bqhd,bkhd->bhqk", d_mixed, value)
            expected = (d_mixed * mixed).sum(axis=-1).mT[..., None]  # Σₖ weights · d_weights, in fewer terms
            d_scores = weights * (d_weights - expected) * scale
            d_query = self._rotated(np.einsum("bhqk,bkhd->bqhd", d_scores, key), -1)
            d_key = self._rotated(np.einsum("bhqk,bqhd->bkhd", d_scores, query), -1)
            d_value = np.einsum("bhqk,bqhd->bkhd", weights, d_mixed)
            dx = []
            for (projected, projection_backward), d in zip(projections, (d_query, d_key, d_value), strict=True):
                share, own = projection_backward(d.reshape(projected.shape))
                dx.append(share)
                gradients |= own
            return dx[0] + dx[1] + dx[2], gradients

        return y, backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        length, units = node.output_shape
        size = units // self.heads
        x = channels_last(graph, x, node.input_shape)

        def dense(values: str, index: int) -> str:
            weight, bias = node.parameters[2 * index : 2 * index + 2]
            return graph("Add", graph("MatMul", values, weight), bias)

        def rotated(values: str) -> str:
            cos, sin = _cosines_and_sines(length, size, np.dtype(np.float32))
            halves = graph("Reshape", values, [-1, length, self.heads, 2, size // 2])
            return graph("Add", graph("Mul", halves, cos), graph("Mul", graph("Gather", halves, [1, 0], axis=3), sin))

        query, key, value = (dense(x, index) for index in range(3))
        query, key = (rotated(query), rotated(key)) if self.positions else (query, key)
        query, key, value = (graph("Reshape", each, [-1, length, self.heads, size]) for each in (query, key, value))
        scores = graph("Mul", graph("Einsum", query, key, equation="bqhd,bkhd->bhqk"), size**-0.5)
        if self.causal:
            steps = np.arange(length)
            scores = graph("Where", graph("LessOrEqual", steps, steps[:, None]), scores, HIDDEN)
        if graph.mask:
            scores = graph("Where", graph("Unsqueeze", graph.mask, [1]), scores, HIDDEN)
        mixed = graph("Einsum", graph("Softmax", scores, axis=3), value, equation="bhqk,bkhd->bqhd")
        return channels_first(graph, dense(graph("Reshape", mixed, [-1, length, units]), 3), node.output_shape)
