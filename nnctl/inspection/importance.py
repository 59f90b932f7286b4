"""Permutation importance: how much the loss rises when one input column is shuffled among the rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nnctl.data.lazy_arrays import LazyArray, Named
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.encoders.series import SeriesEncoder
from nnctl.errors import InputError
from nnctl.events import Listener, Progressed, ignore
from nnctl.execution.sizes import numpy_seconds_a_row
from nnctl.model.evaluation import evaluator
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array

SECONDS = 20.0  # as estimated from sizes, for which the rows are sampled
FEWEST_ROWS = 100
MOST_ROWS = 20_000
MOST_VALUES = 1 << 25  # of the sample's inputs
REPEATS = 5


@dataclass(frozen=True)
class Importance:
    rows: int
    loss: float  # with nothing shuffled
    rises: dict[str, Array]  # of the loss in each repeat, for each column, with the most important first


def _sample_size(model: Model, columns: int, repeats: int, seconds: float) -> int:
    affordable = int(seconds / (columns * repeats * model.network.members * numpy_seconds_a_row(model.network)))
    return max(FEWEST_ROWS, min(affordable, MOST_ROWS, MOST_VALUES // model.encoder.size))


def _sampled(x: LazyArray, rows: Rows, count: int, random: np.random.Generator) -> Rows:
    """Up to `count` of the rows in memory, with their inputs taken from `x`."""
    keep = np.zeros(x.shape[0], bool)
    keep[random.choice(rows.numbers(), min(count, rows.count), replace=False)] = True
    inputs, targets = zip(*replace(rows, x=x, keep=keep).blocks(), strict=True)
    y = None if rows.y is None else np.concatenate(targets)
    weights, folds = (None if each is None else each[keep] for each in (rows.weights, rows.folds))
    return Rows(np.concatenate(inputs), y, None, rows.memory, weights, folds)


def input_columns(model: Model, raw: Samples) -> Mapping[str, int | slice]:
    """Each name with its index on the last axis: a table's columns, or else an array's columns or channels."""
    if isinstance(model.encoder, SeriesEncoder):
        return model.encoder.channels
    if encoding := model.encoder.encoding:
        taken = {field.name for field in encoding.schema.inputs}
        fields = (raw.schema or encoding.schema).inputs
        return {field.name: index for index, field in enumerate(fields) if field.name in taken}
    return {str(index): index for index in range(model.encoder.shape[-1])}


def permutation_importance(
    model: Model,
    rows: Rows,
    raw: Samples,
    emit: Listener = ignore,
    *,
    repeats: int = REPEATS,
    seed: int = 0,
    most_rows: int | None = None,
    seconds: float = SECONDS,
) -> Importance:
    """`raw` is the source of `rows` before it was encoded. There a column is shuffled, so its inputs move as one."""
    if rows.count < 2:
        raise InputError("shuffling a column takes at least 2 rows; choose another --split, or give more data")
    columns = input_columns(model, raw)
    random = np.random.default_rng(seed)
    count = most_rows or _sample_size(model, len(columns), repeats, seconds)
    if model.encoder.encoding and not raw.timeline:
        sample = _sampled(raw.x, rows, count, random)
        x = sample.x[:].reshape(sample.count, -1)
        encoded = model.prepared(replace(raw, x=Named(x, str(raw.x)), y=None, keep=None), ignore).x
        sample = replace(sample, x=encoded)  # which is lazy, so each pass encodes `x` as it then stands
    else:
        sample = _sampled(rows.x, rows, count, random)
        x = sample.x[:].reshape(sample.count, *model.encoder.shape)
        sample = replace(sample, x=x)
    weight = sample.count if sample.weights is None else float(sample.weights.sum())
    # All columns are shuffled alike, so that their differences do not come from the draw.
    orders = [random.permutation(len(x)) for _ in range(repeats)]
    rises = {}
    with evaluator(model, sample) as scorer:

        def mean_loss() -> float:
            return sum(outputs.loss for _, outputs, _ in scorer.outputs(len(columns) * repeats)) / weight

        loss = mean_loss()
        for done, (name, index) in enumerate(columns.items()):
            emit(Progressed("shuffling columns", done, len(columns)))
            original = x[..., index].copy()
            rises[name] = np.empty(repeats)
            for repeat, order in enumerate(orders):
                x[..., index] = original[order]
                rises[name][repeat] = mean_loss() - loss
            x[..., index] = original
    return Importance(len(x), loss, dict(sorted(rises.items(), key=lambda pair: -pair[1].mean())))
