"""From a config to a model that is ready to train: the data read, the encoder and head fitted, the weights drawn."""

from dataclasses import replace
from functools import partial

from nnctl.config.experiment import Experiment
from nnctl.data.dataset import Dataset, load_dataset
from nnctl.data.preprocessing import Preprocessing
from nnctl.data.readers.base import READER_VERSION
from nnctl.data.rows import Rows
from nnctl.data.settings import HELD_OUT
from nnctl.data.sources import Opener, open_splits
from nnctl.encoders import InputEncoder, restore_encoder
from nnctl.encoders.range_check import range_notices
from nnctl.errors import InputError
from nnctl.events import Listener, Notice
from nnctl.execution.executor import require_device
from nnctl.heads import HEADS, Head
from nnctl.model.trained import Model
from nnctl.runs.checkpoint import Checkpoint
from nnctl.system.ranks import ALONE, World
from nnctl.training.setup.backbones import backbone_nodes, load_backbones, pixel_scaling
from nnctl.training.setup.decisions import head_for_training
from nnctl.training.setup.design import Design
from nnctl.training.setup.pretrained import open_source_runs, pretrained_layers
from nnctl.training.setup.resolving import resolve
from nnctl.training.setup.series import no_training_windows, training_steps, watching_for_frozen
from nnctl.training.setup.warm_start import warm_start


def set_up(
    written: Experiment,
    emit: Listener,
    fitted: Preprocessing | None = None,
    opener: Opener = open_splits,
    world: World = ALONE,
) -> tuple[Model, Dataset]:
    """A resumed run brings its `fitted` preprocessing, and will load its weights itself."""
    device = _own_device(written.train.device, world)
    require_device(device, emit)
    written, source_runs = (written, {}) if fitted else world.on_rank_zero(partial(open_source_runs, written, emit))
    earlier = fitted or next((run.preprocessing for run in source_runs.values()), None)
    reader_version = fitted.reader_version if fitted else READER_VERSION
    design = resolve(written, emit, earlier, opener, reader_version, world)
    experiment = design.experiment
    dataset = load_dataset(
        design.by_split,
        experiment.data,
        design.head,
        experiment.train.memory_bytes,
        wanted=("train", "validation"),
        emit=emit,
        reader_version=reader_version,
        world=world,
        members=experiment.train.ensemble,
    )
    _check_splits(design, dataset, emit)
    world.on_rank_zero(partial(dataset.record_training_rows, with_targets=not design.head.reconstructs))

    loss = design.head.weighted_loss(experiment.loss, dataset.splits["train"])
    monitor = design.head.monitor(written.train.monitor, validates="validation" in dataset.splits)
    experiment = experiment.replace(loss=loss, train=experiment.train.replace(monitor=monitor))
    if fitted:
        encoder = restore_encoder(fitted)
        head = HEADS[fitted.task].restore(fitted)
    elif written.init:
        source = source_runs[written.init.checkpoint]
        encoder, head = world.on_rank_zero(partial(_start_from, source, design, dataset, emit)), design.head
    else:
        encoder, head = world.on_rank_zero(partial(_start_afresh, design, dataset, source_runs, emit))
    world.broadcast(design.network.values)
    threads = experiment.train.threads
    model = Model(experiment, encoder, design.network, head, threads, reader_version, device=device)
    return replace(model, head=world.on_rank_zero(partial(head_for_training, model, dataset))), dataset


def _own_device(kind: str, world: World) -> str:
    """The ranks on a host take its cards in turn."""
    return kind if kind == "cpu" else f"{kind}:{world.allgather_on_host(world.rank).index(world.rank)}"


def _check_splits(design: Design, dataset: Dataset, emit: Listener) -> None:
    data = design.experiment.data
    if "train" not in dataset.splits and data.window:
        raise no_training_windows(design)
    if "train" not in dataset.splits:
        raise InputError("no rows are left to train on", ("data",))
    if data.validation and "validation" not in dataset.splits:
        emit(Notice(f"there are too few {'groups' if data.group else 'rows'} to hold any out for validation"))
    if not design.experiment.init:  # or else it has learned every class before
        design.head.check_training_rows(dataset.splits["train"])


def _start_from(source: Checkpoint, design: Design, dataset: Dataset, emit: Listener) -> InputEncoder:
    encoder = watching_for_frozen(warm_start(design, dataset, source, emit), design)
    _check_shapes(design, encoder, design.head)
    _check_ranges(design, dataset, encoder, emit)
    return encoder


def _check_shapes(design: Design, encoder: InputEncoder, head: Head) -> None:
    for samples in design.by_split.values():
        encoder.check_inputs(samples.x)
        if samples.y is not None:
            head.check_targets(samples.y)


def _start_afresh(
    design: Design, dataset: Dataset, source_runs: dict[str, Checkpoint], emit: Listener
) -> tuple[InputEncoder, Head]:
    """Fit the encoder and the head, and draw the weights or load pretrained ones."""
    data = design.experiment.data
    rows = dataset.splits["train"]
    pretrained = pretrained_layers(design.network, source_runs)
    inputs = design.encoder.statistics(training_steps(design) or rows)
    if pretrained and data.normalize == "auto":
        scaling = pretrained[0].input_scaling(design.encoder.shape)
    elif backbone_nodes(design.network) and not (design.encoder.encoding and design.encoder.encoding.image):
        scaling = pixel_scaling(inputs, data)
    else:
        scaling = design.encoder.fit_scaling(
            inputs, data.normalize, design.bounds if design.head.reconstructs else None
        )
    encoder = watching_for_frozen(design.encoder.fit(inputs, scaling), design)
    with design.locating_output_errors():
        head = design.head.fit(rows, data.normalize, design.bounds, inputs, scaling)
    _check_shapes(design, encoder, head)

    design.network.initialize(design.experiment.seed)
    load_backbones(design.network, emit)
    for layer in pretrained:
        encoder = layer.matched_encoder(encoder, head)
        layer.check_held_out(data, dataset, emit)
        layer.copy_into(design.network)
        dataset.seen.update(layer.checkpoint.seen)
        head = layer.matched_head(head)
    _check_ranges(design, dataset, encoder, emit)
    return encoder, head


def _check_ranges(design: Design, dataset: Dataset, encoder: InputEncoder, emit: Listener) -> None:
    train = dataset.splits["train"]
    for name in (name for name in HELD_OUT if name in dataset.marks):
        origin = dataset.scan_of(name).samples.x
        unloaded = Rows(origin if name in design.by_split else train.x, None, dataset.marks[name], train.memory)
        for notice in range_notices(encoder, dataset.splits.get(name, unloaded), origin):
            emit(Notice(f"{name}: {notice.text}"))
