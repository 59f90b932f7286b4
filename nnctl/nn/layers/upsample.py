from typing import Literal

import numpy as np

from nnctl.nn.context import Backward, Context, Mask, Params
from nnctl.nn.geometry import Extent, per_axis, spatial_axes, window_axes, window_size, windows_over
from nnctl.nn.layers.base import Layer, Node
from nnctl.nn.onnx_graph import Graph
from nnctl.ops.arrays import Array, Shape, flat_rows
from nnctl.ops.windows import fold, unfold


class Upsample(Layer):
    """Repeats each value of an image or a sequence `size` times along each axis."""

    type: Literal["upsample"] = "upsample"
    size: Extent = 2

    reads_feature_maps = True
    rearranges = True
    test_case = (2, 3, 2), {"size": [3, 2]}

    def output_shape(self, shape: Shape) -> Shape:
        factors = per_axis("size", self.size, spatial_axes(shape))
        return *(length * factor for length, factor in zip(shape, factors, strict=False)), shape[-1]

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        # The transpose of summing over windows of the output.
        windows = windows_over(self.output_shape(x.shape[1:]), self.size, self.size, "valid")
        axes = window_axes(windows)
        patches = np.broadcast_to(np.expand_dims(x, axes), (*x.shape[:-1], *window_size(windows), x.shape[-1]))
        return fold(patches, windows), lambda dy: (unfold(dy, windows).sum(axis=axes), {})

    def output_mask(self, x: Array, mask: Mask) -> Mask:
        if mask is None:
            return None
        return flat_rows(np.broadcast_to(mask[..., None], (*mask.shape, *per_axis("size", self.size, 1))))

    def export_mask(self, graph: Graph, x: str, node: Node, mask: str | None) -> str | None:
        sources = np.repeat(np.arange(node.input_shape[0]), per_axis("size", self.size, 1))
        return mask and graph("Gather", mask, sources, axis=2)

    def export(self, graph: Graph, x: str, node: Node) -> str:
        scales = np.array([1, 1, *per_axis("size", self.size, len(node.input_shape) - 1)], np.float32)
        return graph("Resize", x, "", scales, mode="nearest")
