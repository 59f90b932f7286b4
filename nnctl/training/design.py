"""Settling what a config leaves to its data (task, loss, output size), and refusing what cannot work."""

import math
from dataclasses import dataclass

from nnctl.config.experiment import Experiment
from nnctl.core.activations import Activation, Bounds, Linear, Sigmoid, Softmax
from nnctl.core.arrays import Shape, describe_shape, same_values
from nnctl.core.layers import Learning, flattened
from nnctl.core.layers.convolution import Conv1d, Conv2d
from nnctl.core.losses import BinaryCrossEntropy, CrossEntropy, Loss, SquaredError
from nnctl.core.network import Network, reads_maps
from nnctl.data.labels import Label, find_classes, infer_task
from nnctl.data.settings import Data, SplitName, Task
from nnctl.data.sources import Table, open_splits
from nnctl.errors import InputError
from nnctl.events import Listener, Notice
from nnctl.training.model import build_network, output_index


@dataclass(frozen=True)
class Design:
    """All that is known before the inputs are read."""

    experiment: Experiment
    tables: dict[SplitName, Table]
    task: Task
    classes: list[Label] | None
    input_shape: Shape
    network: Network

    @property
    def bounds(self) -> Bounds:
        """The range that predictions can reach."""
        link = self.experiment.loss and self.experiment.loss.link
        return link.bounds if link else _last_activation(self.experiment).bounds

    def blame_output(self, problem: str) -> InputError:
        node = self.network.stack[output_index(self.experiment.layers)]
        return InputError(f"layer {node.name}: {problem}", node.at)


def _last_activation(experiment: Experiment) -> Activation:
    return next((layer.activation for layer in experiment.layers[::-1] if isinstance(layer, Learning)), Linear())


def design(experiment: Experiment, emit: Listener) -> Design:
    tables, data = open_splits(experiment.data, emit, with_targets=experiment.task != "autoencoder")
    data = _with_layout(data, tables["train"], experiment)
    tables = {name: table.arranged(data) for name, table in tables.items()}
    train = tables["train"]
    if not experiment.data.x and train.keys.x != "train/x":
        emit(Notice(f"inputs: {train.keys.x}" + (f", targets: {train.keys.y}" if train.keys.y else "")))
    task = _task(experiment, train, emit)
    classes = find_classes(train.y) if task == "classification" and train.y else None
    loss = experiment.loss or _default_loss(task, _last_activation(experiment))
    input_shape = _input_shape(train.x.shape[1:], experiment)
    if classes:
        outputs: Shape = (1 if len(classes) == 2 and loss.link is Sigmoid else len(classes),)
    else:
        outputs = (train.y.shape[1:] or (1,)) if train.y else input_shape
    layers, last = list(experiment.layers), output_index(experiment.layers)
    layers[last] = layers[last].sized(outputs)
    experiment = experiment.replace(
        task=task,
        data=data,
        loss=loss,
        layers=layers,
        schedule=experiment.schedule.spanning(experiment.train.epochs),
        train=experiment.train.on_this_machine(),
    )
    designed = Design(experiment, tables, task, classes, input_shape, build_network(experiment, input_shape))
    _check_loss(designed, loss)
    _check_outputs(designed, loss, outputs)
    _check_batches(designed)
    return designed


def _reads_signals(experiment: Experiment) -> bool:
    convolutions = (layer for layer in flattened(experiment.layers) if isinstance(layer, Conv1d | Conv2d))
    return reads_maps(experiment.layers) and isinstance(next(convolutions, None), Conv1d)


def _with_layout(data: Data, train: Table, experiment: Experiment) -> Data:
    stored = tuple(data.shape or train.x.shape[1:])
    has_channels = len(stored) == (2 if _reads_signals(experiment) else 3)
    looks_first = has_channels and stored[0] <= 4 < stored[-1]
    if data.layout is None and looks_first and (reads_maps(experiment.layers) or data.augment):
        raise InputError(
            f"the rows of {train.x} are {describe_shape(stored)}, which looks as if channels come first; "
            "set `data.layout: channels_first`, or channels_last if they do not",
            ("data",),
        )
    return data.replace(layout=data.layout if data.layout and has_channels else "channels_last")


def _input_shape(stored: Shape, experiment: Experiment) -> Shape:
    """With an axis for channels where an image or a signal lacks one."""
    lacks_channels = len(stored) == (1 if _reads_signals(experiment) else 2)
    return (*stored, 1) if lacks_channels or not stored else stored


def _check_batches(designed: Design) -> None:
    batch_size, augment = designed.experiment.train.batch_size, designed.experiment.data.augment
    for node in designed.network.measures_batches:
        if batch_size == "full" or (batch_size == 1 and len(node.output_shape) == 1):
            raise InputError(
                f"layer {node.name} needs the statistics of a batch, which `batch_size: {batch_size}` cannot give; "
                "use a batch size such as 64, or remove the layer",
                node.at,
            )
    if not augment:
        return
    problems = {
        "flips and shifts need images or signals; give the rows a data.shape": len(designed.input_shape) not in (2, 3),
        "it needs mini-batches, not `batch_size: full`": batch_size == "full",
        "it would move the inputs but not their targets": designed.task != "autoencoder"
        and len(designed.network.output_shape) > 1
        and not designed.classes,
        f"a shift of {augment.shift} leaves nothing of {describe_shape(designed.input_shape)}": augment.shift
        >= max(designed.input_shape[:-1], default=0),
    }
    for problem in filter(problems.get, problems):
        raise InputError(problem, ("data", "augment"))


def _task(experiment: Experiment, train: Table, emit: Listener) -> Task:
    if train.y is None:
        if experiment.task == "autoencoder":
            return "autoencoder"
        raise InputError(
            f"found no targets for {train.x}; name them with data.y, or set `task: autoencoder` to learn without any",
            ("data",),
        )
    if experiment.task:
        return experiment.task
    task = "classification" if isinstance(experiment.loss, CrossEntropy) else infer_task(train.y)
    emit(Notice(f"task: {task}, going by the targets"))
    return task


def _default_loss(task: Task, activation: Activation) -> Loss:
    if task == "multilabel" or (task == "classification" and isinstance(activation, Sigmoid)):
        return BinaryCrossEntropy()
    return CrossEntropy() if task == "classification" else SquaredError()


def _check_loss(designed: Design, loss: Loss) -> None:
    layers = designed.experiment.layers
    task, last, activation = (designed.task, layers[output_index(layers)], _last_activation(designed.experiment))
    if isinstance(loss, CrossEntropy) and task != "classification":
        cure = "binary_cross_entropy" if task == "multilabel" else "squared_error"
        raise InputError(f"cross_entropy picks one class a row, but the task is {task}; use {cure}", ("loss",))
    if loss.class_weights and task != "classification":
        raise InputError(f"class weights need classes, but the task is {task}", ("loss", "class_weights"))
    if loss.label_smoothing and task not in ("classification", "multilabel"):
        raise InputError(f"label smoothing needs labels, but the task is {task}", ("loss", "label_smoothing"))
    if loss.link and isinstance(activation, Sigmoid | Softmax):
        if not (isinstance(activation, loss.link) and isinstance(last, Learning)):
            raise designed.blame_output(
                f"{loss.type} takes logits, and would squash the output of {activation.type} again; "
                "remove that activation, or change the loss"
            )
        if last.sparsity:
            raise designed.blame_output(f"it gives {loss.type} its logits, so it cannot take a sparsity penalty")


def _check_outputs(designed: Design, loss: Loss, wanted: Shape) -> None:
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
