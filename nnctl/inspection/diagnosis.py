"""Each layer's weights, activations and gradients on a sample of rows, where vanishing and dead parts show."""

import math
from typing import Any

import numpy as np

from nnctl.core.arrays import Array
from nnctl.core.layers import Node
from nnctl.core.planning.workers import Threads
from nnctl.core.step.dividing import divide
from nnctl.core.step.inference import Inference
from nnctl.core.step.objective import Objective
from nnctl.data.batches import Batches
from nnctl.data.rows import Rows
from nnctl.model.trained import Model

SAMPLE_ROWS = 1024
STILL = 1e-3  # a unit whose output varies less than this tells no rows apart


def sample_of(model: Model, rows: Rows, count: int = SAMPLE_ROWS) -> tuple[Array, Array | None]:
    """Random rows, ready for the network. Fewer are taken where they are very large."""
    largest = max(math.prod(node.output_shape) for node in model.network.nodes)
    count = min(count, max(16, (1 << 23) // largest))
    return next(Batches(rows, model.encoder, model.head, count, model.network.dtype, seed=0).epoch())


def layer_outputs(model: Model, x: Array, nodes: list[Node]) -> tuple[Array, dict[str, Array]]:
    """The predictions, and the (rows, ..., channels) outputs of some layers."""
    with Threads(divide(model.network, len(x), 1)) as team:
        outcome = Inference(model.network, team, model.loss, watched=[node.name for node in nodes]).run(x)
    return outcome.predictions, {node.name: outcome.layers[node.name].reshape(-1, *node.output_shape) for node in nodes}


def diagnose(model: Model, rows: Rows) -> dict[str, dict[str, Any]]:
    network, (x, y) = model.network, sample_of(model, rows)
    nodes = [node for node in network.nodes if node.tensors]
    outputs, values = layer_outputs(model, x, nodes)[1], network.values.copy()
    with Threads(divide(network, len(x), 1)) as team:
        objective = Objective(network, model.loss, team, reconstructs=model.reconstructs)
        objective.batch(x, y)
    network.values[...] = values  # batch norm has moved its averages
    return {
        node.name: {
            "weight_rms": float(np.sqrt(np.mean(node.tensors[0].of(values) ** 2))),
            "gradient_norm": float(np.linalg.norm(node.tensors[0].of(objective.gradient)))
            if node.tensors[0].trainable
            else None,
            "activation_mean": float(outputs[node.name].mean()),
            "activation_std": float(outputs[node.name].std()),
            "inactive": float(np.mean(outputs[node.name].reshape(-1, node.output_shape[-1]).std(axis=0) < STILL)),
        }
        for node in nodes
    }
