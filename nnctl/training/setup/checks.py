"""Refusing, before training, a network that cannot work on its data."""

import math

from nnctl.errors import InputError
from nnctl.execution.sizes import largest_whole_batch
from nnctl.heads.base import OutputLayerError
from nnctl.model.trained import last_activation, output_index
from nnctl.nn.activations import Sigmoid, Softmax
from nnctl.nn.layers import Node, ParametricLayer
from nnctl.ops.arrays import Shape, describe_shape
from nnctl.system.machine import usable_memory
from nnctl.training.setup.design import Design


def check_design(design: Design, needed_shape: Shape) -> None:
    design.head.check_loss(design.experiment.loss)
    with design.locating_output_errors():
        _check_activation(design)
        design.head.check_output_shape(needed_shape, design.experiment.loss)
    _check_learning(design)
    _check_batches(design)
    _check_memory(design)


def _check_activation(design: Design) -> None:
    loss = design.experiment.loss
    layers = design.experiment.layers
    last = layers[output_index(layers)]
    activation = last_activation(layers)
    if isinstance(activation, Softmax) and design.network.output_shape[-1] == 1 and not loss.link:
        raise OutputLayerError("a softmax over one unit is always 1; use sigmoid, or no activation")
    if loss.link and isinstance(activation, Sigmoid | Softmax):
        if not (isinstance(activation, loss.link) and isinstance(last, ParametricLayer)):
            raise OutputLayerError(
                f"{loss.type} takes logits, and would squash the output of {activation.type} again; "
                "remove that activation, or change the loss"
            )
        if last.sparsity:
            raise OutputLayerError(f"it gives {loss.type} its logits, so it cannot take a sparsity penalty")


def _check_learning(design: Design) -> None:
    experiment = design.experiment
    if experiment.train.epochs and not design.network.trainable:
        raise InputError("no layer has weights that may change; unfreeze one, or set train.epochs to 0", ("layers",))
    if (lowest := getattr(experiment.schedule, "min_lr", 0)) > getattr(experiment.optimizer, "lr", math.inf):
        raise InputError(f"{lowest:g} is above the optimizer's lr, from which it should fall", ("schedule", "min_lr"))


def _check_batches(design: Design) -> None:
    batch_size = design.experiment.train.batch_size
    augment = design.experiment.data.augment
    for node in design.network.uses_batch_statistics:
        if batch_size == "full" or (batch_size == 1 and len(node.output_shape) == 1):
            raise InputError(
                f"layer {node.name} needs the statistics of a mini-batch, which neither `batch_size: {batch_size}` "
                "nor lbfgs can give; use a batch size such as 64, or remove the layer",
                node.at,
            )
    if not augment:
        return
    *extent, _ = shape = design.encoder.spatial_shape
    if len(extent) not in (1, 2):
        problem = "flips and shifts need images or sequences; give the rows a data.shape"
    elif len(extent) == 1 and augment.distorts:
        problem = "sequences can only be flipped and shifted; remove the other keys"
    elif batch_size == "full":
        problem = "it needs mini-batches, which neither `batch_size: full` nor lbfgs has"
    elif design.head.has_spatial_targets:
        problem = "it would move the inputs but not their targets"
    elif augment.shift >= max(extent):
        problem = f"a shift of {augment.shift} leaves nothing of {describe_shape(shape)}"
    else:
        return
    raise InputError(problem, ("data", "augment"))


def _check_memory(design: Design) -> None:
    """Against a low estimate, so that only what certainly cannot fit is refused."""
    network, settings = design.network, design.experiment.train
    rows = settings.rows_in_a_batch(design.by_split["train"].x.shape[0])
    at_once = rows if network.uses_batch_statistics else min(rows, largest_whole_batch(network))
    copies = 1 + design.experiment.optimizer.state_size

    def values(node: Node) -> int:
        stored = sum(parameter.size * (1 + copies * parameter.trainable) for parameter in node.parameters)
        return stored + at_once * (2 * math.prod(node.output_shape) + node.layer.hidden_values(node))

    if (needed := sum(map(values, network.nodes)) * network.members * network.dtype.itemsize) > (
        limit := usable_memory()
    ):
        largest = max(network.nodes, key=values)
        shorter = ", take a shorter window" if largest.layer.hidden_values(largest) else ""
        raise InputError(
            f"training this network needs over {needed // 10**9:,} GB, past the limit of {limit / 1e9:.1f} GB "
            f"of memory here; most is for layer {largest.name}, so make that smaller{shorter}, "
            "or lower train.batch_size",
            largest.at,
        )
