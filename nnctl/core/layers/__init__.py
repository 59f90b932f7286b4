"""The layers. A new one is a file here and a name in the registry below."""

from nnctl.core.layers.base import LAYERS, AnyLayer, Layer, Learning, Node, Weighted, flattened
from nnctl.core.layers.batch_norm import BatchNorm
from nnctl.core.layers.convolution import Conv1d, Conv2d
from nnctl.core.layers.dense import Dense
from nnctl.core.layers.dropout import Dropout
from nnctl.core.layers.global_pooling import GlobalAvgPool
from nnctl.core.layers.noise import GaussianNoise
from nnctl.core.layers.pooling import AvgPool, MaxPool
from nnctl.core.layers.reshape import Flatten, Reshape
from nnctl.core.layers.residual import Residual
from nnctl.core.layers.upsample import Upsample

LAYERS.add(Dense, Dropout, BatchNorm, Conv2d, Conv1d, MaxPool, AvgPool, GlobalAvgPool)
LAYERS.add(Upsample, Reshape, Flatten, Residual, GaussianNoise)

__all__ = [
    "LAYERS",
    "AnyLayer",
    "Layer",
    "Learning",
    "Node",
    "Weighted",
    "flattened",
]
