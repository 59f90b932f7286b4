"""Refusing, before training, a network that cannot work on its data."""

import math
from typing import TYPE_CHECKING

from nnctl.core.activations import Sigmoid, Softmax
from nnctl.core.arrays import Shape, describe_shape, same_values
from nnctl.core.layers import Learning, Node
from nnctl.core.losses import CrossEntropy, Loss
from nnctl.core.step.dividing import divide
from nnctl.errors import InputError
from nnctl.model.trained import last_activation, output_index
from nnctl.system.machine import usable_memory

if TYPE_CHECKING:
    from nnctl.training.setup.design import Design


def check_loss(designed: "Design", loss: Loss) -> None:
    layers = designed.experiment.layers
    task, last, activation = designed.task, layers[output_index(layers)], last_activation(layers)
    if isinstance(loss, CrossEntropy) and task != "classification":
        cure = "binary_cross_entropy" if task == "multilabel" else "squared_error"
        raise InputError(f"cross_entropy picks one class a row, but the task is {task}; use {cure}", ("loss",))
    if loss.class_weights and task != "classification":
        raise InputError(f"class weights need classes, but the task is {task}", ("loss", "class_weights"))
    if loss.label_smoothing and task not in ("classification", "multilabel"):
        raise InputError(f"label smoothing needs labels, but the task is {task}", ("loss", "label_smoothing"))
    if isinstance(activation, Softmax) and designed.network.output_shape[-1] == 1 and not loss.link:
        raise designed.blame_output("a softmax over one unit is always 1; use sigmoid, or no activation")
    if loss.link and isinstance(activation, Sigmoid | Softmax):
        if not (isinstance(activation, loss.link) and isinstance(last, Learning)):
            raise designed.blame_output(
                f"{loss.type} takes logits, and would squash the output of {activation.type} again; "
                "remove that activation, or change the loss"
            )
        if last.sparsity:
            raise designed.blame_output(f"it gives {loss.type} its logits, so it cannot take a sparsity penalty")


def check_outputs(designed: "Design", loss: Loss, wanted: Shape) -> None:
    found, classes = designed.network.output_shape, designed.classes
    cure = "leave `units` out of a last dense layer"
    if classes:
        one_may_do = len(classes) == 2 and not isinstance(loss, CrossEntropy)
        if math.prod(found) == len(classes) or (one_may_do and math.prod(found) == 1):
            return
        need = f"there are {len(classes)} classes"
        if found == (1,):
            cure += ", or set " + ("`loss: binary_cross_entropy`" if len(classes) == 2 else "`task: regression`")
    elif same_values(found, wanted):
        return
    else:
        need = f"each row has {describe_shape(wanted)} values to predict"
    raise designed.blame_output(f"it has {describe_shape(found)} outputs, but {need}; {cure}")


def check_learning(designed: "Design") -> None:
    experiment = designed.experiment
    if experiment.train.epochs and not designed.network.trainable:
        raise InputError("no layer has weights that may change; unfreeze one, or set train.epochs to 0", ("layers",))
    if (lowest := getattr(experiment.schedule, "min_lr", 0)) > getattr(experiment.optimizer, "lr", math.inf):
        raise InputError(f"{lowest:g} is above the optimizer's lr, from which it should fall", ("schedule", "min_lr"))


def check_batches(designed: "Design") -> None:
    batch_size, augment = designed.experiment.train.batch_size, designed.experiment.data.augment
    for node in designed.network.measures_batches:
        if batch_size == "full" or (batch_size == 1 and len(node.output_shape) == 1):
            raise InputError(
                f"layer {node.name} needs the statistics of a mini-batch, which neither `batch_size: {batch_size}` "
                "nor lbfgs can give; use a batch size such as 64, or remove the layer",
                node.at,
            )
    if not augment:
        return
    *extent, _ = designed.input_shape
    if len(extent) not in (1, 2):
        problem = "flips and shifts need images or signals; give the rows a data.shape"
    elif batch_size == "full":
        problem = "it needs mini-batches, which neither `batch_size: full` nor lbfgs has"
    elif designed.task in ("regression", "multilabel") and len(designed.network.output_shape) > 1:
        problem = "it would move the inputs but not their targets"
    elif augment.shift >= max(extent):
        problem = f"a shift of {augment.shift} leaves nothing of {describe_shape(designed.input_shape)}"
    else:
        return
    raise InputError(problem, ("data", "augment"))


def check_memory(designed: "Design") -> None:
    """Against a low estimate, so that only what certainly cannot fit is refused."""
    network, settings = designed.network, designed.experiment.train
    rows = settings.rows_in_a_batch(designed.by_split["train"].x.shape[0])
    at_once = rows if network.measures_batches else min(rows, divide(network, rows, settings.thread_count).round_rows)
    copies = 1 + designed.experiment.optimizer.footprint

    def values(node: Node) -> int:
        stored = sum(tensor.size * (1 + copies * tensor.trainable) for tensor in node.tensors)
        return stored + 2 * at_once * math.prod(node.output_shape)

    if (needed := sum(map(values, network.nodes)) * network.dtype.itemsize) > (limit := usable_memory()):
        largest = max(network.nodes, key=values)
        raise InputError(
            f"training this network needs over {needed // 10**9:,} GB, past the limit of {limit / 1e9:.1f} GB "
            f"of memory here; most is for layer {largest.name}, so make that smaller, or lower train.batch_size",
            largest.at,
        )
