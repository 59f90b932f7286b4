"""Layers on images and sequences, against plain loops."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, dense, fit, network_of, objective_of, outputs_of, same_weights, write_h5
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from nnctl.api.evaluate import evaluate
from nnctl.api.summary import summary
from nnctl.api.train import train
from nnctl.compiler.cpu import winograd
from nnctl.compiler.options import Options
from nnctl.data.augmentation import augmented
from nnctl.data.settings import Augment
from nnctl.errors import InputError
from nnctl.inspection import profiling
from nnctl.ops.windows import Window

RANDOM = np.random.default_rng(0)
IMAGES, LABELS = RANDOM.normal(size=(40, 6, 5, 2)).astype("float32"), np.arange(40) % 2
CONV = {"type": "conv2d", "filters": 3, "kernel": 3, "activation": "relu"}
WINOGRAD = Options(winograd_in_float64=True)
BATCH_NORM = {"type": "batch_norm"}


def pairs(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


GEOMETRY = {
    "size": pairs(1, 8),
    "window": pairs(1, 4),
    "stride": pairs(1, 4),
    "padding": st.sampled_from(["valid", "same"]) | pairs(0, 3),
    "rows": st.integers(1, 3),
}


def windows(size, window, stride, padding):
    """For each output pixel, the (place in the window, input pixel) pairs that are not padding."""
    counts, starts = [], []
    for axis in range(2):
        if padding == "same":
            counts.append(-(-size[axis] // stride[axis]))
            starts.append(-(max(0, (counts[-1] - 1) * stride[axis] + window[axis] - size[axis]) // 2))
        else:
            pad = 0 if padding == "valid" else padding[axis]
            counts.append((size[axis] + 2 * pad - window[axis]) // stride[axis] + 1)
            starts.append(-pad)
    assume(min(counts) > 0)
    found = {}
    for i, j in itertools.product(*map(range, counts)):
        pixels = {
            (r, s): (starts[0] + i * stride[0] + r, starts[1] + j * stride[1] + s) for r, s in np.ndindex(*window)
        }
        found[i, j] = {place: (h, w) for place, (h, w) in pixels.items() if 0 <= h < size[0] and 0 <= w < size[1]}
    return counts, found


def passes(layer, x, dy, compiled=False):
    """A layer's output and gradients, given its output's gradient. A dense layer before it exposes its input's."""
    rows, size = len(x), x[0].size
    network = network_of([dense(size), {"type": "reshape", "shape": list(x.shape[1:])}, layer], (rows,))
    network.values[...] = np.random.default_rng(1).normal(size=network.size)
    parameters = network.named(network.values)
    parameters["dense_1.weight"][...], parameters["dense_1.bias"][...] = x.reshape(rows, -1), 0
    y = outputs_of(network, np.eye(rows), compiled).copy()
    gradients = objective_of(
        network, "squared_error", np.eye(rows), y - rows * dy, compiled=compiled, options=WINOGRAD
    )[1]
    return (
        y,
        gradients.pop("dense_1.weight").reshape(x.shape),
        list(parameters.values())[2:],
        list(gradients.values())[1:],
    )


@given(**GEOMETRY, channels=pairs(1, 3), sequence=st.booleans(), compiled=st.booleans())
def test_convolution(size, window, stride, padding, rows, channels, sequence, compiled):
    layer = {"type": "conv2d", "filters": channels[1], "kernel": window, "stride": stride, "padding": padding}
    if sequence:
        size, window, stride = [1, size[1]], [1, window[1]], [1, stride[1]]
        padding = padding if isinstance(padding, str) else [0, padding[1]]
        layer |= {"type": "conv1d", "kernel": window[1], "stride": stride[1]}
        layer["padding"] = padding if isinstance(padding, str) else padding[1]
    counts, found = windows(size, window, stride, padding)
    x, dy = RANDOM.normal(size=(rows, *size, channels[0])), RANDOM.normal(size=(rows, *counts, channels[1]))
    y, dx, (w, b), (dw, db) = passes(layer, *((x[:, 0], dy[:, 0]) if sequence else (x, dy)), compiled)
    w = w.reshape(*window, *channels)
    expected_y, expected_dx, expected_dw = np.zeros_like(dy) + b, np.zeros_like(x), np.zeros_like(w)
    for (i, j), pixels in found.items():
        for place, (row, column) in pixels.items():
            expected_y[:, i, j] += x[:, row, column] @ w[place]
            expected_dx[:, row, column] += dy[:, i, j] @ w[place].T
            expected_dw[place] += x[:, row, column].T @ dy[:, i, j]
    for ours, expected in ((y, expected_y), (dx, expected_dx), (dw, expected_dw), (db, dy.sum((0, 1, 2)))):
        assert ours.ravel() == pytest.approx(expected.ravel(), abs=1e-10)


@settings(max_examples=12)
@given(size=pairs(1, 14), window=pairs(3, 5), padding=st.just("same") | pairs(0, 2), rows=st.integers(1, 3))
def test_winograds_convolution(size, window, padding, rows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "is_quicker", lambda *sizes: True)
        test_convolution.hypothesis.inner_test(
            size, window, [1, 1], padding, rows, [2, 1], sequence=False, compiled=True
        )


