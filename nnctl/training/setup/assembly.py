"""From a design to a model that is ready to train: the data read, the preprocessing fitted, the weights drawn."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from nnctl.config.experiment import Experiment, Train
from nnctl.core.arrays import Array
from nnctl.core.losses import Loss
from nnctl.data.dataset import Dataset, load_dataset
from nnctl.data.labels import Label
from nnctl.data.preprocessing import Preprocessing, UnreachableTargetsError
from nnctl.data.range_check import range_notices
from nnctl.data.readers.base import READER_VERSION
from nnctl.data.rows import Rows
from nnctl.data.settings import HELD_OUT
from nnctl.data.sources import Opener, open_splits
from nnctl.errors import InputError
from nnctl.events import Listener, Notice
from nnctl.model.metrics import metric_names
from nnctl.model.trained import Model
from nnctl.runs.checkpoint import Checkpoint
from nnctl.system.ranks import world
from nnctl.training.setup.borrowing import find_loans, open_lenders
from nnctl.training.setup.design import Design, design
from nnctl.wording import suggest


def set_up(
    experiment: Experiment, emit: Listener, fitted: Preprocessing | None = None, opener: Opener = open_splits
) -> tuple[Model, Dataset]:
    """A resumed run brings its `fitted` preprocessing, and will load its weights itself."""
    experiment, lenders = (experiment, {}) if fitted else world().on_rank_zero(partial(open_lenders, experiment, emit))
    earlier = fitted or next((lender.preprocessing for lender in lenders.values()), None)
    reader_version = fitted.reader_version if fitted else READER_VERSION
    designed = design(experiment, emit, earlier.encoding if earlier else None, opener, reader_version)
    experiment = designed.experiment
    dataset = load_dataset(
        designed.by_split,
        experiment.data,
        designed.task,
        designed.classes,
        experiment.train.memory_bytes,
        wanted=("train", "validation"),
        emit=emit,
        reader_version=reader_version,
    )
    _check_splits(designed, dataset, emit)
    world().on_rank_zero(partial(dataset.record_training_rows, with_targets=designed.task != "autoencoder"))
    assert experiment.loss
    experiment = experiment.replace(
        loss=_with_class_weights(experiment.loss, designed.classes or [], dataset.splits["train"]),
        train=_with_monitor(designed, validates="validation" in dataset.splits),
    )
    preprocessing = fitted or world().on_rank_zero(partial(_start_afresh, designed, dataset, lenders, emit))
    world().broadcast(designed.network.values)
    return Model(experiment, preprocessing, designed.network), dataset


def _check_splits(designed: Design, dataset: Dataset, emit: Listener) -> None:
    data, classes = designed.experiment.data, designed.classes
    if "train" not in dataset.splits:
        raise InputError("no rows are left to train on", ("data",))
    if data.validation and "validation" not in dataset.splits:
        emit(Notice(f"there are too few {'groups' if data.group else 'rows'} to hold any out for validation"))
    rows = dataset.splits["train"]
    if classes and rows.keep is not None and not (counts := _class_counts(rows, classes)).all():
        absent = classes[int(counts.argmin())]
        raise InputError(
            f"this split leaves no training row of the class {absent!r}; draw it another way", ("data", "split")
        )


def _class_counts(rows: Rows, classes: list[Label]) -> Array:
    assert rows.y is not None
    return np.bincount(rows.y[:] if rows.keep is None else rows.y[:][rows.keep], minlength=len(classes))


def _start_afresh(designed: Design, dataset: Dataset, lenders: dict[str, Checkpoint], emit: Listener) -> Preprocessing:
    """Fit the preprocessing, and draw or borrow the weights."""
    network, normalize = designed.network, designed.experiment.data.normalize
    loans = find_loans(network, lenders)
    adopted = loans[0].adoptable(designed.input_shape) if loans and normalize == "auto" else None
    try:
        preprocessing = Preprocessing.fit(
            dataset.splits["train"],
            designed.task,
            designed.classes,
            normalize,
            designed.input_shape,
            network.output_shape,
            designed.bounds,
            designed.encoding,
            adopted,
        )
    except UnreachableTargetsError as error:
        raise designed.blame_output(str(error)) from None
    for samples in designed.by_split.values():
        preprocessing.check_fits(samples.x, samples.y)
    network.initialize(designed.experiment.seed)
    for loan in loans:
        preprocessing = loan.with_its_inputs(preprocessing)
        loan.check_held_out(designed.experiment.data, dataset, emit)
        loan.copy_into(network)
        dataset.seen.update(loan.checkpoint.seen)
        preprocessing = loan.with_its_targets(preprocessing)
    _check_ranges(designed, dataset, preprocessing, emit)
    if _has_boolean_labels(designed):
        preprocessing = replace(preprocessing, boolean_targets=True)
    return replace(preprocessing, stored_shape=designed.stored_shape)


def _has_boolean_labels(designed: Design) -> bool:
    y = designed.by_split["train"].y
    return bool(designed.classes) and y is not None and y.dtype == bool and math.prod(y.shape[1:]) == 1


def _check_ranges(designed: Design, dataset: Dataset, preprocessing: Preprocessing, emit: Listener) -> None:
    train = dataset.splits["train"]
    for name in (name for name in HELD_OUT if name in dataset.marks):
        origin = dataset.scan_of(name).samples.x
        unloaded = Rows(origin if name in designed.by_split else train.x, None, dataset.marks[name], train.memory)
        for notice in range_notices(preprocessing, dataset.splits.get(name, unloaded), origin):
            emit(Notice(f"{name}: {notice.text}"))


def _with_class_weights(loss: Loss, classes: list[Label], rows: Rows) -> Loss:
    """With a weight for every class, in class order."""
    if loss.class_weights is None or rows.y is None:
        return loss
    names = [str(label) for label in classes]
    if loss.class_weights == "balanced":
        weights = rows.count / (len(classes) * np.maximum(_class_counts(rows, classes), 1))
        return loss.replace(class_weights=dict(zip(names, weights.tolist(), strict=True)))
    for name in loss.class_weights:
        if name not in names:
            raise InputError(f"there is no class {name!r}; {suggest(name, names)}", ("loss", "class_weights", name))
    if not any(loss.class_weights.get(name, 1) for name in names):
        raise InputError("with every weight 0 there is nothing to learn", ("loss", "class_weights"))
    return loss.replace(class_weights=dict.fromkeys(names, 1.0) | loss.class_weights)


def _with_monitor(designed: Design, *, validates: bool) -> Train:
    train = designed.experiment.train
    logged = ["loss", "objective"]
    if validates:
        logged += [f"val_{name}" for name in ("loss", *metric_names(designed.task, designed.classes))]
    if train.monitor and train.monitor not in logged:
        reason = f"for this {designed.task} task" if validates else "without validation rows"
        raise InputError(f"there is no {train.monitor} {reason}; choose from {', '.join(logged)}", ("train", "monitor"))
    return train.replace(monitor=train.monitor or ("val_loss" if validates else "objective"))
