"""Settling what a config leaves to its data (task, loss, output size)."""

from dataclasses import dataclass

from nnctl.config.experiment import Experiment
from nnctl.core.activations import Activation, Bounds, Sigmoid
from nnctl.core.arrays import Shape, describe_shape
from nnctl.core.layers import flattened
from nnctl.core.layers.convolution import Conv1d, Conv2d
from nnctl.core.losses import BinaryCrossEntropy, CrossEntropy, Loss, SquaredError
from nnctl.core.network import Network, reads_maps
from nnctl.core.optimizers import Lbfgs
from nnctl.data.arrangement import looks_channels_first
from nnctl.data.labels import Label, find_classes, infer_task
from nnctl.data.readers.base import READER_VERSION, Reading
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.settings import Data, SplitName, Task
from nnctl.data.sources import Opener, open_splits
from nnctl.data.splits import draw_shares
from nnctl.data.tables.encoding import Encoding
from nnctl.errors import InputError
from nnctl.events import Listener, Status
from nnctl.model.trained import build_network, last_activation, output_index
from nnctl.training.setup.checks import check_batches, check_learning, check_loss, check_memory, check_outputs
from nnctl.wording import some_of


@dataclass(frozen=True)
class Design:
    """All that is known before the inputs are read."""

    experiment: Experiment
    by_split: dict[SplitName, Samples]
    task: Task
    classes: list[Label] | None
    encoding: Encoding | None
    stored_shape: Shape
    input_shape: Shape
    network: Network

    @property
    def bounds(self) -> Bounds:
        """The range that predictions can reach."""
        link = self.experiment.loss and self.experiment.loss.link
        return link.bounds if link else last_activation(self.experiment.layers).bounds

    def blame_output(self, problem: str) -> InputError:
        node = self.network.stack[output_index(self.experiment.layers)]
        return InputError(f"layer {node.name}: {problem}", node.at)


def design(
    experiment: Experiment,
    emit: Listener,
    encoding: Encoding | None = None,
    opener: Opener = open_splits,
    reader_version: int = READER_VERSION,
) -> Design:
    """`encoding` is that of an earlier run, for a table to be read as it was there."""
    settings = experiment.train.on_this_machine()
    schema = encoding.schema if encoding else None
    reading = Reading(experiment.data, settings.memory_bytes, emit, schema, version=reader_version)
    by_split, data = opener(reading, with_targets=experiment.task != "autoencoder")
    train = by_split["train"]
    if not (experiment.data.x or train.schema or train.keys.x in ("x", "train/x")):
        emit(Status(f"inputs: {train.keys.x}" + (f", targets: {train.keys.y}" if train.keys.y else "")))
    task = _task(experiment, train, emit)
    classes = find_classes(train.y, data.classes) if task == "classification" and train.y else None
    data, stored_shape = _with_layout(data, train, experiment), train.x.shape[1:]
    if train.schema and not encoding:
        rows = Rows(train.x, None, draw_shares(train, data, classes)["train"], 1 << 26)
        clips = data.clip and task != "autoencoder"  # to which a far value is an anomaly
        encoding = Encoding.fit(train.schema, (x for x, _ in rows.blocks()), data.max_categories, clips=clips)
    by_split = {name: samples.prepared(data, encoding, emit) for name, samples in by_split.items()}
    train = by_split["train"]
    loss = experiment.loss or _default_loss(task, last_activation(experiment.layers))
    input_shape = _input_shape(train.x.shape[1:], experiment)
    if classes:
        outputs: Shape = (1 if len(classes) == 2 and loss.link is Sigmoid else len(classes),)
    else:
        outputs = (train.y.shape[1:] or (1,)) if train.y else input_shape
    layers, last = list(experiment.layers), output_index(experiment.layers)
    layers[last] = layers[last].sized(outputs)
    experiment = experiment.replace(
        task=task,
        sweep=None,
        data=data,
        loss=loss,
        layers=layers,
        schedule=experiment.schedule.spanning(experiment.train.epochs),
        train=settings.replace(batch_size="full") if isinstance(experiment.optimizer, Lbfgs) else settings,
    )
    designed = Design(
        experiment, by_split, task, classes, encoding, stored_shape, input_shape, build_network(experiment, input_shape)
    )
    check_loss(designed, loss)
    check_outputs(designed, loss, outputs)
    check_learning(designed)
    check_batches(designed)
    check_memory(designed)
    return designed


def _reads_signals(experiment: Experiment) -> bool:
    convolutions = (layer for layer in flattened(experiment.layers) if isinstance(layer, Conv1d | Conv2d))
    return reads_maps(experiment.layers) and isinstance(next(convolutions, None), Conv1d)


def _with_layout(data: Data, train: Samples, experiment: Experiment) -> Data:
    stored = tuple(data.shape or train.x.shape[1:])
    has_channels = len(stored) == (2 if _reads_signals(experiment) else 3)
    looks_first = has_channels and looks_channels_first(stored)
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


def _task(experiment: Experiment, train: Samples, emit: Listener) -> Task:
    if train.y is None:
        if experiment.task == "autoencoder":
            return "autoencoder"
        columns = f" (its columns are {some_of(train.schema.columns, 30)})" if train.schema else ""
        raise InputError(
            f"found no targets for {train.x}{columns}; name them with data.y, "
            "or set `task: autoencoder` to learn without any",
            ("data",),
        )
    if experiment.task:
        return experiment.task
    has_classes = isinstance(experiment.loss, CrossEntropy) or experiment.data.classes
    task = "classification" if has_classes else infer_task(train.y)
    emit(Status(f"task: {task}, going by the targets"))
    return task


def _default_loss(task: Task, activation: Activation) -> Loss:
    if task == "multilabel" or (task == "classification" and isinstance(activation, Sigmoid)):
        return BinaryCrossEntropy()
    return CrossEntropy() if task == "classification" else SquaredError()