def test_winograds_rounding_is_slight():
    layers = [CONV | {"filters": 16, "activation": "tanh"}, {"type": "conv2d", "filters": 24, "kernel": 5}]
    x, y, gradients = RANDOM.normal(size=(32, 14, 14, 1)), RANDOM.normal(size=(32, 8, 8, 24)), {}
    for dtype in ("float32", "float64"):
        network = network_of(layers, x.shape[1:], dtype)
        gradients[dtype] = objective_of(network, "squared_error", x, y)[1]
    assert winograd.is_quicker(x, network.named(network.values)["conv2d_2.weight"], [Window(12, 5)] * 2)
    for name, exact in gradients["float64"].items():
        assert np.linalg.norm(gradients["float32"][name] - exact) < 1e-5 * np.linalg.norm(exact)


@given(**GEOMETRY, kind=st.sampled_from(["max_pool", "avg_pool"]))
def test_pooling(size, window, stride, padding, rows, kind):
    assume(isinstance(padding, str) or (np.array(padding) < window).all())
    counts, found = windows(size, window, stride, padding)
    x, dy = RANDOM.normal(size=(rows, *size, 2)), RANDOM.normal(size=(rows, *counts, 2))
    y, dx, _, _ = passes({"type": kind, "size": window, "stride": stride, "padding": padding}, x, dy)
    expected_dx = np.zeros_like(x)
    for (i, j), pixels in found.items():
        values = np.array([x[:, h, w] for h, w in pixels.values()])
        assert y[:, i, j] == pytest.approx(values.max(0) if kind == "max_pool" else values.mean(0))
        for value, (h, w) in zip(values, pixels.values(), strict=True):
            expected_dx[:, h, w] += dy[:, i, j] * (value == values.max(0) if kind == "max_pool" else 1 / len(values))
    assert dx == pytest.approx(expected_dx, abs=1e-10)


def test_one_winner_takes_a_tied_pools_gradient():
    dx = passes({"type": "max_pool", "size": 3}, np.ones((1, 3, 3, 1)), np.ones((1, 1, 1, 1)))[1]
    assert sorted(dx.ravel()) == [0] * 8 + [1]


def test_rearranging_layers():
    x = np.arange(24.0).reshape(2, 2, 3, 2)
    assert (
        outputs_of(network_of([{"type": "upsample", "size": [3, 2]}], (2, 3, 2)), x) == x.repeat(3, 1).repeat(2, 2)
    ).all()
    assert (outputs_of(network_of([{"type": "max_pool", "size": 3}], (6, 2)), x) == x.max(2)).all()
    assert outputs_of(network_of([{"type": "global_avg_pool"}], (2, 3, 2)), x) == pytest.approx(x.mean((1, 2)))
    for last, shape in (({"type": "flatten"}, (12,)), ({"type": "reshape", "shape": [4, 1, 3]}, (4, 1, 3))):
        assert (
            outputs_of(network_of([{"type": "upsample", "size": 1}, last], (2, 3, 2)), x) == x.reshape(2, *shape)
        ).all()


def test_batch_norm_uses_the_batch_in_training_and_its_averages_afterwards():
    network, x = network_of([BATCH_NORM | {"momentum": 1}], (6, 5, 2)), 5 + 3 * IMAGES.astype(float)
    centred = x - x.mean((0, 1, 2))
    assert objective_of(network, "squared_error", x, centred / np.sqrt(x.var((0, 1, 2)) + 1e-5))[0][0] < 1e-20
    assert outputs_of(network, x[:1]) == pytest.approx(centred[:1] / np.sqrt(x.var((0, 1, 2), ddof=1) + 1e-5))


def test_a_lone_last_row_joins_the_batch_before_it():
    write_h5(x=IMAGES[:17], y=LABELS[:17])
    result = fit(layers=[dense(4), BATCH_NORM | {"momentum": 1}, dense()], data={"validation": 0}, train={"epochs": 1})
    assert result["last"]["step"] == 1
    assert np.isfinite(result["loss"])


@pytest.mark.parametrize(
    ("stored", "data"),
    [
        (IMAGES.reshape(40, -1), {"shape": [6, 5, 2]}),
        (IMAGES.transpose(0, 3, 1, 2), {"layout": "channels_first"}),
        (IMAGES.transpose(0, 3, 1, 2).reshape(40, -1), {"layout": "channels_first", "shape": [2, 6, 5]}),
    ],
)
def test_other_arrangements_train_and_score_alike(stored, data):
    write_h5(x=IMAGES, y=LABELS)
    plain = fit(layers=[CONV, dense()])
    loss = evaluate(Path(plain["run"]), ["data.h5"])["loss"]
    write_h5(x=stored, y=LABELS)
    other = fit(layers=[CONV, dense()], data=data)
    assert same_weights(plain, other)
    assert evaluate(Path(other["run"]), ["data.h5"])["loss"] == loss
    assert evaluate(Path(other["run"]))["loss"] == evaluate(Path(other["run"]), split="validation")["loss"]


