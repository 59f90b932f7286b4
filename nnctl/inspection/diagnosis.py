"""Each layer's weights, activations and gradients on a sample of rows, where vanishing and dead parts show."""

import math
from typing import Any

import numpy as np

from nnctl.data.batches import Batches
from nnctl.data.rows import Rows
from nnctl.execution.inference import Inference
from nnctl.execution.objective import Objective
from nnctl.execution.sizes import repays_compiling, row_values
from nnctl.model.trained import Model
from nnctl.nn.layers import Node, flattened
from nnctl.nn.layers.backbone import Backbone
from nnctl.ops.arrays import Array, Batch

SAMPLE_ROWS = 1024
STILL = 1e-3  # a unit whose output varies less than this tells no rows apart


def sample_of(model: Model, rows: Rows, count: int = SAMPLE_ROWS) -> tuple[Array, Array | None]:
    """Random rows, ready for the network. Fewer are taken where they are very large."""
    largest = max(math.prod(node.output_shape) for node in model.network.nodes)
    count = min(count, max(16, (1 << 23) // largest), max(8, (1 << 26) // row_values(model.network)))
    return next(Batches(rows, model.encoder, model.head, count, model.network.dtype, seed=0).epoch())[:2]


def layer_outputs(model: Model, x: Array, nodes: list[Node]) -> tuple[Array, dict[str, Array]]:
    """The predictions, and the (rows, ..., channels) outputs of some layers."""
    model = model.member(0) if nodes else model
    with model.executor() as executor:
        inference = Inference(
            model.network, executor, model.loss, batch_size=len(x), watched=[node.name for node in nodes]
        )
        inference.expect(len(x))
        outputs = inference.run(x)
    return outputs.predictions, {node.name: outputs.layers[node.name].reshape(-1, *node.output_shape) for node in nodes}


def _is_frozen_backbone(node: Node) -> bool:
    return isinstance(node.layer, Backbone) and node.frozen


def diagnose(model: Model, rows: Rows) -> dict[str, dict[str, Any]]:
    model = model.member(0)
    network, (x, y) = model.network, sample_of(model, rows)
    pretrained = {
        each.name for node in network.nodes if _is_frozen_backbone(node) for each in flattened(node.layer.inner)
    }
    nodes = [node for node in network.nodes if node.parameters and node.name not in pretrained]
    outputs, values = layer_outputs(model, x, nodes)[1], network.values.copy()
    with model.executor() as executor:
        objective = Objective(network, model.loss, executor)
        objective.batch(Batch(x, y), compiled=repays_compiling(network, len(x), 1, training=True))
    network.values[...] = values  # batch norm has moved its averages
    return {
        node.name: {
            "weight_rms": float(np.sqrt(np.mean(node.parameters[0].of(values) ** 2))),
            "gradient_norm": float(np.linalg.norm(node.parameters[0].of(objective.gradient)))
            if node.parameters[0].trainable
            else None,
            "activation_mean": float(outputs[node.name].mean()),
            "activation_std": float(outputs[node.name].std()),
            "inactive": float(np.mean(outputs[node.name].reshape(-1, node.output_shape[-1]).std(axis=0) < STILL)),
        }
        for node in nodes
    }
