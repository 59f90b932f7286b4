"""ResNet (He, Zhang, Ren and Sun, 2016) from the other layers, each named as timm and torchvision name it."""

from collections.abc import Iterator
from typing import NamedTuple

from nnctl.nn.activations import Linear, Relu
from nnctl.nn.layers.base import Layer
from nnctl.nn.layers.batch_norm import BatchNorm
from nnctl.nn.layers.convolution import Conv2d
from nnctl.nn.layers.global_pooling import GlobalAvgPool
from nnctl.nn.layers.pooling import MaxPool
from nnctl.nn.layers.residual import Residual

STEM_FILTERS = 64  # each stage after the first has twice the width, at half the height and width
RELU, LINEAR = Relu.model_construct(), Linear.model_construct()


class _Filters(NamedTuple):
    channels: int
    kernel: int
    stride: int = 1


def _convolution(name: str, filters: _Filters) -> Layer:
    channels, kernel, stride = filters
    return Conv2d.model_construct(
        name=name, filters=channels, kernel=kernel, stride=stride, padding=kernel // 2, init="zeros"
    )


def _block(name: str, channels: int, convolutions: list[_Filters]) -> Layer:
    layers: list[Layer] = []
    for number, filters in enumerate(convolutions, 1):
        activation = RELU if number < len(convolutions) else LINEAR
        layers.append(_convolution(f"{name}.conv{number}", filters))
        layers.append(BatchNorm.model_construct(name=f"{name}.bn{number}", activation=activation))
    projection = _Filters(convolutions[-1].channels, 1, max(filters.stride for filters in convolutions))
    shortcut = [
        _convolution(f"{name}.downsample.0", projection),
        BatchNorm.model_construct(name=f"{name}.downsample.1"),
    ]
    keeps_shape = projection == _Filters(channels, 1)
    return Residual.model_construct(
        name=name, layers=layers, shortcut=None if keeps_shape else shortcut, activation=RELU
    )


class ResNet(NamedTuple):
    blocks: tuple[int, ...]  # in each stage
    has_bottlenecks: bool

    def _convolutions(self, width: int, stride: int) -> list[_Filters]:
        if self.has_bottlenecks:
            return [_Filters(width, 1), _Filters(width, 3, stride), _Filters(4 * width, 1)]
        return [_Filters(width, 3, stride), _Filters(width, 3)]

    def layers(self, prefix: str) -> Iterator[Layer]:
        yield _convolution(f"{prefix}conv1", _Filters(STEM_FILTERS, 7, 2))
        yield BatchNorm.model_construct(name=f"{prefix}bn1", activation=RELU)
        yield MaxPool.model_construct(name=f"{prefix}maxpool", size=3, stride=2, padding=1)
        channels = STEM_FILTERS
        for stage, blocks in enumerate(self.blocks):
            for index in range(blocks):
                convolutions = self._convolutions(STEM_FILTERS * 2**stage, 2 if stage and not index else 1)
                yield _block(f"{prefix}layer{stage + 1}.{index}", channels, convolutions)
                channels = convolutions[-1].channels
        yield GlobalAvgPool.model_construct(name=f"{prefix}global_pool")


RESNETS = {
    "resnet18": ResNet((2, 2, 2, 2), has_bottlenecks=False),
    "resnet50": ResNet((3, 4, 6, 3), has_bottlenecks=True),
}
