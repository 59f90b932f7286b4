"""All that a plug-in needs to add a layer, an activation, a loss, an optimizer or a schedule. See docs/plugins.md."""

from nnctl.nn.activations import Activation
from nnctl.nn.context import Backward, Context, Gradients, Params, sum_per_channel
from nnctl.nn.layers import Layer, Node, ParametricLayer, WeightedLayer
from nnctl.nn.losses import Loss
from nnctl.nn.onnx_graph import Graph
from nnctl.nn.optimizers import Descent, State
from nnctl.nn.parameters import Parameter
from nnctl.nn.schedules import Clock, Duration, Schedule
from nnctl.ops.arrays import Array, Shape
from nnctl.settings import Count, Fraction, NonNegative, Positive, Switch

__all__ = [
    "Activation",
    "Array",
    "Backward",
    "Clock",
    "Context",
    "Count",
    "Descent",
    "Duration",
    "Fraction",
    "Gradients",
    "Graph",
    "Layer",
    "Loss",
    "Node",
    "NonNegative",
    "Parameter",
    "ParametricLayer",
    "Params",
    "Positive",
    "Schedule",
    "Shape",
    "State",
    "Switch",
    "WeightedLayer",
    "sum_per_channel",
]
