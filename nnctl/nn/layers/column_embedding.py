import math
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from nnctl.nn.context import Backward, Context, Gradients, Params
from nnctl.nn.layers.base import Node, ParametricLayer
from nnctl.nn.onnx_graph import INT64, Graph
from nnctl.nn.parameters import Parameter
from nnctl.nn.randomness import dropout_mask
from nnctl.ops.arrays import Array, Shape, flat_rows
from nnctl.ops.rows import SparseGradient, take_rows
from nnctl.settings import Count, Fraction, Natural, Positive

SCALE_LR_FACTOR, TABLE_LR_FACTOR = 60, 3  # these must move further than a dense layer's weights
MIDDLING_SIZE = 100  # the values of a column that is halfway between few and many


def _normal(deviation: float) -> Callable[["np.random.Generator", Shape], Array]:
    return lambda random, shape: random.normal(0, deviation, shape)


class ColumnEmbedding(ParametricLayer):
    """A first layer for tables: each number softly clipped and with periodic features, each category as a learned
    vector, and all of them times a learned scale. Categories then come as indices, not as one-hot inputs."""

    type: Literal["column_embedding"] = "column_embedding"
    clip: Positive = Field(default=3.0, description="A number x becomes x / √(1 + (x / clip)²).")
    frequencies: Count = Field(default=8, description="Of the learned cosines of each number.")
    sigma: Positive = Field(default=1.0, description="The deviation of the frequencies at the start.")
    number_size: Natural = Field(default=3, description="The features that are mixed from a number's cosines.")
    category_size: Count = Field(default=8, description="The length of a category's vector.")
    category_dropout: Fraction = Field(
        default=0.5, description="The share taken as unknown in training: nearly this for many values, less for few."
    )
    categories: list[Count] | None = Field(
        default=None, description="How many values each of the last inputs has, which are indices. From the data."
    )

    reads_feature_maps = False
    takes_indices = True
    test_case = (5,), {"categories": [3, 4], "frequencies": 2, "category_size": 2, "category_dropout": 0.3}

    @property
    def is_random(self) -> bool:
        return bool(self.categories) and self.category_dropout > 0

    def with_indices(self, categories: list[int]) -> Self:
        return self.replace(categories=categories)

    def _numbers(self, shape: Shape) -> int:
        return math.prod(shape) - len(self.categories or ())

    def output_shape(self, shape: Shape) -> Shape:
        if self._numbers(shape) < 0:
            raise ValueError(f"it has more `categories` than its {math.prod(shape)} inputs")
        return (self._numbers(shape) * (1 + self.number_size) + len(self.categories or ()) * self.category_size,)

    def own_parameters(self, node: Node) -> list[Parameter]:
        numbers = self._numbers(node.input_shape)
        parameters = [Parameter("scale", node.output_shape, 1.0, lr_factor=SCALE_LR_FACTOR)]
        if numbers and self.number_size:
            waves = (self.frequencies, numbers)
            parameters += [
                Parameter("frequency", waves, _normal(self.sigma)),
                Parameter("phase", waves, lambda random, shape: random.uniform(-math.pi, math.pi, shape)),
                Parameter("mix", (self.number_size, *waves), _normal(self.frequencies**-0.5)),
            ]
        if self.categories:
            shape = (sum(self.categories), self.category_size)
            parameters.append(Parameter("table", shape, self._draw_table, "embedding", lr_factor=TABLE_LR_FACTOR))
        return parameters

    def _rarity(self) -> Array:
        """Of each column's values: near 0 where it has few, and near 1 where it has many."""
        sizes = np.array(self.categories)
        return np.asarray(sizes / (sizes + MIDDLING_SIZE))

    def _draw_table(self, random: "np.random.Generator", shape: Shape) -> Array:
        """A rare value's vector starts near zero, since its few steps could not undo a random start."""
        deviations = np.repeat(0.1 * (1 - self._rarity()), self.categories or ())
        return random.normal(0, deviations[:, None], shape)

    def flops(self, node: Node) -> int:
        return 2 * self._numbers(node.input_shape) * self.frequencies * self.number_size

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        inputs, numbers = flat_rows(x), self._numbers(x.shape[1:])
        parts = [self._embed_numbers(params, inputs[:, :numbers])] if numbers else []
        parts += [self._embed_categories(params, inputs[:, numbers:], context)] if self.categories else []
        features = np.concatenate([values for values, _ in parts], axis=1)

        def backward(dy: Array) -> tuple[Array, Gradients]:
            gradients = {"scale": (dy * features).sum(axis=0)}
            d_features, dx, start = dy * params.scale, [], 0
            for values, part_backward in parts:
                d_inputs, own = part_backward(d_features[:, start : start + values.shape[1]])
                dx.append(d_inputs)
                gradients |= own
                start += values.shape[1]
            return np.concatenate(dx, axis=1).reshape(x.shape), gradients

        return features * params.scale, backward

    def _embed_numbers(self, params: Params, x: Array) -> tuple[Array, Backward]:
        """The axes are b for the batch, n for numbers, f for frequencies and e for the features of a number."""
        shrink = 1 / np.sqrt(1 + (x / self.clip) ** 2)
        clipped = x * shrink
        if not self.number_size:
            return clipped, lambda dy: (dy * shrink**3, {})
        angle = 2 * math.pi * params.frequency * clipped[:, None] + params.phase
        cosine = np.cos(angle)
        mixed = (cosine[:, None] * params.mix).sum(axis=2)

        def backward(dy: Array) -> tuple[Array, Gradients]:
            d_mixed = dy[:, x.shape[1] :].reshape(mixed.shape)[:, :, None]
            d_angle = -np.sin(angle) * (d_mixed * params.mix).sum(axis=1)
            d_clipped = dy[:, : x.shape[1]] + 2 * math.pi * (d_angle * params.frequency).sum(axis=1)
            return d_clipped * shrink**3, {
                "frequency": 2 * math.pi * (d_angle * clipped[:, None]).sum(axis=0),
                "phase": d_angle.sum(axis=0),
                "mix": (d_mixed * cosine[:, None]).sum(axis=0),
            }

        return np.concatenate([clipped, flat_rows(mixed)], axis=1), backward

    def _first_rows(self) -> Array:
        """Each column has a stretch of the table, whose first row is for unknown values."""
        return np.cumsum([0, *(self.categories or ())], dtype=np.int32)[:-1]

    def _embed_categories(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        is_known = (x > 0) & (x < np.array(self.categories, x.dtype))
        if context.training and self.category_dropout:  # so that rare values are not learned by heart
            rates = self.category_dropout * self._rarity()
            is_known = is_known & dropout_mask(context.random.per_row(x.shape), rates)
        indices = np.where(is_known, x, 0).astype(np.int32) + self._first_rows()
        vectors = take_rows(indices, params.table)

        def backward(dy: Array) -> tuple[Array, Any]:
            return np.zeros_like(x), {"table": SparseGradient(indices, dy.reshape(vectors.shape))}

        return flat_rows(vectors), backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        params = Params(**{parameter.key: graph.value(parameter) for parameter in node.parameters})
        numbers, parts = self._numbers(node.input_shape), []
        if numbers:
            values = graph("Slice", x, [0], [numbers], [1])
            squares = graph("Mul", graph("Mul", values, values), self.clip**-2)
            parts.append(graph("Div", values, graph("Sqrt", graph("Add", squares, 1.0))))
        if numbers and self.number_size:
            angle = graph("Mul", graph("Unsqueeze", parts[0], [1]), 2 * math.pi * params.frequency)
            mixed = graph(
                "Einsum", graph("Cos", graph("Add", angle, params.phase)), params.mix, equation="bfn,efn->ben"
            )
            parts.append(graph("Flatten", mixed))
        if self.categories:
            values = graph("Slice", x, [numbers], [math.prod(node.input_shape)], [1])
            is_known = graph("Less", values, np.array(self.categories, np.float32))
            indices = graph("Cast", graph("Where", is_known, graph("Relu", values), 0.0), to=INT64)
            rows = graph("Add", indices, self._first_rows().astype(np.int64))
            parts.append(graph("Flatten", graph("Gather", params.table, rows)))
        return graph("Mul", graph("Concat", *parts, axis=1), params.scale)
