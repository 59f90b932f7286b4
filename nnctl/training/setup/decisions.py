"""Giving a new or resumed model's head its baseline, its class weights and its threshold."""

from contextlib import closing
from dataclasses import replace

from nnctl.data.dataset import Dataset
from nnctl.errors import InputError
from nnctl.heads import Head
from nnctl.model.baseline import with_baseline
from nnctl.model.held_out import held_out_outputs
from nnctl.model.trained import Model

AT = ("train", "threshold")


def head_for_training(model: Model, dataset: Dataset) -> Head:
    threshold = model.experiment.train.threshold
    # A run that began in format 1 goes on giving the probabilities that it gave then.
    loss = model.loss if model.reader_version > 1 else model.loss.replace(class_weights=None)
    try:
        head = model.head.for_training(loss, threshold)
    except InputError as error:
        raise InputError(str(error), AT) from None
    if threshold == "f1":
        with closing(held_out_outputs(model, dataset)) as batches:
            if next(batches, None) is None:
                raise InputError("`f1` is chosen on validation rows; set data.validation, or give a number", AT)
    return with_baseline(replace(model, head=head), dataset.splits["train"])
