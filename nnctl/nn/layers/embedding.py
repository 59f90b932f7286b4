"""Layers that look tokens up in a table of learned vectors."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from nnctl.nn.context import Backward, Context, Mask, Params
from nnctl.nn.layers.base import AnyLayer, Layer, Node, ParametricLayer, export_through
from nnctl.nn.layers.residual import shape_after
from nnctl.nn.onnx_graph import FLOAT, INT64, Graph
from nnctl.nn.parameters import Parameter
from nnctl.nn.randomness import dropout_mask
from nnctl.ops.arrays import Array, Shape, flat_rows
from nnctl.ops.rows import SparseGradient, sum_rows, take_rows
from nnctl.settings import Count, Fraction, Positive, named

SPARE_ROWS = 16
LARGEST_VOCABULARY = 1 << 24  # since float32 carries the indices


class TokenLayer(ParametricLayer):
    """A first layer whose last inputs are indices. 0 is padding, and an index past the table has no vector."""

    size: Count = Field(default=64, description="The length of a token's vector.")
    vocabulary: Annotated[Count, Field(ge=2, le=LARGEST_VOCABULARY)] | None = Field(
        default=None, description="How many indices there are, with padding; for text, at most. From the data."
    )
    length: Count | None = Field(default=None, description="How many tokens a row has room for. From the data.")
    token_dropout: Fraction = Field(default=0.0, description="The share of tokens that get no vector in training.")
    lr_factor: Positive = Field(default=1.0, description="The vectors' multiple of the learning rate.")

    reads_feature_maps = False
    deviation: ClassVar[float]  # of the vectors at the start

    @property
    def is_random(self) -> bool:
        return self.token_dropout > 0

    def _others(self, shape: Shape) -> int:
        """How many inputs come before the tokens."""
        inputs = math.prod(shape)
        if self.vocabulary is None:
            raise ValueError("it needs `vocabulary`; only the first layer takes that from the data")
        if (self.length or inputs) > inputs:
            raise ValueError(f"its `length` is more than its {inputs} inputs")
        return inputs - (self.length or inputs)

    def own_parameters(self, node: Node) -> list[Parameter]:
        def initial(random: "np.random.Generator", shape: Shape) -> Array:
            return self.deviation * random.standard_normal(shape, np.float32)

        assert self.vocabulary
        return [Parameter("weight", (self.vocabulary, self.size), initial, "embedding", self.lr_factor)]

    def _split(self, x: Array) -> tuple[Array, Array]:
        """The other inputs, and the tokens."""
        inputs, others = flat_rows(x), self._others(x.shape[1:])
        return inputs[:, :others], inputs[:, others:]

    def _has_vector(self, tokens: Array) -> Array:
        return (tokens >= 1) & (tokens < (self.vocabulary or 0))

    def _look_up(self, tokens: Array, context: Context) -> tuple[Array, Array]:
        """Each token's index, and the factor of its vector: 0 if it has none or is dropped."""
        rate = self.token_dropout if context.training else 0
        is_used = self._has_vector(tokens)
        if rate:
            is_used = is_used & dropout_mask(context.random.per_row(tokens.shape), rate)
        # Unused places add zeros to different rows, since additions to one row would wait for each other.
        spare = np.arange(tokens.shape[1], dtype=np.int32) % min(SPARE_ROWS, self.vocabulary or 1)
        indices = np.where(is_used, tokens, spare.astype(tokens.dtype)).astype(np.int32)
        return indices, is_used.astype(tokens.dtype) / (1 - rate)

    def _export_split(self, graph: Graph, x: str, node: Node) -> tuple[str, str]:
        others = self._others(node.input_shape)
        return graph("Slice", x, [0], [others], [1]), graph("Slice", x, [others], [math.prod(node.input_shape)], [1])

    def _export_vectors(self, graph: Graph, tokens: str, node: Node) -> tuple[str, str]:
        """(rows, length, size), and (rows, length) that is 1 where a token has a vector."""
        table = graph.value(node.parameters[0])
        table[0] = 0
        has_vector = graph("And", graph("GreaterOrEqual", tokens, 1.0), graph("Less", tokens, float(len(table))))
        indices = graph("Cast", graph("Where", has_vector, tokens, 0.0), to=INT64)
        return graph("Gather", table, indices), graph("Cast", has_vector, to=FLOAT)


