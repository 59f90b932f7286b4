"""The layers. A new one is a file here and a name in the registry below."""

from nnctl.nn.layers.attention import Attention
from nnctl.nn.layers.backbone import Backbone
from nnctl.nn.layers.base import LAYERS, AnyLayer, Layer, Node, ParametricLayer, WeightedLayer, flattened
from nnctl.nn.layers.batch_norm import BatchNorm
from nnctl.nn.layers.column_embedding import ColumnEmbedding
from nnctl.nn.layers.convolution import Conv1d, Conv2d
from nnctl.nn.layers.dense import Dense
from nnctl.nn.layers.dropout import Dropout
from nnctl.nn.layers.embedding import Embedding, EmbeddingBag
from nnctl.nn.layers.forecasting import ReversibleNorm, TimeDense
from nnctl.nn.layers.global_pooling import GlobalAvgPool, GlobalMaxPool
from nnctl.nn.layers.gru import Gru
from nnctl.nn.layers.image_column import ImageColumn
from nnctl.nn.layers.layer_norm import LayerNorm
from nnctl.nn.layers.lstm import Lstm
from nnctl.nn.layers.noise import GaussianNoise
from nnctl.nn.layers.pooling import AvgPool, MaxPool
from nnctl.nn.layers.reshape import Flatten, Reshape
from nnctl.nn.layers.residual import Residual
from nnctl.nn.layers.upsample import Upsample

LAYERS.add(Dense, Dropout, BatchNorm, Conv2d, Conv1d, MaxPool, AvgPool, GlobalAvgPool)
LAYERS.add(Lstm, Gru, LayerNorm, Attention, GlobalMaxPool)
LAYERS.add(TimeDense, ReversibleNorm)
LAYERS.add(Upsample, Reshape, Flatten, Residual, GaussianNoise, ColumnEmbedding, Backbone, ImageColumn)
LAYERS.add(Embedding, EmbeddingBag)

__all__ = [
    "LAYERS",
    "AnyLayer",
    "Layer",
    "Node",
    "ParametricLayer",
    "WeightedLayer",
    "flattened",
]
