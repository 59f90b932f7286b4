"""What convolution and pooling share: a window that slides over an image or a sequence."""

from abc import abstractmethod

from nnctl.nn.context import Mask
from nnctl.nn.layers.base import Layer, Node
from nnctl.nn.masks import export_mask_after, mask_after
from nnctl.nn.onnx_graph import Graph
from nnctl.ops.arrays import Array, Shape
from nnctl.ops.windows import Windows


class SlidingLayer(Layer):
    reads_feature_maps = True

    @abstractmethod
    def windows(self, shape: Shape, *, masked: bool = False) -> Windows: ...

    def output_mask(self, x: Array, mask: Mask) -> Mask:
        return None if mask is None else mask_after(self.windows(x.shape[1:], masked=True)[0], mask)

    def export_mask(self, graph: Graph, x: str, node: Node, mask: str | None) -> str | None:
        return mask and export_mask_after(graph, self.windows(node.input_shape, masked=True)[0], mask)
