"""A whole model as a graph: raw values in, and what `predict` gives out."""

import numpy as np
import onnx

from nnctl.export.builder import Builder
from nnctl.export.tables import table_inputs
from nnctl.model.trained import Model
from nnctl.nn.onnx_graph import reshaped


def as_onnx(model: Model) -> onnx.ModelProto:
    encoder = model.encoder
    network = model.network
    graph = Builder(network.values)
    if encoder.encoding:
        x = table_inputs(graph, encoder.encoding, encoder.onnx_precision)
    else:
        x = graph.input("x", encoder.onnx_precision, encoder.stored_shape)
    x = encoder.export(graph, x, channels_first=model.experiment.data.layout == "channels_first")
    x = graph.cast(x, np.float32)
    inputs = reshaped(graph, x, (encoder.size,), network.input_shape)
    outputs = []
    for index in range(network.members):
        graph.values = network.member(index).values
        outputs.append(network.export(graph, inputs))
    y = graph("Mean", *outputs) if network.members > 1 else outputs[0]
    y = reshaped(graph, y, model.head.shape, (model.head.size,))
    model.head.export(graph, model.loss.export(graph, y), x)
    return graph.finish(model.head.onnx_metadata)
