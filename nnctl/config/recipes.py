"""The networks and training settings that `init` writes, each section with the reason for it."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from nnctl.heads import Head
from nnctl.ops.arrays import Shape, describe_shape

SMALL_SET, LARGE_SET = 2000, 500_000  # rows
FEWEST_FOR_AN_ENSEMBLE = 50  # rows, or groups of them
WIDE_TABLE = 300  # columns, past which periodic features would take most of the time
MONITORS = ("brier", "rmse")  # the loss of two classes rises with confidence, while their order still improves


@dataclass(frozen=True)
class DataSummary:
    head: Head
    why_task: str
    data: dict[str, Any]  # the config's block
    remarks: list[str]  # on the data
    rows: int
    shape: Shape  # of a row's inputs
    has_validation: bool
    is_table: bool
    independent_rows: int  # the rows, or the groups or times that must stay together
    is_skewed: bool  # whether the targets are quantities of 0 or more, with a long tail


class Section(NamedTuple):
    why: str
    keys: dict[str, Any]


def _dense(units: int | None = None, activation: str = "relu", **keys: object) -> dict[str, Any]:
    return {"type": "dense", **({"units": units, "activation": activation} if units else {}), **keys}


def _dropout(rate: float) -> dict[str, Any]:
    return {"type": "dropout", "rate": rate}


def _layers(why: str, *layers: object) -> Section:
    return Section(f"{why} The last layer takes its size from the data.", {"layers": list(layers)})


def _autoencoder(size: int) -> Section:
    code = min(32, max(1, round(size / 4)))
    width = min(256, max(32, 4 * size))
    why = (
        f"{size} values must pass through {code}, so only rows like the usual ones come back well. "
        "`nnctl predict` flags the others, and `--layer code` gives the learned features."
    )
    return _layers(why, _dense(width), _dense(code, "linear", name="code"), _dense(width), _dense())


def _convolutional(shape: Shape) -> Section:
    layers: list[dict[str, Any]] = []
    side, filters = min(shape[:2]), 16 if max(shape[:2]) > 16 else 32
    while side > 4:
        layers += [{"type": "conv2d", "filters": filters, "kernel": 3, "padding": "same"}]
        layers += [{"type": "batch_norm", "activation": "relu"}, {"type": "max_pool", "size": 2}]
        side, filters = side // 2, min(128, 2 * filters)
    why = f"Images of {describe_shape(shape)}: convolve and halve until little is left, then classify."
    return _layers(why, *layers, _dense(128), _dropout(0.3), _dense())


def _perceptron(size: int, rows: int) -> Section:
    if rows < SMALL_SET:
        why = f"{rows:,} rows of {size} inputs are few, so the network is small, with dropout against overfitting."
        return _layers(why, _dense(64), _dropout(0.2), _dense(64), _dropout(0.1), _dense())
    width = 128 if size < 100 else 256
    why = f"Two hidden layers suit {rows:,} rows of {size} inputs. Widen them if the training loss stays high."
    return _layers(why, _dense(width), _dropout(0.05 if size < 100 else 0.2), _dense(width), _dense())


def _is_image(shape: Shape) -> bool:
    return len(shape) in (2, 3) and min(shape[:2]) >= 8


def _one_network(found: DataSummary) -> list[Section]:
    size, is_image = math.prod(found.shape), _is_image(found.shape)
    if found.head.reconstructs:
        layers = _autoencoder(size)
    else:
        layers = _convolutional(found.shape) if is_image else _perceptron(size, found.rows)
    batch_size = 32 if found.rows < 5 * SMALL_SET else 128 if found.rows < LARGE_SET else 512
    steps = 4000 if is_image or found.rows < SMALL_SET else 15_000  # enough to converge, within bounds on the epochs
    epochs = min(30 if is_image else 100, max(4, math.ceil(steps * batch_size / found.rows)))
    rate = {"optimizer": {"type": "adam", "lr": 0.005}, "schedule": "one_cycle"}
    train = {"epochs": epochs, "batch_size": batch_size}
    return [
        layers,
        Section("The rate rises briefly and then falls, which needs little tuning.", rate),
        Section("The schedule runs to its end, and the best epoch is kept.", {"train": train}),
    ]


def _table_ensemble(found: DataSummary) -> list[Section]:
    """After RealMLP (Holzmüller, Grinsztajn and Steinwart, 2024), cut down for speed."""
    is_wide = math.prod(found.shape) > WIDE_TABLE
    embedding = {"type": "column_embedding", "number_size": 0} if is_wide else "column_embedding"
    hidden = [layer for _ in range(3) for layer in (_dense(128, "relu", init="lecun_normal"), _dropout(0.1))]
    why_layers = "Each column gets learned features, which three hidden layers mix. Raise the dropout if they overfit."
    log_scale = Section("The targets are skewed, so they are learned on a log scale.", {"loss": "poisson"})
    optimizer = {"type": "adamw", "lr": 0.008, "betas": [0.9, 0.95], "weight_decay": 0.15}
    rate = {"optimizer": optimizer, "schedule": {"type": "one_cycle", "rise": 0.15}}
    batch_size = 64 if found.rows < 3200 else 256 if found.rows < LARGE_SET else 1024
    epochs = min(96, max(6 if found.rows < LARGE_SET else 4, round(1100 * batch_size / found.rows)))
    train: dict[str, Any] = {"ensemble": 6, "epochs": epochs, "batch_size": batch_size}
    if monitor := next((name for name in MONITORS if name in found.head.metric_names), None):
        train["monitor"] = f"val_{monitor}"
    why_train = "Several networks are averaged. Each validates on its own fold of the rows, and keeps its best epoch."
    return [
        _layers(why_layers, embedding, *hidden, _dense(init="zeros")),
        *([log_scale] if found.is_skewed else []),
        Section("The rate rises briefly and then falls to zero.", rate),
        Section(why_train, {"train": train}),
    ]


def takes_the_table_recipe(found: DataSummary) -> bool:
    is_large_enough = found.independent_rows >= FEWEST_FOR_AN_ENSEMBLE
    return found.is_table and is_large_enough and not (found.head.reconstructs or _is_image(found.shape))


def recipe(found: DataSummary) -> list[Section]:
    return _table_ensemble(found) if takes_the_table_recipe(found) else _one_network(found)
