import json
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, blobs, dense, fit, network_of, outputs_of, same_weights, weights_of, write_config, write_h5
from matplotlib.image import imread

from nnctl.api.evaluate import evaluate
from nnctl.api.plot import plot_models
from nnctl.api.train import train
from nnctl.errors import InputError
from nnctl.model.trained import Model
from nnctl.reports.filters import filter_images, mosaic
from nnctl.runs.checkpoint import load_checkpoint
from nnctl.training.pretraining import stages
from nnctl.training.pretraining.inputs import random_patches
from nnctl.training.pretraining.whitening import Whitening

X, Y = blobs()
DIGITS = {"path": str(ROOT / "datasets/digits.h5")}
ONLY_PRETRAIN = {"epochs": 0}
SOFTMAX = dense(pretrain={"method": "supervised", "optimizer": "lbfgs", "epochs": 30})


def test_a_stage_equals_the_autoencoder_trained_by_itself():
    stage = {
        "sparsity": {"target": 0.2, "weight": 1},
        "regularization": {"l2": 0.01},
        "optimizer": "lbfgs",
        "epochs": 5,
    }
    data = DIGITS | {"validation": 0}
    pretrained = fit(data=data, layers=[dense(5, "sigmoid", pretrain=stage), dense()], train=ONLY_PRETRAIN)
    layers = [dense(5, "sigmoid", sparsity=stage["sparsity"]), dense(None, "sigmoid")]
    alone = fit(
        data=data,
        task="autoencoder",
        layers=layers,
        regularization={"l2": 0.01},
        optimizer="lbfgs",
        train={"epochs": 5},
    )
    assert (weights_of(pretrained)["dense_1.weight"] == weights_of(alone)["dense_1.weight"]).all()
    log = Path(pretrained["run"], "pretrain/dense_1.jsonl").read_text().splitlines()
    assert [json.loads(log[-1])[key] for key in ("epoch", "objective")] == [5, alone["last"]["objective"]]


@pytest.mark.parametrize(
    "stage",
    [
        {"method": "kmeans", "whiten": "zca"},
        {"method": "gmm", "epochs": 5},
        {"noise": 0.2, "optimizer": {"lr": 0.02}},
        {
            "noise": {"gaussian": 0.2},
            "whiten": "zca",
            "activity": {"l1": 0.01},
            "optimizer": {"lr": 0.02},
            "epochs": 30,
        },
    ],
)
@pytest.mark.parametrize(
    "first", [dense(40, "relu"), {"type": "conv2d", "filters": 8, "kernel": 4, "activation": "relu", "contrast": 0.01}]
)
def test_frozen_features_serve_a_linear_classifier(first, stage):
    stage = stage | ({"patches": 2000} if "kernel" in first else {})
    result = fit(data=DIGITS, layers=[first | {"pretrain": stage, "frozen": True}, SOFTMAX], train=ONLY_PRETRAIN)
    assert evaluate(Path(result["run"]))["accuracy"] > 0.9


@pytest.mark.parametrize("method", ["kmeans", "gmm"])
def test_each_unit_answers_for_one_cluster(method):
    result = fit(
        layers=[dense(3, "softmax", pretrain={"method": method}), dense()],
        data={"normalize": "none"},
        train=ONLY_PRETRAIN,
    )
    winners = (X @ weights_of(result)["dense_1.weight"] + weights_of(result)["dense_1.bias"]).argmax(1)
    assert len(set(zip(winners, Y, strict=True))) == len(set(winners)) == 3


def test_stages_stack_whatever_the_memory_and_frozen_applies_afterwards():
    layers = [
        dense(6, "sigmoid", pretrain={"batch_size": "full"}, frozen=True),
        dense(4, "tanh", pretrain={"optimizer": "lbfgs", "epochs": 3}),
        SOFTMAX,
    ]
    held, spooled = (fit(layers=layers, train={"epochs": 0, "memory": memory}) for memory in ("auto", "1KB"))
    assert same_weights(held, spooled)
    before, after = weights_of(held), weights_of(fit(layers=layers))
    assert (before["dense_1.weight"] == after["dense_1.weight"]).all()
    assert (before["dense_2.weight"] != after["dense_2.weight"]).any()


