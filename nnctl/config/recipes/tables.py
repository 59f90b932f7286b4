"""An ensemble for tables."""

import math
from typing import Any, NamedTuple

from nnctl.config.recipes.base import (
    LARGE_SET,
    WHY_ENSEMBLE,
    WHY_ONE_CYCLE,
    DataSummary,
    Section,
    dense,
    dropout,
    layer_section,
)
from nnctl.config.recipes.images import is_image

FEWEST_FOR_AN_ENSEMBLE = 50  # rows, or groups of them
WIDE_TABLE = 300  # columns, past which periodic features would take most of the time
MODEST_ROWS, MODEST_COLUMNS, MODEST_OUTPUTS = 100_000, 100, 8
MONITORS = ("brier", "rmse")  # the loss of two classes rises with confidence, while their order still improves


class _Size(NamedTuple):
    units: int
    members: int
    steps: int
    dropout: float


def _size(found: DataSummary) -> _Size:
    """In the same time, more and narrower networks do better, unless there is much for each to learn."""
    outputs = len(found.head.classes or found.head.table_targets or ())
    is_modest = found.rows <= MODEST_ROWS and math.prod(found.shape) <= MODEST_COLUMNS and outputs <= MODEST_OUTPUTS
    return _Size(64, 10, 1400, 0.07) if is_modest else _Size(128, 6, 1100, 0.1)


def table_ensemble(found: DataSummary) -> list[Section]:
    """After RealMLP (Holzmüller, Grinsztajn and Steinwart, 2024), cut down for speed."""
    size = _size(found)
    is_wide = math.prod(found.shape) > WIDE_TABLE
    embedding = {"type": "column_embedding", "number_size": 0} if is_wide else "column_embedding"
    hidden = [
        each for _ in range(3) for each in (dense(size.units, "silu", init="lecun_normal"), dropout(size.dropout))
    ]
    why_layers = "Each column gets learned features, which three hidden layers mix. Raise the dropout if they overfit."
    log_scale = Section("The targets are skewed, so they are learned on a log scale.", {"loss": "poisson"})
    optimizer = {"type": "adamw", "lr": 0.008, "betas": [0.9, 0.95], "weight_decay": 0.15}
    rate = {"optimizer": optimizer, "schedule": {"type": "one_cycle", "rise": 0.15}}
    batch_size = 64 if found.rows < 3200 else 256 if found.rows < LARGE_SET else 1024
    epochs = min(64, max(6 if found.rows < LARGE_SET else 4, round(size.steps * batch_size / found.rows)))
    train: dict[str, Any] = {"ensemble": size.members, "epochs": epochs, "batch_size": batch_size}
    if monitor := next((name for name in MONITORS if name in found.head.metric_names), None):
        train["monitor"] = f"val_{monitor}"
    return [
        layer_section(why_layers, embedding, *hidden, dense(init="zeros")),
        *([log_scale] if found.is_skewed else []),
        Section(WHY_ONE_CYCLE, rate),
        Section(WHY_ENSEMBLE, {"train": train}),
    ]


def takes_the_table_recipe(found: DataSummary) -> bool:
    is_large_enough = found.independent_rows >= FEWEST_FOR_AN_ENSEMBLE
    return found.is_table and is_large_enough and not (found.head.reconstructs or is_image(found.shape))
