"""A model's outputs on rows that it did not train on, from which thresholds and intervals are fitted."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from nnctl.data.dataset import Dataset
from nnctl.data.leakage import both
from nnctl.data.rows import Rows
from nnctl.heads import Head
from nnctl.model.evaluation import Evaluator
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array

MOST_VALUES, FEWEST_ROWS = 1 << 22, 1000  # a forecast has many outputs for each of very many windows


def _thinned(rows: Rows, most: int) -> Rows:
    """Evenly spread, with no copy of the inputs."""
    if rows.count <= most:
        return rows
    keep = np.zeros(rows.x.shape[0], bool)
    keep[rows.numbers()[np.arange(most) * rows.count // most]] = True
    return replace(rows, keep=keep)


def _parts(model: Model, dataset: Dataset) -> list[tuple[Model, Rows]]:
    """Out of fold, each member with only its own rows, which is quicker than all members on all rows."""
    if not (rows := dataset.splits.get("validation")):
        return []
    rows = _thinned(rows, max(FEWEST_ROWS, MOST_VALUES // model.head.size))
    if rows.folds is None:
        return [(model, rows)]
    return [
        (model.member(index), replace(rows, keep=both(rows.keep, rows.folds == index), folds=None))
        for index in range(model.network.members)
    ]


def held_out_outputs(model: Model, dataset: Dataset) -> Generator[tuple[Array, Array], None, None]:
    """Predictions and targets as (rows, values) in the network's units. Nothing, if no rows were held out."""
    if not (parts := _parts(model, dataset)):
        return
    with model.executor() as executor:
        for member, rows in parts:
            for x, outputs, targets in Evaluator(member, rows, executor).outputs():
                yield member.head.reduce(outputs.predictions, x), targets.copy()


def calibrated_head(model: Model, dataset: Dataset) -> Head:
    batches = list(held_out_outputs(model, dataset))
    if not batches:
        return model.head
    predictions, targets = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
    by_part = [rows.kept_weights for _, rows in _parts(model, dataset) if rows.kept_weights is not None]
    weights = np.concatenate(by_part) if by_part else None
    return model.head.calibrated(predictions, targets, weights) if np.isfinite(predictions).all() else model.head
