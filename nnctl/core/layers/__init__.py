"""The layers. A new one is a file here and a name in the registry below."""

from nnctl.core.layers.base import LAYERS, AnyLayer, Layer, Learning, Node, Weighted
from nnctl.core.layers.dense import Dense
from nnctl.core.layers.dropout import Dropout

LAYERS.add(Dense, Dropout)

__all__ = ["LAYERS", "AnyLayer", "Layer", "Learning", "Node", "Weighted"]