@pytest.mark.parametrize(
    ("x", "keys", "message"),
    [
        (IMAGES, {"layers": [CONV, CONV | {"kernel": 4}, dense()]}, "conv2d_2: its window of 4 x 4 .* input of 4 x 3"),
        (
            IMAGES,
            {"layers": [dense(4), CONV, dense()]},
            "conv2d_2: it needs height x width x channels, but its input is 4",
        ),
        (IMAGES, {"layers": [{"type": "residual", "layers": [CONV]}, dense()]}, "turn 6 x 5 x 2 into 4 x 3 x 3"),
        (IMAGES, {"layers": [{"type": "reshape", "shape": [7, 7]}, dense()]}, "49 values, .* has 60"),
        (IMAGES, {"layers": [{"type": "max_pool", "padding": 2}, dense()]}, "must be less than its size"),
        (IMAGES, {"layers": [BATCH_NORM, dense()], "train": {"batch_size": "full"}}, "statistics of a mini-batch"),
        (IMAGES, {"data": {"shape": [8, 8]}}, "data.shape: a row of 8 x 8 has 64 values"),
        (IMAGES.reshape(40, -1), {"data": {"augment": {"flip": True}}}, "need images or sequences"),
        (IMAGES.transpose(0, 3, 1, 2), {"layers": [CONV, dense()]}, "looks as if channels come first"),
    ],
)
def test_impossible_shapes_are_refused(x, keys, message):
    write_h5(x=x, y=LABELS)
    with pytest.raises(InputError, match=message):
        fit(**keys)


def test_augmentation_flips_and_shifts_by_seed_and_step():
    image = np.arange(1.0, 25).reshape(3, 4, 2)

    def drawn(step):
        return augmented(
            np.tile(image.ravel(), (300, 1)), image.shape, Augment(flip=True, shift=1), 0, step, 300, slice(300)
        )

    padded = [np.pad(each, [(1, 1), (1, 1), (0, 0)]) for each in (image, image[:, ::-1])]
    possible = {each[i : i + 3, j : j + 4].tobytes() for each in padded for i, j in np.ndindex(3, 3)}
    assert {row.tobytes() for row in drawn(1)} == possible
    assert (drawn(1) == drawn(1)).all()
    assert (drawn(1) != drawn(2)).any()


def test_only_training_rows_are_augmented():
    write_h5(x=IMAGES, y=LABELS)
    plain, changed = (fit(data=data, optimizer={"lr": 0}) for data in ({}, {"augment": {"shift": 1}}))
    assert plain["val_loss"] == changed["val_loss"]
    assert plain["loss"] != pytest.approx(changed["loss"])


def test_a_sequence_is_classified_by_its_frequency():
    y = np.arange(200) % 2
    write_h5(x=np.sin(np.arange(32) * (0.5 + y[:, None]) + RANDOM.uniform(0, 7, (200, 1))), y=y)
    layers = [CONV | {"type": "conv1d", "filters": 8}, {"type": "avg_pool"}, {"type": "global_avg_pool"}, dense()]
    assert fit(layers=layers, optimizer={"lr": 0.05})["val_accuracy"] == 1


def test_a_convolutional_autoencoder_and_the_digits_network_learn():
    same = {"type": "conv2d", "kernel": 3, "padding": "same"}
    layers = [
        same | {"filters": 8, "activation": "relu"},
        {"type": "max_pool"},
        {"type": "upsample"},
        same | {"activation": "sigmoid"},
    ]
    data = {"path": str(ROOT / "datasets/digits.h5")}
    assert (
        fit(task="autoencoder", data=data, layers=layers, loss="binary_cross_entropy", optimizer={"lr": 0.03})["val_r2"]
        > 0.5
    )
    assert evaluate(Path(train(ROOT / "configs/digits_cnn.yaml", ["train.epochs=4"])["run"]))["accuracy"] > 0.95


def test_summary_gives_sizes_and_times(monkeypatch):
    monkeypatch.setattr(profiling, "TIMING_SECONDS", 0)
    result = summary(ROOT / "configs/digits_cnn.yaml", timed=True, kernels=True)
    assert [layer["output_shape"] for layer in result["layers"]][2:4] == [[8, 8, 32], [4, 4, 32]]
    assert result["layers"][2]["flops"] == 2 * 64 * 9 * 16 * 32
    parts = result["timing"]["parts"]
    timed = {part["name"] for part in parts}
    assert [part["name"] for part in parts] == [
        name for name in (*(layer["name"] for layer in result["layers"]), "loss", "update") if name in timed
    ]
    assert {layer["name"] for layer in result["layers"] if layer["flops"]} <= timed
    assert sum(kernel["seconds"] for kernel in result["kernels"]) == pytest.approx(result["timing"]["seconds"])
    assert sum("product" in kernel["operations"] for kernel in result["kernels"]) >= 8
    assert sum(part["share"] for part in parts) == pytest.approx(1)


def test_images_as_targets_are_scaled_per_channel():
    write_h5(x=IMAGES, y=100 * IMAGES + 7)
    assert fit(layers=[{"type": "conv2d", "kernel": 1}], optimizer="lbfgs", train={"epochs": 20})["val_rmse"] < 0.01
