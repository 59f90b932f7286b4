"""Small networks that between them use every built-in part, for the gradient check."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnctl.core.activations import ACTIVATIONS
from nnctl.core.arrays import Shape
from nnctl.core.layers import LAYERS
from nnctl.core.losses import LOSSES, Loss
from nnctl.core.network import Network
from nnctl.core.penalties import Regularization
from nnctl.core.step.rounds import Batch

ROWS, CLASSES = 6, 3


@dataclass(frozen=True)
class Specimen:
    network: Network
    loss: Loss
    batch: Batch
    usual_rows: int = 0


def specimen(layers: list[dict[str, Any]], loss: object = "cross_entropy", shape: Shape = (5,)) -> Specimen:
    """The layers, under a dense one that classifies random rows."""
    network = Network([LAYERS.read(keys) for keys in [*layers, {"type": "dense", "units": CLASSES}]], shape, "float64")
    network.initialize(0)
    x, y = (np.random.default_rng(0).normal(size=(ROWS, math.prod(shape))), np.eye(CLASSES)[np.arange(ROWS) % CLASSES])
    return Specimen(network, LOSSES.read(loss), (x, y))


def specimens() -> Iterator[tuple[str, Specimen]]:
    hidden = {"type": "dense", "units": 4, "activation": "sigmoid"}
    sparsity = {"target": 0.1, "weight": 3}
    for name, layer in LAYERS.parts.items():
        # Each layer follows one that learns, so that the gradient it passes back is checked too.
        shape, own = layer.specimen
        before: list[dict[str, Any]] = [
            {"type": "dense", "units": math.prod(shape)},
            {"type": "reshape", "shape": list(shape)},
        ]
        yield name, specimen([*before, {"type": name, **own}])
    for name in ACTIVATIONS:
        yield name, specimen([hidden | {"activation": name}])
    for name in LOSSES:
        yield name, specimen([hidden], name)
    for name in Regularization.model_fields:
        yield name, specimen([hidden | {"regularization": {name: 0.1}}])
    yield "sparsity", specimen([hidden | {"sparsity": sparsity}])
    yield "activity", specimen([hidden | {"activation": "tanh", "activity": {"l1": 0.1, "l2": 0.1}}])
    maps = {"type": "conv2d", "filters": 2, "kernel": 2}
    yield (
        "sparse_maps",
        specimen([maps | {"activation": "sigmoid", "sparsity": sparsity}, {"type": "dropout"}], shape=(4, 3, 2)),
    )
    yield "contrast", specimen([maps, maps | {"contrast": 0.1, "padding": "same"}], shape=(5, 4, 1))
    deep = {"type": "conv2d", "filters": 12, "kernel": [5, 4], "padding": "same"}
    yield "winograd", replace(specimen([deep, deep], shape=(7, 8, 1)), usual_rows=64)
    yield "pooled_maps", specimen([maps | {"activation": "relu"}, {"type": "max_pool"}], shape=(6, 5, 1))
    yield "dropconnect", specimen([hidden, hidden | {"dropconnect": 0.3}])
    yield "class_weights", specimen([hidden], {"type": "cross_entropy", "class_weights": {"a": 1, "b": 2, "c": 0.5}})
    yield "label_smoothing", specimen([hidden], {"type": "cross_entropy", "label_smoothing": 0.1})
