"""Networks for series: forecasts, autoencoders of windows, and convolutions for labels and numbers."""

import math
from typing import Any

from nnctl.config.recipes.base import (
    SMALL_SET,
    WHY_BEST_EPOCH,
    WHY_ONE_CYCLE,
    DataSummary,
    Section,
    dense,
    dropout,
    layer_section,
)

FEWEST_FOR_AN_ENSEMBLE = 25  # series
FEWEST_FOR_HIDDEN_UNITS = 3000  # windows; with fewer, a linear forecast is better
SHORTEST_POOLED = 32  # steps


def takes_a_series_ensemble(found: DataSummary) -> bool:
    has_own_rows = "window" not in found.data and not found.head.reconstructs
    return has_own_rows and found.independent_rows >= FEWEST_FOR_AN_ENSEMBLE and found.rows < SMALL_SET


def _training(
    found: DataSummary, lr: float, weight_decay: float, steps: int, why: str, **train: object
) -> list[Section]:
    batch_size = 16 if found.rows < SMALL_SET else 64 if found.rows < 50 * SMALL_SET else 256
    epochs = min(150, max(4, math.ceil(steps * batch_size / found.rows)))
    rate = {"optimizer": {"type": "adamw", "lr": lr, "weight_decay": weight_decay}, "schedule": "one_cycle"}
    return [
        Section(WHY_ONE_CYCLE, rate),
        Section(why, {"train": {**train, "epochs": epochs, "batch_size": batch_size}}),
    ]


def _forecast_layers(found: DataSummary) -> tuple[str, list[object]]:
    """For a forecast of all channels, each from its own past."""
    zeros = {"type": "time_dense", "init": "zeros"}
    linear = {"type": "time_dense", "season": found.starting_season} if found.starting_season else zeros
    start = "repeating the window's mean season" if found.starting_season else "repeating the last value"
    why = f"One linear map along time gives each column's forecast. It starts by {start}."
    if found.rows < FEWEST_FOR_HIDDEN_UNITS:
        return why, [linear]
    hidden = {"type": "time_dense", "steps": 128, "activation": "gelu", "name": "hidden"}
    correction = [hidden, dropout(0.2), zeros | {"name": "correction"}]
    both = {"type": "residual", "shortcut": [linear | {"name": "linear"}], "layers": correction}
    return f"{why} A small hidden layer beside it adds a correction.", [both]


def _forecast(found: DataSummary) -> list[Section]:
    length, channels = found.shape
    relative: dict[str, Any] = {"type": "reversible_norm", "centre": "last"}
    if channels > found.head.shape[1]:
        why, inputs = "One linear map then reads all the columns.", length * channels
        relative |= {"scale": False, "layers": [dense(init="zeros")]}
    else:
        why, relative["layers"] = _forecast_layers(found)
        inputs = length
    lr = min(0.03, float(f"{0.7 / inputs:.1g}"))
    return [
        layer_section(f"Each window is taken relative to its last value. {why}", relative),
        *_training(found, lr, 0.01, 2000, WHY_BEST_EPOCH),
    ]


def _autoencoder(found: DataSummary) -> list[Section]:
    length, channels = found.shape
    why = "A row that comes back badly through the narrow layer is an anomaly."
    if "window" in found.data:
        why += " `nnctl predict --stretches` lists them by their times, with those of frozen sensors."
        code = min(32, max(2, length * channels // 12))
        layers = [dense(128), dense(code, "linear", name="code"), dense(128), dense()]
    else:
        wide = _convolution(32, 5) | {"activation": "relu"}
        code_layer = _convolution(max(1, channels // 3), 5) | {"name": "code"}
        layers = [dropout(0.2), wide, code_layer, wide.copy(), {"type": "conv1d", "kernel": 1}]
    training = _training(found, 0.005, 0.01, 4000, WHY_BEST_EPOCH)
    return [layer_section(why, *layers), *training]


def _convolution(filters: int, kernel: int) -> dict[str, Any]:
    return {"type": "conv1d", "filters": filters, "kernel": kernel, "padding": "same"}


def _convolutional(found: DataSummary) -> list[Section]:
    """After the fully convolutional network of Wang, Yan and Oates (2017), with pooling for speed."""
    length = found.shape[0]
    sizes = [(32, 7), (32, 5), (64, 5), (64, 3)] if length >= SHORTEST_POOLED else [(64, 5), (64, 3), (64, 3)]
    pooled = max(2, math.ceil((length / 128) ** (1 / 3)))
    layers: list[object] = []
    for index, (filters, kernel) in enumerate(sizes):
        if index and length >= SHORTEST_POOLED:
            layers.append({"type": "avg_pool", "size": pooled, "padding": "same"})
            length //= pooled
        layers += [_convolution(filters, kernel), {"type": "batch_norm", "activation": "relu"}]
    why = "Convolutions find shapes along the steps"
    if "window" in found.data and found.head.predicts_quantities:
        sections = [layer_section(f"{why}.", *layers, dropout(0.1), dense())]
    else:
        sections = [
            layer_section(f"{why}, and their mean does not depend on where.", *layers, "global_avg_pool", dense())
        ]
    if found.head.classes:
        smoothed = {"loss": {"type": "cross_entropy", "label_smoothing": 0.1}}
        sections.append(
            Section("Smoothed labels keep the network from growing too sure of its training rows.", smoothed)
        )
    if not takes_a_series_ensemble(found):
        return sections + _training(found, 0.01, 0.1, 3000, WHY_BEST_EPOCH)
    why = "Several networks are averaged. Each validates on its own fold of the series, and keeps its best epoch."
    scaling = Section("Each channel is standardised.", {"data": {"normalize": found.data.get("normalize", "standard")}})
    return [scaling, *sections, *_training(found, 0.02, 0.1, 1900, why, ensemble=5)]


def series_model(found: DataSummary) -> list[Section]:
    """`found.shape` is (steps, channels)."""
    if found.head.forecasts:
        return _forecast(found)
    return _autoencoder(found) if found.head.reconstructs else _convolutional(found)
