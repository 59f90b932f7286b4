"""A network's layers, sizes and costs."""

from typing import Any

from nnctl.config.experiment import Experiment
from nnctl.core.division import divide
from nnctl.core.layers import Learning
from nnctl.core.network import Network
from nnctl.core.objective import Objective
from nnctl.core.update import Update


def _step_bytes(experiment: Experiment, network: Network, rows: int | None) -> int:
    """Measured by planning a step: its buffers take no memory until they are used."""
    assert experiment.loss
    settings = experiment.train
    batch_rows = (rows or 1 << 30) if settings.batch_size == "full" else min(settings.batch_size, rows or 1 << 30)
    division = divide(network, batch_rows, settings.thread_count)
    update = Update(experiment.optimizer, network)
    objective = Objective(
        network,
        experiment.loss,
        division,
        division.team(),
        reconstructs=experiment.task == "autoencoder",
        update=update,
    )
    plans = objective.plans(min(batch_rows, division.round_rows))
    flat = [network.values, *update.state.values(), *[objective.gradient] * division.workers]
    return sum(array.nbytes for array in flat) + sum(buffer.nbytes for plan in plans for buffer in plan.buffers)


def summarise(experiment: Experiment, network: Network, rows: int | None = None) -> dict[str, Any]:
    assert experiment.loss
    layers = [
        {
            "name": node.name,
            "type": node.layer.type,
            "activation": layer.activation.type if isinstance(layer, Learning) else None,
            "output_shape": list(node.output_shape),
            "parameters": sum(tensor.size for tensor in node.tensors if tensor.role != "statistic"),
            "flops": node.layer.flops(node),
        }
        for layer, node in zip(experiment.layers, network.nodes, strict=True)
    ]
    return {
        "task": experiment.task,
        "loss": experiment.loss.type,
        "input_shape": list(network.input_shape),
        "layers": layers,
        "parameters": sum(tensor.size for tensor in network.tensors if tensor.role != "statistic"),
        "trainable_parameters": sum(tensor.size for tensor in network.trainable),
        "flops": network.flops,
        "weight_bytes": sum(tensor.size for tensor in network.tensors) * network.dtype.itemsize,
        "training_bytes": _step_bytes(experiment, network, rows),
    }
