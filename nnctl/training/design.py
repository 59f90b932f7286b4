"""Settling what a config leaves to its data (task, loss, output size), and refusing what cannot work."""

from dataclasses import dataclass

from nnctl.config.experiment import Experiment
from nnctl.core.activations import Activation, Bounds, Linear, Sigmoid, Softmax
from nnctl.core.arrays import Shape, same_values
from nnctl.core.layers import Learning
from nnctl.core.losses import BinaryCrossEntropy, CrossEntropy, Loss, SquaredError
from nnctl.core.network import Network, describe_shape
from nnctl.data.labels import Label, find_classes, infer_task
from nnctl.data.settings import SplitName, Task
from nnctl.data.sources import Table, open_splits
from nnctl.errors import InputError, KeyPath
from nnctl.events import Listener, Notice
from nnctl.training.model import build_network


@dataclass(frozen=True)
class Design:
    """All that is known before the inputs are read."""

    experiment: Experiment
    tables: dict[SplitName, Table]
    task: Task
    classes: list[Label] | None
    network: Network

    @property
    def bounds(self) -> Bounds:
        """The range that predictions can reach."""
        link = self.experiment.loss and self.experiment.loss.link
        return link.bounds if link else _last_activation(self.experiment).bounds

    def blame_output(self, problem: str) -> InputError:
        return InputError(f"layer {self.network.nodes[-1].name}: {problem}", _last_layer(self.experiment))


def _last_layer(experiment: Experiment) -> KeyPath:
    return "layers", len(experiment.layers) - 1


def _last_activation(experiment: Experiment) -> Activation:
    return next((layer.activation for layer in experiment.layers[::-1] if isinstance(layer, Learning)), Linear())


def design(experiment: Experiment, emit: Listener) -> Design:
    tables, data = open_splits(experiment.data, with_targets=experiment.task != "autoencoder")
    train = tables["train"]
    if not experiment.data.x and train.keys.x != "train/x":
        emit(Notice(f"inputs: {train.keys.x}" + (f", targets: {train.keys.y}" if train.keys.y else "")))
    task = _task(experiment, train, emit)
    classes = find_classes(train.y) if task == "classification" and train.y else None
    loss = experiment.loss or _default_loss(task, _last_activation(experiment))
    input_shape = train.x.shape[1:] or (1,)
    if classes:
        outputs: Shape = (1 if len(classes) == 2 and loss.link is Sigmoid else len(classes),)
    else:
        outputs = (train.y.shape[1:] or (1,)) if train.y else input_shape
    experiment = experiment.replace(
        task=task,
        data=data,
        loss=loss,
        layers=[*experiment.layers[:-1], experiment.layers[-1].sized(outputs)],
        schedule=experiment.schedule.spanning(experiment.train.epochs),
        train=experiment.train.on_this_machine(),
    )
    designed = Design(experiment, tables, task, classes, build_network(experiment, input_shape))
    _check_loss(designed, loss)
    _check_outputs(designed, loss, outputs)
    return designed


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
    task, last, activation = (designed.task, designed.experiment.layers[-1], _last_activation(designed.experiment))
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
        if found == (len(classes),) or (one_may_do and found == (1,)):
            return
        need = f"there are {len(classes)} classes"
        if found == (1,):
            cure += ", or set " + ("`loss: binary_cross_entropy`" if len(classes) == 2 else "`task: regression`")
    elif same_values(found, wanted):
        return
    else:
        need = f"each row has {describe_shape(wanted)} values to predict"
    raise designed.blame_output(f"it has {describe_shape(found)} outputs, but {need}; {cure}")