class Embedding(TokenLayer):
    """Each token's learned vector, as a sequence: of a text's words, or of an array's whole numbers. Later layers
    skip the padding, which is 0. A table's other inputs follow the vector at every step."""

    type: Literal["embedding"] = "embedding"

    deviation = 0.1
    test_case = (8,), {"size": 2, "vocabulary": 3, "length": 6, "token_dropout": 0.2}

    def output_shape(self, shape: Shape) -> Shape:
        others = self._others(shape)
        return math.prod(shape) - others, self.size + others

    def output_mask(self, x: Array, mask: Mask) -> Mask:
        return self._split(x)[1] != 0  # type: ignore[no-any-return]

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        others, tokens = self._split(x)
        indices, factors = self._look_up(tokens, context)
        y = take_rows(indices, params.weight) * factors[..., None]
        if others.shape[1]:
            y = np.concatenate([y, np.broadcast_to(others[:, None], (*tokens.shape, others.shape[1]))], axis=2)

        def backward(dy: Array) -> tuple[Array, Any]:
            dx = np.zeros_like(flat_rows(x))
            if others.shape[1]:
                dx[:, : others.shape[1]] = dy[..., self.size :].sum(axis=1)
            return dx.reshape(x.shape), {"weight": SparseGradient(indices, dy[..., : self.size] * factors[..., None])}

        return y, backward

    def export_mask(self, graph: Graph, x: str, node: Node, mask: str | None) -> str:
        return graph("Unsqueeze", graph("Not", graph("Equal", self._export_split(graph, x, node)[1], 0.0)), [1])

    def export(self, graph: Graph, x: str, node: Node) -> str:
        others, tokens = self._export_split(graph, x, node)
        y = graph("Transpose", self._export_vectors(graph, tokens, node)[0], perm=[0, 2, 1])
        if not self._others(node.input_shape):
            return y
        repeated = graph("Tile", graph("Unsqueeze", others, [2]), [1, 1, node.output_shape[0]])
        return graph("Concat", y, repeated, axis=1)


class EmbeddingBag(TokenLayer):
    """The sum of a row's token vectors, whatever their order. Text comes as its words, word pairs and character
    n-grams. A table's other inputs go through `layers`, and then stand before that sum."""

    type: Literal["embedding_bag"] = "embedding_bag"
    mode: Annotated[Literal["sqrtn", "mean", "sum"], named("sqrtn", "mean", "sum")] = Field(
        default="sqrtn", description="Divide the sum by the square root of the tokens' number, by that, or by 1."
    )
    token_dropout: Fraction = Field(default=0.5, description="The share of tokens that get no vector in training.")
    lr_factor: Positive = Field(default=4.0, description="The vectors' multiple of the learning rate.")
    ngrams: list[Annotated[Count, Field(ge=2, le=8)]] = Field(
        default=[3, 4], description="For text, the lengths of the character n-grams within its words."
    )
    layers: list[AnyLayer] = Field(default=[], description="For the other inputs, such as [column_embedding].")

    deviation = 0.01
    test_case = (8,), {"size": 2, "vocabulary": 3, "length": 6, "layers": [{"type": "dense", "units": 2}]}

    @property
    def branches(self) -> dict[str, list[Layer]]:
        return {"layers": self.layers}

    @property
    def takes_indices(self) -> bool:  # type: ignore[override]
        return bool(self.layers) and self.layers[0].takes_indices

    def with_indices(self, categories: list[int]) -> Self:
        return self.replace(layers=[layer.with_indices(categories) for layer in self.layers[:1]] + self.layers[1:])

    def inner_shape(self, shape: Shape) -> Shape:
        if self.layers and not self._others(shape):
            raise ValueError("its `layers` have no inputs, since all are tokens; remove them")
        return (self._others(shape),)

    def output_shape(self, shape: Shape) -> Shape:
        others = shape_after(self.layers, self.inner_shape(shape))
        if len(others) > 1:
            raise ValueError("its `layers` must give flat rows; end them with `flatten`")
        return (others[0] + self.size,)

    def hidden_values(self, node: Node) -> int:
        """In NumPy, which gathers all vectors before it adds them up."""
        return self.size * (math.prod(node.input_shape) - self._others(node.input_shape))

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        others, tokens = self._split(x)
        indices, factors = self._look_up(tokens, context)
        if self.mode != "sum":
            count = np.maximum(self._has_vector(tokens).astype(x.dtype).sum(axis=1, keepdims=True), 1)
            factors = factors / (np.sqrt(count) if self.mode == "sqrtn" else count)
        y = sum_rows(indices, params.weight, factors)
        if others.shape[1]:
            features, others_backward = context.run_branch("layers", others)
            y = np.concatenate([features, y], axis=1)

        def backward(dy: Array) -> tuple[Array, Any]:
            dx = np.zeros_like(flat_rows(x))
            if others.shape[1]:
                dx[:, : others.shape[1]] = others_backward(dy[:, : -self.size])
            return dx.reshape(x.shape), {
                "weight": SparseGradient(indices, dy[:, None, -self.size :] * factors[..., None])
            }

        return y, backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        others, tokens = self._export_split(graph, x, node)
        vectors, has_vector = self._export_vectors(graph, tokens, node)
        y = graph("ReduceSum", vectors, [1], keepdims=0)
        if self.mode != "sum":
            count = graph("Max", graph("ReduceSum", has_vector, [1]), 1.0)
            y = graph("Div", y, graph("Sqrt", count) if self.mode == "sqrtn" else count)
        if not self._others(node.input_shape):
            return y
        return graph("Concat", export_through(graph, others, node.children), y, axis=1)
