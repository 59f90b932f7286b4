from collections.abc import Sequence
from functools import cache
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from nnctl.nn.context import Backward, Context, Gradients, Params
from nnctl.nn.layers.base import Layer, Node, ParametricLayer, export_through, flattened
from nnctl.nn.layers.residual import shape_after
from nnctl.nn.layers.resnet import RESNETS
from nnctl.nn.onnx_graph import Graph
from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array, Shape, describe_shape
from nnctl.settings import Count, Positive, Switch, Text, named

LICENCE = "Apache-2.0"  # of the weights that are downloaded
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _bicubic(length: int, size: int) -> Array:
    """The (size, length) matrix that resizes one axis as Pillow does."""
    from PIL import Image

    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    return np.asarray(identity.resize((length, size), Image.Resampling.BICUBIC))


class ImageNetInput(Layer):
    """Grey or colour images of values from 0 to 1, as the standardised RGB squares that a backbone learned from."""

    type: Literal["imagenet_input"] = "imagenet_input"
    size: int

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 3 or shape[-1] not in (1, 3):
            raise ValueError(
                f"it needs images of height x width x 1 or 3 channels, but its input is {describe_shape(shape)}; "
                "if these are images, give them a shape with data.shape"
            )
        return self.size, self.size, 3

    def _resizing(self, shape: Shape, dtype: "np.typing.DTypeLike") -> list[Array]:
        """A matrix for the height and one for the width, unless both fit."""
        fits = shape[:2] == (self.size, self.size)
        return [] if fits else [_bicubic(length, self.size).astype(dtype) for length in shape[:2]]

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        mean, std = np.array([IMAGENET_MEAN, IMAGENET_STD], x.dtype)
        resizing = self._resizing(x.shape[1:], x.dtype)

        def resized(images: Array, matrices: list[Array]) -> Array:
            if matrices:
                images = np.einsum("jw,nhwc->nhjc", matrices[1], images)
                images = np.einsum("ih,nhjc->nijc", matrices[0], images)
            return images

        def backward(dy: Array) -> tuple[Array, Gradients]:
            dx = resized(dy, [matrix.T for matrix in resizing]) / std
            return dx.sum(axis=-1, keepdims=True) if x.shape[-1] == 1 else dx, {}

        return resized((x - mean) / std, resizing), backward

    def export(self, graph: Graph, x: str, node: Node) -> str:
        mean, std = np.array([IMAGENET_MEAN, IMAGENET_STD], np.float32)[..., None, None]
        x = graph("Div", graph("Sub", x, mean), std)
        if resizing := self._resizing(node.input_shape, np.float32):
            x = graph("MatMul", resizing[0], graph("MatMul", x, resizing[1].T))
        return x


@cache
def _layers(name: str, size: int) -> list[Layer]:
    return [ImageNetInput.model_construct(name=f"{name}.input", size=size), *RESNETS[name].layers(f"{name}.")]


class Backbone(ParametricLayer):
    """A network that was pretrained on ImageNet, without its classifier. It turns an image into a row of features."""

    type: Literal["backbone"] = "backbone"
    name: Annotated[Literal["resnet18", "resnet50"], named(*RESNETS)] = "resnet18"
    size: Annotated[Count, Field(ge=32, le=1024)] = Field(
        default=224, description="The side of the square to which images are stretched."
    )
    weights: Text | None = Field(
        default=None, description="A safetensors file, relative to the config, in place of the download."
    )
    frozen: Switch = Field(default=True, description="Keep its weights as they are, and compute the features once.")
    lr_factor: Positive = Field(default=0.1, description="Its share of the learning rate, unless it is frozen.")

    reads_feature_maps = True
    reads_sequences = False
    test_case = None

    @property
    def branches(self) -> dict[str, list[Layer]]:
        return {"layers": _layers(self.name, self.size)}

    @property
    def relative_lr(self) -> float:
        return self.lr_factor

    @property
    def repository(self) -> str:
        """Of its weights, on the Hugging Face Hub."""
        return f"timm/{self.name}.a1_in1k"

    def output_shape(self, shape: Shape) -> Shape:
        return shape_after(self.inner, shape)

    def own_parameters(self, node: Node) -> list[Parameter]:
        return []

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        features, backward = context.run_branch("layers", x)
        return features, lambda dy: (backward(dy), {})

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return export_through(graph, x, node.children)


def backbone_size(layers: Sequence[Layer]) -> int | None:
    """None if there is no backbone among the layers."""
    return max((layer.size for layer in flattened(layers) if isinstance(layer, Backbone)), default=None)