@pytest.mark.parametrize(
    ("main", "other", "count"),
    [
        ({}, None, 60),
        ({}, {"path": "data.h5"}, 60),
        ({}, {"path": ["data.h5", "more.h5"]}, 65),
        ({"classes": [0, 1]}, {"classes": [1, 2]}, 20 + 40),
    ],
)
def test_a_stage_sees_no_held_out_row(main, other, count, monkeypatch):
    numbered = np.arange(120.0)[:, None]
    write_h5(x=numbered, y=Y)
    write_h5("more.h5", x=numbered[:5] + 1000)
    seen, held_out = [], []

    def spy(stage, emit):
        seen.extend(value for x, _ in stage._rows.blocks() for value in x[:, 0])
        kept = stage._dataset.splits["train"].keep
        held_out.extend(np.flatnonzero(~kept & np.isin(Y, main.get("classes", Y))))

    monkeypatch.setattr(stages.PretrainingStage, "run", spy)
    fit(
        data={"validation": 0.25, "test": 0.25, **main},
        layers=[dense(2, pretrain={"data": other}), dense()],
        train=ONLY_PRETRAIN,
    )
    assert len(seen) == count
    assert not set(seen) & set(held_out)


def test_classes_keep_only_their_rows():
    write_h5(arrays={"test/x": X[::2] + 1, "test/y": Y[::2]}, x=X, y=Y)
    run = Path(fit(data={"classes": [2, 0]})["run"])
    assert [(scores["rows"], scores["classes"]) for scores in (evaluate(run), evaluate(run, ["data.h5"]))] == [
        (40, [0, 2])
    ] * 2
    assert evaluate(Path(fit(data={"classes": [1]}, task="autoencoder")["run"]), split="train")["rows"] == 36


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"method": "supervised"}, "only a dense layer at the end"),
        ({"method": "kmeans", "noise": 0.1}, "no use for noise"),
        ({"noise": 0.1, "optimizer": "lbfgs"}, "random noise"),
        ({"sparsity": {"target": 0.1, "weight": 1}}, "which relu does not give"),
        ({"data": {"x": "test/x"}}, "pretraining may not see"),
        ({"data": {"classes": [7]}}, "has the label '7'"),
        ({"method": "gmm"}, "200 clusters need more"),
    ],
)
def test_a_stage_that_cannot_work_is_refused_before_any_runs(stage, message):
    write_h5(arrays={"test/x": X + 1, "test/y": Y}, x=X, y=Y)
    with pytest.raises(InputError, match=message):
        fit(layers=[dense(200, "relu", pretrain=stage), dense()])
    assert not Path("runs").exists()


def test_whitening_decorrelates_and_is_absorbed():
    whitening = Whitening.fit([X[:50], X[50:]], 4, floor=1e-9)
    assert np.cov(whitening.apply(X).T, bias=True) == pytest.approx(np.eye(4), abs=1e-6)
    assert whitening.matrix == pytest.approx(whitening.matrix.T)
    weight, bias = whitening.absorbed(X[:4], X[5])
    assert X @ weight + bias == pytest.approx(whitening.apply(X) @ X[:4] + X[5])


def test_patches_are_windows_and_contrast_is_carried_into_the_network():
    images = np.random.default_rng(0).normal(size=(3, 4, 5, 2))
    windows = np.array([image[i : i + 3, j : j + 2].ravel() for image in images for i, j in np.ndindex(2, 4)])
    drawn = random_patches(iter([images[:1], images[1:]]), 3, (4, 5, 2), (3, 2, 2), 24, np.random.default_rng(0))
    assert (np.concatenate(list(drawn)) == windows).all()
    network = network_of([{"type": "conv2d", "filters": 1, "kernel": [3, 2], "contrast": 0.1}], (4, 5, 2))
    normalised = (windows - windows.mean(1, keepdims=True)) / np.sqrt(windows.var(1, keepdims=True) + 0.1)
    assert outputs_of(network, images).ravel() == pytest.approx(normalised @ network.values[:12])


