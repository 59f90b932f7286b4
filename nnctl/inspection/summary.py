"""A network's layers, sizes and costs."""

import sys
from typing import Any

from nnctl.config.resolved import ResolvedExperiment
from nnctl.inspection.profiling import ProfiledStep
from nnctl.nn.layers import Layer, Node, ParametricLayer, flattened
from nnctl.nn.layers.backbone import Backbone
from nnctl.nn.network import Network


def _described(layer: Layer, node: Node) -> dict[str, Any]:
    return {
        "name": node.name,
        "type": node.layer.type,
        "activation": layer.activation.type if isinstance(layer, ParametricLayer) else None,
        "output_shape": list(node.output_shape),
        "parameters": sum(parameter.size for parameter in node.parameters if parameter.role != "statistic"),
        "flops": node.layer.flops(node),
    }


def summarise(
    experiment: ResolvedExperiment, network: Network, rows: int | None, *, timed: bool, kernels: bool
) -> dict[str, Any]:
    step = ProfiledStep(experiment, network, experiment.train.rows_in_a_batch(rows or sys.maxsize))
    described = {
        node.name: _described(layer, node)
        for layer, node in zip(flattened(experiment.layers), network.nodes, strict=True)
    }
    for backbone in (node for node in network.nodes if isinstance(node.layer, Backbone)):  # one line, not a hundred
        inner = [described.pop(str(layer.name)) for layer in flattened(backbone.layer.inner)]
        described[backbone.name] |= {key: sum(each[key] for each in inner) for key in ("parameters", "flops")}
    return {
        "task": experiment.task,
        "loss": experiment.loss.type,
        "input_shape": list(network.input_shape),
        "layers": list(described.values()),
        "parameters": sum(parameter.size for parameter in network.parameters if parameter.role != "statistic"),
        "trainable_parameters": sum(parameter.size for parameter in network.trainable),
        "flops": network.flops,
        "training_flops": sum(node.layer.training_flops(node) for node in network.nodes),
        "weight_bytes": sum(parameter.size for parameter in network.parameters) * network.dtype.itemsize,
        "training_bytes": step.nbytes,
        **({"timing": step.timing()} if timed else {}),
        **({"kernels": step.kernels()} if kernels else {}),
    }
