"""The baseline: the training rows' mean target, given for every row. For classes, that is each one's share."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnctl.data.rows import Rows
from nnctl.data.transforms import Transform
from nnctl.heads import Head
from nnctl.heads.metrics import Metrics
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array
from nnctl.wording import rounded

PIECE = 1 << 18  # values of targets at a time, since one-hot rows are far wider than their labels


def _targets(model: Model, rows: Rows) -> Iterator[tuple[Array, Array | None]]:
    """As the loss takes them, with their weights. The inputs are read only if they are the targets."""
    dtype = model.network.dtype
    transform: Transform
    if rows.y is None:
        source, transform = rows.x, model.encoder.scaling.rescaling(model.encoder.size, rows.x.dtype, dtype)
    else:
        source, transform = rows.y, model.head.transform(rows.y.dtype, dtype)
    step = max(1, PIECE // model.head.size)
    weights, done = rows.kept_weights, 0
    for block, _ in Rows(source, None, rows.keep, rows.memory).blocks():
        for start in range(0, len(block), step):
            targets = transform(block[start : start + step])
            yield targets, None if weights is None else weights[done : done + len(targets)]
            done += len(targets)


def with_baseline(model: Model, training_rows: Rows) -> Head:
    """Feature maps get one mean for each channel."""
    sums = np.zeros(model.head.size)
    for targets, weights in _targets(model, training_rows):
        sums += targets.sum(axis=0, dtype=np.float64) if weights is None else weights @ targets
    means = sums.reshape(-1, model.head.shape[-1]).mean(axis=0) / training_rows.total_weight
    return replace(model.head, baseline=means.tolist())


def baseline_metrics(model: Model, rows: Rows) -> Metrics:
    assert model.head.baseline is not None
    metrics = model.head.baseline_metrics()
    output = np.resize(model.head.baseline, model.head.size)
    for targets, weights in _targets(model, rows):
        metrics.add(np.broadcast_to(output, targets.shape), targets, weights=weights)
    return metrics


def shortfall(head: Head, scores: Mapping[str, Any], baseline: Mapping[str, Any], prefix: str = "") -> str | None:
    """What to say of a model that does not beat the baseline. `prefix` begins the name of each score."""
    failures = []
    for score in head.baseline_scores:
        name = prefix + score.name
        ours, theirs = scores[name], baseline[name]
        if ours is not None and (ours <= theirs if score.goal == "max" else ours >= theirs):
            failures.append(
                f"its {name} is {rounded(ours)}, and always predicting {score.baseline} gives {rounded(theirs)}"
            )
    return f"the model does not beat the baseline: {'; '.join(failures)}" if failures else None
