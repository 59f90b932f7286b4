"""Small networks that between them use every component, plug-ins too, for the gradient check."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnctl.nn.activations import ACTIVATIONS
from nnctl.nn.layers import LAYERS
from nnctl.nn.losses import LOSSES, Loss
from nnctl.nn.network import Network
from nnctl.nn.penalties import Regularization
from nnctl.ops.arrays import Batch, Shape

ROWS, CLASSES = 6, 3


@dataclass(frozen=True)
class Case:
    network: Network
    loss: Loss
    batch: Batch


def small_case(
    layers: list[dict[str, Any]], loss: object = "cross_entropy", shape: Shape = (5,), *, padded: bool = False
) -> Case:
    """The layers, under a dense one that classifies random rows."""
    stack = [LAYERS.read(keys) for keys in [*layers, {"type": "dense", "units": CLASSES}]]
    network = Network(stack, shape, "float64", padded=padded)
    network.initialize(0)
    x, y = (np.random.default_rng(0).normal(size=(ROWS, math.prod(shape))), np.eye(CLASSES)[np.arange(ROWS) % CLASSES])
    if padded:
        lengths = np.linspace(1, shape[0], ROWS)
        x.reshape(ROWS, *shape)[..., -1] = np.arange(shape[0]) < lengths[:, None]
    return Case(network, LOSSES.read(loss), Batch(x, y))


def all_cases() -> Iterator[tuple[str, Case]]:
    hidden = {"type": "dense", "units": 4, "activation": "sigmoid"}
    sparsity = {"target": 0.1, "weight": 3}
    for name, layer in LAYERS.with_plugins().items():
        if not layer.test_case:
            continue
        # Each layer follows one that learns, so that the gradient it passes back is checked too.
        shape, own = layer.test_case
        before: list[dict[str, Any]] = [
            {"type": "dense", "units": math.prod(shape)},
            {"type": "reshape", "shape": list(shape)},
        ]
        yield name, small_case([*before, {"type": name, **own}])
    for name, activation in ACTIVATIONS.with_plugins().items():
        yield name, small_case([hidden | {"activation": {"type": name, **activation.test_case}}])
    for name, loss in LOSSES.with_plugins().items():
        yield name, small_case([hidden], {"type": name, **loss.test_case})
    for name in Regularization.model_fields:
        yield name, small_case([hidden | {"regularization": {name: 0.1}}])
    yield "sparsity", small_case([hidden | {"sparsity": sparsity}])
    yield "activity", small_case([hidden | {"activation": "tanh", "activity": {"l1": 0.1, "l2": 0.1}}])
    convolution = {"type": "conv2d", "filters": 2, "kernel": 2}
    yield (
        "sparse_maps",
        small_case(
            [convolution | {"activation": "sigmoid", "sparsity": sparsity}, {"type": "dropout"}], shape=(4, 3, 2)
        ),
    )
    yield "contrast", small_case([convolution, convolution | {"contrast": 0.1, "padding": "same"}], shape=(5, 4, 1))
    deep = {"type": "conv2d", "filters": 32, "kernel": [5, 4], "padding": "same"}
    yield "winograd", small_case([deep, deep], shape=(7, 8, 1))
    yield "pooled_maps", small_case([convolution | {"activation": "relu"}, {"type": "max_pool"}], shape=(6, 5, 1))
    dilated = {"type": "conv1d", "filters": 4, "kernel": 2, "dilation": 2, "padding": "causal"}
    attention = {"type": "residual", "layers": [{"type": "layer_norm"}, {"type": "attention", "heads": 2}]}
    sequences: list[dict[str, Any]] = [
        hidden | {"flatten": False, "sparsity": sparsity},
        dilated,
        {"type": "batch_norm"},
        attention,
        {"type": "avg_pool", "padding": "same"},
        {"type": "gru", "units": 3, "return_sequences": True},
        {"type": "lstm", "units": 2, "bidirectional": True},
    ]
    yield "padding", small_case(sequences, shape=(7, 3), padded=True)
    halved = [convolution | {"stride": 2, "activation": "tanh"}]
    yield (
        "shortcut",
        small_case([convolution, {"type": "residual", "layers": halved, "shortcut": halved}], shape=(5, 5, 1)),
    )
    yield "dropconnect", small_case([hidden, hidden | {"dropconnect": 0.3}])
    yield "class_weights", small_case([hidden], {"type": "cross_entropy", "class_weights": {"a": 1, "b": 2, "c": 0.5}})
    yield "label_smoothing", small_case([hidden], {"type": "cross_entropy", "label_smoothing": 0.1})
