"""A model's outputs on rows that it did not train on, from which thresholds and intervals are fitted."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from nnctl.data.dataset import Dataset
from nnctl.heads import Head
from nnctl.model.evaluation import evaluator
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array


def held_out_outputs(model: Model, dataset: Dataset) -> Generator[tuple[Array, Array], None, None]:
    """Predictions and targets as (rows, values) in the network's units. Nothing, if no rows were held out."""
    if not (rows := dataset.splits.get("validation")):
        return
    parts = [(model, rows)]
    if (folds := rows.folds) is not None:  # each member sees only its own rows, which is quicker
        members = range(model.network.members)
        parts = [(model.member(index), replace(rows, keep=folds == index, folds=None)) for index in members]
    for member, own in parts:
        with evaluator(member, own) as scorer:
            for x, outputs, targets in scorer.outputs():
                yield member.head.reduce(outputs.predictions, x), targets.copy()


def calibrated_head(model: Model, dataset: Dataset) -> Head:
    batches = list(held_out_outputs(model, dataset))
    if not batches:
        return model.head
    predictions, targets = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
    weights = dataset.splits["validation"].kept_weights
    return model.head.calibrated(predictions, targets, weights) if np.isfinite(predictions).all() else model.head
