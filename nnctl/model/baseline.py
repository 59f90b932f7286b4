"""The baseline: the training rows' mean target, given for every row. For classes, that is each one's share."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnctl.data.batches import Batches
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
    if model.head.naive_forecasts:
        return replace(model.head, baseline=[])
    sums = np.zeros(model.head.size)
    for targets, weights in _targets(model, training_rows):
        sums += targets.sum(axis=0, dtype=np.float64) if weights is None else weights @ targets
    means = sums.reshape(-1, model.head.shape[-1]).mean(axis=0) / training_rows.total_weight
    return replace(model.head, baseline=means.tolist())


def _naive_forecast_metrics(model: Model, rows: Rows) -> dict[str, Metrics]:
    forecasts = model.head.naive_forecasts
    metrics = {name: model.head.baseline_metrics() for name in forecasts}
    for batch in Batches(rows, model.encoder, model.head, 1 + PIECE // model.encoder.size, model.network.dtype).epoch():
        assert batch.y is not None
        weights = None if batch.weights is None else batch.weights[:, 0]
        for name, forecast in forecasts.items():
            metrics[name].add(forecast(batch.x.reshape(-1, *model.encoder.shape)), batch.y, weights=weights)
    return metrics


def baseline_metrics(model: Model, rows: Rows) -> dict[str, Metrics]:
    """By the key that a result gives each: `baseline`, and for a forecast perhaps `seasonal_baseline`."""
    if model.head.naive_forecasts:
        return _naive_forecast_metrics(model, rows)
    assert model.head.baseline is not None
    metrics = model.head.baseline_metrics()
    output = np.resize(model.head.baseline, model.head.size)
    for targets, weights in _targets(model, rows):
        metrics.add(np.broadcast_to(output, targets.shape), targets, weights=weights)
    return {"baseline": metrics}


def shortfall(head: Head, scores: Mapping[str, Any], prefix: str = "") -> str | None:
    """What to say of a model that does not beat the baselines among its `scores`. `prefix` begins each name."""
    failures = []
    for score in head.baseline_scores:
        name = prefix + score.name
        ours, theirs = scores[name], scores[score.key][name]
        if ours is not None and (ours <= theirs if score.goal == "max" else ours >= theirs):
            failures.append(
                f"its {name} is {rounded(ours)}, and always predicting {score.baseline} gives {rounded(theirs)}"
            )
    return f"the model does not beat the baseline: {'; '.join(failures)}" if failures else None
