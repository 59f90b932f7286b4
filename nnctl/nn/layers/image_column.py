import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from nnctl.nn.context import Backward, Context, Gradients, Params
from nnctl.nn.layers.base import AnyLayer, Layer, Node, export_through
from nnctl.nn.layers.residual import shape_after
from nnctl.nn.onnx_graph import Graph, reshaped
from nnctl.ops.arrays import Array, Shape, describe_shape, flat_rows
from nnctl.settings import Count

FEATURE_SIZE = 0.4  # of a usual feature, against a standardised column


def _gain(columns: int, features: int) -> float:
    """With which a few columns weigh about as much as many features, which would otherwise drown them."""
    return max(1.0, FEATURE_SIZE * math.sqrt(features / columns))


class ImageColumn(Layer):
    """Sends the image in a table's row through `layers`, and gives the other columns followed by that output.

    The columns are enlarged where they are far fewer than the output's values.
    nnctl puts it around the first layers of a config whose table has both.
    """

    type: Literal["image_column"] = "image_column"
    layers: list[AnyLayer] = Field(min_length=1)
    shape: Annotated[list[Count], Field(min_length=3, max_length=3)] | None = Field(
        default=None, description="Of the image. It is taken from the data."
    )

    reads_feature_maps = False
    test_case = (14,), {"shape": [3, 2, 2], "layers": [{"type": "conv2d", "filters": 4, "kernel": [2, 1]}]}

    @property
    def branches(self) -> dict[str, list[Layer]]:
        return {"layers": self.layers}

    def inner_shape(self, shape: Shape) -> Shape:
        if not self.shape or len(shape) > 1 or shape[0] <= math.prod(self.shape):
            raise ValueError(
                f"it must be the first layer, on a table of images and other columns, but its input is "
                f"{describe_shape(shape)}; put its layers in its place"
            )
        return tuple(self.shape)

    def _columns(self, shape: Shape) -> int:
        return shape[0] - math.prod(self.inner_shape(shape))

    def output_shape(self, shape: Shape) -> Shape:
        return (self._columns(shape) + math.prod(shape_after(self.layers, self.inner_shape(shape))),)

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        columns = self._columns(x.shape[1:])
        images = x[:, columns:].reshape(len(x), *self.inner_shape(x.shape[1:]))
        features, features_backward = context.run_branch("layers", images)
        gain = _gain(columns, math.prod(features.shape[1:]))

        def backward(dy: Array) -> tuple[Array, Gradients]:
            d_images = features_backward(dy[:, columns:].reshape(features.shape))
            return np.concatenate([gain * dy[:, :columns], flat_rows(d_images)], axis=1), {}

        return np.concatenate([gain * x[:, :columns], flat_rows(features)], axis=1), backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        columns, (width,) = self._columns(node.input_shape), node.input_shape
        pixels = graph("Slice", x, [columns], [width], [1])
        images = reshaped(graph, pixels, (width - columns,), self.inner_shape(node.input_shape))
        features = export_through(graph, images, node.children)
        count = node.output_shape[0] - columns
        others = graph("Mul", graph("Slice", x, [0], [columns], [1]), _gain(columns, count))
        return graph("Concat", others, reshaped(graph, features, node.children[-1].output_shape, (count,)), axis=1)
