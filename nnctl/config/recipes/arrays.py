"""One network, for arrays, autoencoders and very small tables."""

import math

from nnctl.config.recipes.base import (
    LARGE_SET,
    SMALL_SET,
    WHY_BEST_EPOCH,
    DataSummary,
    Section,
    dense,
    dropout,
    layer_section,
)
from nnctl.config.recipes.images import convolutional, is_image


def _autoencoder(size: int) -> Section:
    code = min(32, max(1, round(size / 4)))
    width = min(256, max(32, 4 * size))
    why = (
        f"{size} values must pass through {code}, so only rows like the usual ones come back well. "
        "`nnctl predict` flags the others, and `--layer code` gives the learned features."
    )
    return layer_section(why, dense(width), dense(code, "linear", name="code"), dense(width), dense())


def _perceptron(size: int, rows: int) -> Section:
    if rows < SMALL_SET:
        why = f"{rows:,} rows of {size} inputs are few, so the network is small, with dropout against overfitting."
        return layer_section(why, dense(64), dropout(0.2), dense(64), dropout(0.1), dense())
    width = 128 if size < 100 else 256
    why = f"Two hidden layers suit {rows:,} rows of {size} inputs. Widen them if the training loss stays high."
    return layer_section(why, dense(width), dropout(0.05 if size < 100 else 0.2), dense(width), dense())


def one_network(found: DataSummary) -> list[Section]:
    size, has_images = math.prod(found.shape), is_image(found.shape)
    if found.head.reconstructs:
        layers = _autoencoder(size)
    else:
        layers = convolutional(found.shape) if has_images else _perceptron(size, found.rows)
    batch_size = 32 if found.rows < 5 * SMALL_SET else 128 if found.rows < LARGE_SET else 512
    steps = 4000 if has_images or found.rows < SMALL_SET else 15_000  # enough to converge, within bounds on the epochs
    epochs = min(30 if has_images else 100, max(4, math.ceil(steps * batch_size / found.rows)))
    rate = {"optimizer": {"type": "adam", "lr": 0.005}, "schedule": "one_cycle"}
    train = {"epochs": epochs, "batch_size": batch_size}
    return [
        layers,
        Section("The rate rises briefly and then falls, which needs little tuning.", rate),
        Section(WHY_BEST_EPOCH, {"train": train}),
    ]
