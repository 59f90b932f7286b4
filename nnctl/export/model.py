"""A whole model as a graph: raw values in, and what `predict` gives out."""

import numpy as np
import onnx

from nnctl.encoders.series import SeriesEncoder
from nnctl.export.builder import Builder
from nnctl.export.series import SeriesBuilder
from nnctl.export.tables import table_inputs
from nnctl.model.trained import Model
from nnctl.nn.onnx_graph import reshaped


def as_onnx(model: Model) -> onnx.ModelProto:
    encoder = model.encoder
    network = model.network
    graph = SeriesBuilder(network.values, encoder) if isinstance(encoder, SeriesEncoder) else Builder(network.values)
    if isinstance(graph, SeriesBuilder):
        x = graph.steps()
    elif encoder.encoding:
        x = table_inputs(graph, encoder.encoding, encoder.onnx_precision)
    else:
        x = graph.input("x", encoder.onnx_precision, encoder.stored_shape)
    x = encoder.export(graph, x, channels_first=model.experiment.data.layout == "channels_first")
    x = graph.cast(x, np.float32)
    inputs = reshaped(graph, x, (encoder.size,), network.input_shape)
    outputs = []
    for index in range(network.members):
        graph.values = network.member(index).values
        outputs.append(reshaped(graph, network.export(graph, inputs), network.output_shape, (model.head.size,)))
    y = model.loss.export_mean_of(graph, outputs) if network.members > 1 else outputs[0]
    model.head.export(graph, model.loss.export(graph, y), x)
    return graph.finish(model.head.onnx_metadata)
