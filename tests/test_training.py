"""Whole runs: what they learn, log and leave behind."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors
from helpers import ROOT, blobs, dense, fit, log_of, same_weights, weights_of, write_config, write_h5

from nnctl.api.evaluate import evaluate
from nnctl.api.summary import summary
from nnctl.api.train import train
from nnctl.errors import InputError, WorkError
from nnctl.events import EpochEnded
from nnctl.heads.classification import ClassificationMetrics
from nnctl.heads.metrics import area_under_roc
from nnctl.heads.multilabel import MultilabelMetrics
from nnctl.runs import checkpoint as checkpoint_format
from nnctl.runs.checkpoint import load_checkpoint

X, Y = blobs()
FAST = {"type": "adam", "lr": 0.05}


def scores_of(result, **keys):
    return evaluate(Path(result["checkpoint"]), **keys)


def starter(name):
    return scores_of(train(ROOT / "configs" / f"{name}.yaml"))


def test_starter_configs_learn():
    assert starter("digits_mlp")["accuracy"] >= 0.95
    assert starter("curve")["rmse"] < 0.25
    activations = starter("sparse_autoencoder")["mean_activation"]["code"]
    assert 0.08 < activations["min"] < activations["max"] < 0.12


def test_the_log_holds_means_over_rows_that_numpy_reproduces():
    keys = {"data": {"validation": 0, "normalize": "none"}, "regularization": {"l2": 0.1}, "layers": [dense()]}
    result = fit(**keys, optimizer={"type": "sgd", "lr": 0}, train={"epochs": 2, "batch_size": 50})
    weight = weights_of(result)["dense_1.weight"].astype(float)
    loss = np.mean(np.log(np.exp(X @ weight).sum(1)) - (X @ weight)[np.arange(120), Y])
    penalty = 0.05 * (weight**2).sum()
    expected = {"epoch": 2, "step": 6, "lr": 0, "loss": loss, "weight_penalty": penalty, "sparsity_penalty": 0}
    last = log_of(result)[-1]
    assert last == pytest.approx(expected | {"objective": loss + penalty, "seconds": last["seconds"]}, rel=1e-5)
    assert result["last"] == last


def test_a_seed_and_the_saved_config_repeat_a_run():
    first = fit(layers=[dense(8, "relu"), {"type": "dropout"}, dense()], schedule="cosine", data={"test": 0.2})
    assert same_weights(first, train(Path(first["run"], "config.yaml")))
    assert not same_weights(first, train("config.yaml", ["seed=1"]))


def test_regression_is_scored_in_the_targets_own_units():
    y = 1000 + 50 * X[:, 0]
    write_h5(x=X, y=y)
    result = fit(layers=[dense()], optimizer=FAST, data={"validation": 0})
    weights = weights_of(result)
    outputs = (X - X.mean(0)) / X.std(0) @ weights["dense_1.weight"][:, 0] + weights["dense_1.bias"]
    errors = outputs * y.std() + y.mean() - y
    expected = {"rmse": np.sqrt(np.mean(errors**2)), "mae": abs(errors).mean(), "r2": 1 - np.mean(errors**2) / y.var()}
    assert {name: scores_of(result)[name] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("y", "keys"),
    [
        (np.stack([Y == 0, Y > 0, Y < 2], 1), {}),
        (Y == 1, {"layers": [dense(8, "tanh"), dense(None, "sigmoid")]}),
        (Y, {"loss": "squared_error"}),
        (Y, {"loss": "binary_cross_entropy"}),
        (Y, {"optimizer": {"type": "sgd", "lr": 1}, "train": {"batch_size": "full", "epochs": 30}}),
    ],
)
def test_other_ways_to_classify(y, keys):
    write_h5(x=X, y=y)
    assert scores_of(fit(**{"optimizer": FAST, "train": {"epochs": 10}} | keys), split="train")["accuracy"] > 0.97


def test_a_softmax_on_the_last_layer_changes_nothing():
    assert same_weights(fit(layers=[dense()]), fit(layers=[dense(None, "softmax")]))


def test_balanced_class_weights_are_stored():
    write_h5(x=X, y=Y == 0)
    result = fit(loss={"type": "cross_entropy", "class_weights": "balanced"}, data={"validation": 0})
    assert load_checkpoint(Path(result["checkpoint"])).experiment.loss.class_weights == {"0": 0.75, "1": 1.5}


def test_each_row_counts_once_in_a_metric():
    metrics = ClassificationMetrics(["a", "b", "c"])
    for rows, right in [(256, 179), (256, 205), (10, 9)]:
        metrics.add(np.eye(3)[(np.arange(rows) >= right).astype(int)], np.eye(3)[[0] * rows])
    assert metrics.scores() == pytest.approx({"accuracy": 393 / 522, "f1": (2 * 393 / (393 + 522)) / 2})
    assert metrics.details()["confusion"][0] == [393, 129, 0]


def test_auc_and_multilabel_metrics():
    assert area_under_roc(np.array([0.1, 0.4, 0.4, 0.8]), np.array([False, False, True, True])) == 3.5 / 4
    assert area_under_roc(np.array([0.1]), np.array([True])) is None
    metrics = MultilabelMetrics(["0", "1"])
    metrics.add(np.array([[0.9, 0.2], [0.6, 0.7]]), np.array([[1, 0], [0, 1]]))
    assert metrics.scores() == pytest.approx({"accuracy": 0.5, "f1": (2 / 3 + 1) / 2})


def test_early_stopping_keeps_the_best_epoch_and_plateau_cuts_the_rate():
    write_h5(x=X, y=np.random.default_rng(0).integers(3, size=120))
    schedule = {"type": "plateau", "patience_epochs": 2, "gamma": 0.5}
    result = fit(optimizer=FAST, schedule=schedule, train={"epochs": 200, "early_stopping": {"patience": 5}})
    log = log_of(result)
    best = min(log, key=lambda line: line["val_loss"])
    assert result["best_epoch"] == best["epoch"] == len(log) - 5
    assert scores_of(result)["loss"] == pytest.approx(best["val_loss"])
    assert [line["lr"] / log[-5]["lr"] for line in log[-5:]] == [1, 1, 0.5, 0.5, 0.25]


def test_without_validation_best_is_last_and_zero_epochs_save_the_initial_weights():
    result = fit(data={"validation": 0})
    assert all((values == weights_of(result)[name]).all() for name, values in weights_of(result, "best").items())
    untrained = fit(train={"epochs": 0})
    assert log_of(untrained) == []
    assert not weights_of(untrained, "best")["dense_1.bias"].any()


def test_checkpoint_every_saves_in_mid_epoch():
    write_h5(x=X, y=Y)
    saved = []

    def watch(event):
        if isinstance(event, EpochEnded):  # before that epoch is saved
            saved.append(load_checkpoint(Path("out/last.safetensors")).progress["step"])

    train(write_config(train={"epochs": 2, "checkpoint_every": 5}), out=Path("out"), listener=watch)
    assert saved == [5, 10]


def test_divergence_stops_with_advice_and_keeps_the_last_good_checkpoint():
    write_h5(x=X, y=X[:, 0])
    with pytest.raises(WorkError, match=r"(?s)diverged at step \d+.*Lower optimizer.lr.*kept in"):
        fit(layers=[dense()], optimizer={"type": "sgd", "lr": 3}, train={"epochs": 100})
    last = load_checkpoint(Path("runs/config/1/last.safetensors"))
    assert last.progress["epoch"] == len(log_of({"run": "runs/config/1"})) > 0
    assert np.isfinite(last.tensors["dense_1.weight"]).all()


def test_runs_are_numbered_and_never_overwritten():
    assert [fit()["run"] for _ in range(2)] == ["runs/config/1", "runs/config/2"]
    Path("runs/config/10").mkdir()
    assert evaluate(Path("runs/config"))["checkpoint"] == "runs/config/2/best.safetensors"
    with pytest.raises(InputError, match="never overwritten"):
        train("config.yaml", out=Path("runs/config/1"))


def test_eval_refuses_changed_data_but_takes_it_when_given():
    result = fit()
    assert scores_of(result)["split"] == "validation"
    write_h5(x=X + 1e-3, y=Y)
    with pytest.raises(InputError, match="changed after this run"):
        scores_of(result)
    assert scores_of(result, data=["data.h5"])["rows"] == 120


def test_a_project_folder_can_move():
    Path("project").mkdir()
    write_h5("project/data.h5", x=X, y=Y)
    before = scores_of(train(write_config("project/c.yaml"), out=Path("project/run")))
    shutil.move("project", "moved")
    assert evaluate(Path("moved/run"))["loss"] == before["loss"]


def test_damaged_checkpoints_are_refused_saying_how(monkeypatch):
    path = Path(fit()["checkpoint"])
    whole = path.read_bytes()
    assert path.stat().st_mode == Path("config.yaml").stat().st_mode
    with safetensors.safe_open(path, "numpy") as file:
        assert json.loads(file.metadata()["preprocessing"])["classes"] == [0, 1, 2]
    for content, message in [(whole[:-5], "cut short"), (whole[:-1] + bytes([whole[-1] ^ 1]), "checksum")]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            load_checkpoint(path)
    path.write_bytes(whole)
    monkeypatch.setattr(checkpoint_format, "FORMAT", 0)
    with pytest.raises(InputError, match="newer format"):
        load_checkpoint(path)


def test_summary_of_a_config_and_of_its_checkpoint():
    run = Path(fit()["run"])
    for source in (Path("config.yaml"), run):
        result = summary(source)
        assert [(layer["output_shape"], layer["parameters"]) for layer in result["layers"]] == [([8], 40), ([3], 27)]
        assert (result["parameters"], result["flops"]) == (67, 2 * (32 + 24))


def test_auc_still_ranks_rows_whose_probabilities_have_saturated():
    x = np.linspace(-1, 1, 40)[:, None]
    write_h5(arrays={"test/x": x + 500, "test/y": x > 0}, x=x, y=x > 0)
    assert scores_of(fit(layers=[dense()], optimizer=FAST, train={"epochs": 20}))["auc"] == 1