def test_pretrained_weights_bring_their_preprocessing():
    source = fit()
    write_h5(x=X + 5, y=Y)

    def fine_tune(units=8, layer="dense_1", **data):
        init = {"checkpoint": source["run"], "layer": layer}
        return fit(layers=[dense(units, "tanh", name="code", init=init, frozen=True), dense()], data=data)

    result = fine_tune()
    assert (weights_of(result)["code.weight"] == weights_of(source, "best")["dense_1.weight"]).all()
    ours, theirs = (load_checkpoint(Path(each["checkpoint"])).preprocessing.inputs for each in (result, source))
    assert ours == theirs
    assert same_weights(result, train(Path(result["run"], "config.yaml")))
    for keys, message in [
        ({"normalize": "standard"}, "differently"),
        ({"units": 9}, "4 x 9, but"),
        ({"layer": "dense1"}, "did you mean"),
    ]:
        with pytest.raises(InputError, match=message):
            fine_tune(**keys)


def test_a_run_is_not_repeated_from_a_source_run_that_has_moved_on():
    source = fit(data={"validation": 0})
    layers = [dense(8, "tanh", init={"checkpoint": "runs/config"}), dense()]
    tuned = train(write_config("tuned.yaml", {"validation": 0}, layers=layers))
    train("config.yaml", ["train.epochs=4"], source["run"], resume=True)
    train("tuned.yaml", ["train.epochs=4"], resume=True)
    with pytest.raises(InputError, match=r"init.checksum: the weights in runs/config/1/best.* have changed"):
        train(Path(tuned["run"], "config.yaml"))


def test_filters_are_laid_out_as_images():
    result = fit(data=DIGITS, layers=[dense(5), dense()], train=ONLY_PRETRAIN)
    model = Model.restore(load_checkpoint(Path(result["checkpoint"])))
    weight = weights_of(result)["dense_1.weight"][:, 4].reshape(8, 8)
    picture = mosaic(filter_images(model, model.network.nodes[0]), columns=3)
    assert picture.shape == (19, 28, 1)
    assert picture[10:18, 10:18, 0] == pytest.approx(0.5 + 0.5 * weight / abs(weight).max())


def test_pictures_and_layer_statistics():
    sparse = Path(train(ROOT / "configs/sparse_autoencoder.yaml", ["train.epochs=1"])["run"])
    colour = Path(train(ROOT / "configs/features/colour.yaml", ["layers.0.pretrain.patches=500"])["run"])
    plot_models([sparse, colour], Path("all.png"), filters="", activations="", reconstructions=True)
    assert np.ptp(imread("all.png")[..., :3], axis=2).max() > 0.5
    with pytest.raises(InputError, match="did you mean 'code'"):
        plot_models([sparse], Path("none.png"), filters="cod")
    dead = fit(layers=[dense(4, "relu", init="zeros"), dense()], train=ONLY_PRETRAIN)
    first = evaluate(Path(dead["run"]), layers=True)["layers"]["dense_1"]
    assert (first["inactive"], first["gradient_norm"]) == (1, 0)


def test_a_source_run_may_not_have_learned_the_test_rows_and_its_outputs_keep_their_units():
    write_h5(x=X, y=10 * X[:, 0])
    init = {"checkpoint": fit(layers=[dense()], optimizer="lbfgs", train={"epochs": 20})["run"]}
    with pytest.raises(InputError, match="now held out for validation and test"):
        fit(layers=[dense(init=init)], data={"test": 0.2})
    write_h5(x=X[:40], y=10 * X[:40, 0])
    assert fit(layers=[dense(init=init)], train=ONLY_PRETRAIN)["val_rmse"] < 0.01
