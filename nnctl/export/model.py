"""A whole model as a graph: raw values in, and what `predict` gives out."""

import json
import math

import numpy as np
import onnx

from nnctl.core.graph import reshaped
from nnctl.core.layers.sequence import export_through
from nnctl.export.builder import Builder, onnx_type
from nnctl.export.tables import table_inputs
from nnctl.model.trained import Model

SAFE_OFFSET = 1000  # in deviations; float32 keeps too little of a column that lies further from zero


def _scaled_inputs(graph: Builder, model: Model) -> str:
    """(rows, values), channels last."""
    preprocessing, data = model.preprocessing, model.experiment.data
    size = math.prod(preprocessing.input_shape)
    offset, factor = (
        np.resize(numbers, size if len(numbers) > 1 else 1)
        for numbers in (preprocessing.inputs.offset, preprocessing.inputs.factor)
    )
    precision = np.float64 if np.abs(offset * factor).max() > SAFE_OFFSET else np.float32
    if preprocessing.encoding:
        x = table_inputs(graph, preprocessing.encoding, precision)
    else:
        x = graph.input("x", precision, preprocessing.stored_shape)
    if data.layout == "channels_first":
        channels = preprocessing.input_shape[-1]
        x = graph("Transpose", graph("Reshape", x, [-1, channels, size // channels]), perm=[0, 2, 1])
    x = graph("Sub", graph("Reshape", x, [-1, size]), offset.astype(precision))
    return graph("Cast", graph("Mul", x, factor.astype(precision)), to=onnx_type(np.float32))


def as_onnx(model: Model, threshold: float | None) -> onnx.ModelProto:
    network, preprocessing, graph = model.network, model.preprocessing, Builder(model.network.values)
    size, outputs = math.prod(network.input_shape), math.prod(network.output_shape)
    x = _scaled_inputs(graph, model)
    y = export_through(graph, reshaped(graph, x, (size,), network.input_shape), network.stack)
    y = reshaped(graph, y, network.output_shape, (outputs,))
    if model.loss.link:
        y = model.loss.link.model_construct().export(graph, y, [], 1)
    if classes := preprocessing.classes:
        y = graph("Concat", graph("Sub", 1.0, y), y, axis=1) if outputs == 1 else y
        labels = np.array(classes, object if isinstance(classes[0], str) else np.int64)
        graph.output("prediction", graph("Gather", labels, graph("ArgMax", y, axis=1, keepdims=0)), labels.dtype)
        graph.output("probabilities", graph("Clip", y, 0.0, 1.0), np.float32, [len(classes)])
    elif model.reconstructs:
        difference = graph("Sub", y, x)
        error = graph("ReduceMean", graph("Mul", difference, difference), axes=[1], keepdims=0)
        graph.output("reconstruction_error", error, np.float32)
        graph.output("anomaly", graph("Greater", error, math.inf if threshold is None else threshold), bool)
    elif preprocessing.task == "multilabel":
        graph.output("prediction", graph("Greater", y, 0.5), bool, [outputs])
        graph.output("probabilities", y, np.float32, [outputs])
    else:
        values = graph("Div", graph("Cast", y, to=onnx_type(np.float64)), np.array(preprocessing.targets.factor))
        values = graph("Add", values, np.array(preprocessing.targets.offset))
        if outputs == 1:
            graph.output("prediction", graph("Squeeze", values, [1]), np.float64)
        else:
            graph.output("prediction", values, np.float64, [outputs])
    return graph.finish({"task": preprocessing.task} | ({"classes": json.dumps(classes)} if classes else {}))
