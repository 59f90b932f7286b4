"""A first config for some data, with its choices explained."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

from nnctl.config.document import to_yaml
from nnctl.heads import Head
from nnctl.ops.arrays import Shape, describe_shape

SMALL_SET = 2000  # rows


@dataclass(frozen=True)
class DataSummary:
    head: Head
    why_task: str
    data: dict[str, Any]  # the config's block
    remarks: list[str]  # on the data
    rows: int
    shape: Shape  # of a row's inputs
    has_validation: bool


def _dense(units: int | None = None, activation: str = "relu", **keys: object) -> dict[str, Any]:
    return {"type": "dense", **keys, **({"units": units, "activation": activation} if units else {})}


def _autoencoder(size: int) -> tuple[str, list[dict[str, Any]]]:
    code = min(32, max(1, round(size / 4)))
    width = min(256, max(32, 4 * size))
    why = (
        f"{size} values must pass through {code}, so only rows like the usual ones come back well. "
        "`nnctl predict` flags the others, and `--layer code` gives the learned features."
    )
    return why, [_dense(width), _dense(code, "linear", name="code"), _dense(width), _dense()]


def _convolutional(shape: Shape) -> tuple[str, list[dict[str, Any]]]:
    layers: list[dict[str, Any]] = []
    side, filters = min(shape[:2]), 16 if max(shape[:2]) > 16 else 32
    while side > 4:
        layers += [{"type": "conv2d", "filters": filters, "kernel": 3, "padding": "same"}]
        layers += [{"type": "batch_norm", "activation": "relu"}, {"type": "max_pool", "size": 2}]
        side, filters = side // 2, min(128, 2 * filters)
    why = f"Images of {describe_shape(shape)}: convolve and halve until little is left, then classify."
    return why, [*layers, _dense(128), {"type": "dropout", "rate": 0.3}, _dense()]


def _perceptron(size: int, rows: int) -> tuple[str, list[dict[str, Any]]]:
    if rows < SMALL_SET:
        why = f"{rows:,} rows of {size} inputs are few, so the network is small, with dropout against overfitting."
        return why, [
            _dense(64),
            {"type": "dropout", "rate": 0.2},
            _dense(64),
            {"type": "dropout", "rate": 0.1},
            _dense(),
        ]
    width = 128 if size < 100 else 256
    why = f"Two hidden layers suit {rows:,} rows of {size} inputs. Widen them if the training loss stays high."
    return why, [_dense(width), {"type": "dropout", "rate": 0.05 if size < 100 else 0.2}, _dense(width), _dense()]


def _block(comment: str, values: dict[str, Any]) -> str:
    remarks = ("".join(filter(str.isprintable, line)) for line in comment.split("\n"))
    lines = (part for line in remarks for part in textwrap.wrap(line, 100, initial_indent="# ", subsequent_indent="# "))
    return "".join(line + "\n" for line in lines) + to_yaml(values)


def starter_config(found: DataSummary) -> str:
    size = math.prod(found.shape)
    is_image = len(found.shape) in (2, 3) and min(found.shape[:2]) >= 8
    if found.head.reconstructs:
        why_layers, layers = _autoencoder(size)
    else:
        why_layers, layers = _convolutional(found.shape) if is_image else _perceptron(size, found.rows)
    batch = 32 if found.rows < 5 * SMALL_SET else 128 if found.rows < 500_000 else 512
    # Enough steps to converge, within bounds on the epochs.
    steps = 4000 if is_image or found.rows < SMALL_SET else 15_000
    epochs = min(30 if is_image else 100, max(4, math.ceil(steps * batch / found.rows)))
    train = {"epochs": epochs, "batch_size": batch, "early_stopping": {"patience": max(3, epochs // 3)}}
    data, remarks = found.data, found.remarks
    if not found.has_validation and "validation" not in data:
        share = 0.15 if found.rows < SMALL_SET else 0.1 if found.rows < 500_000 else 0.02
        data = data | {"validation": share}
        remarks = [*remarks, "Validation rows pick the best epoch; add `test: 0.2` for an unbiased score."]
    blocks = [
        _block(found.why_task, {"task": found.head.task}),
        _block("\n".join(remarks), {"data": data}),
        _block(why_layers + " The last layer takes its size from the data.", {"layers": layers}),
        _block(
            "The rate rises briefly and then falls, which needs little tuning.",
            {"optimizer": {"type": "adam", "lr": 0.005}, "schedule": "one_cycle"},
        ),
        _block(
            "Training ends early if the validation loss stops falling, and the best epoch is kept.", {"train": train}
        ),
    ]
    return "\n".join(blocks)
