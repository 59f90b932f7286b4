"""Several networks in one run, each validated on its own fold."""

import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import blobs, dense, fit, log_of, same_weights, weights_of, write_config, write_h5

from nnctl import load
from nnctl.api.evaluate import evaluate
from nnctl.api.export import export
from nnctl.api.gradcheck import gradcheck
from nnctl.api.report import report
from nnctl.api.summary import summary
from nnctl.api.train import train
from nnctl.config.loading import load_config
from nnctl.data.batches import Batches
from nnctl.data.folds import NO_FOLD
from nnctl.errors import InputError, StoppedError
from nnctl.events import CheckpointDue, ignore
from nnctl.execution import sizes
from nnctl.nn.network import Network
from nnctl.training.setup.assembly import set_up

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(150, 4)).astype("float32")
Y = (X[:, 0] * X[:, 1] + 0.5 * RANDOM.normal(size=150)).astype("float32")
LAYERS = [dense(16, "tanh"), dense()]


@pytest.fixture(params=["numpy", "compiled"])
def _either_way(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr(sizes, "NUMPY_LAYER", 1)


def folds_of(members=5, **data):
    return set_up(load_config(write_config(data=data, train={"ensemble": members}))[0], ignore)[1].folds


def member_logits(weights, scaled_x):
    hidden = np.tanh(scaled_x @ weights["dense_1.weight"] + weights["dense_1.bias"][:, None])
    return hidden @ weights["dense_2.weight"] + weights["dense_2.bias"][:, None]


def member_outputs(weights, scaled_x):
    return member_logits(weights, scaled_x)[..., 0]


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_probabilities_are_averaged_and_not_logits(loss):
    write_h5(x=X, y=Y > 0)
    keys = {"data": {"normalize": "none"}, "optimizer": {"lr": 0.3}, "loss": loss}
    result = fit(layers=LAYERS, train={"ensemble": 3, "epochs": 12, "monitor": "loss"}, **keys)
    logits = member_logits(weights_of(result, "best"), X).astype(float)
    odds = np.exp(logits[..., 1] - logits[..., 0] if loss == "cross_entropy" else logits[..., 0])
    expected = (odds / (1 + odds)).mean(axis=0)
    assert load(result["run"]).probabilities(X)[:, 1] == pytest.approx(expected, abs=1e-5)
    log_loss = -np.log(np.where(Y > 0, expected, 1 - expected)).mean()
    assert evaluate(Path(result["run"]), ["data.h5"])["loss"] == pytest.approx(log_loss, rel=1e-4)
    export(Path(result["run"]), Path("model.onnx"))
    (probabilities,) = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], {"x": X})
    assert probabilities[:, 1] == pytest.approx(expected, abs=1e-5)


@pytest.mark.usefixtures("_either_way")
def test_predictions_are_the_members_mean_and_validation_is_out_of_fold():
    write_h5(x=X, y=Y)
    keys = {"data": {"normalize": "none"}, "optimizer": {"lr": 0.1}, "task": "regression"}
    result = fit(layers=LAYERS, train={"ensemble": 5, "epochs": 12, "threads": 2}, **keys)
    outputs = member_outputs(weights_of(result, "best"), X)
    assert load(result["run"]).predict(X) == pytest.approx(outputs.mean(axis=0), abs=1e-5)
    out_of_fold = np.sqrt(np.mean((outputs[folds_of(), np.arange(150)] - Y) ** 2))
    assert result["val_rmse"] == pytest.approx(out_of_fold, rel=1e-5)
    scored = evaluate(Path(result["run"]))
    assert (scored["split"], scored["rows"], scored["rmse"]) == (
        "validation",
        150,
        pytest.approx(out_of_fold, rel=1e-5),
    )

    # Each member is kept at its own best epoch, so none is worse on its fold than at the end.
    folds, latest = folds_of(), member_outputs(weights_of(result), X)
    kept, final = ([np.mean((each[k] - Y)[folds == k] ** 2) for k in range(5)] for each in (outputs, latest))
    assert all(np.less_equal(kept, final))
    assert any(np.less(kept, final))


@pytest.mark.parametrize("batch_size", [16, "full"])
def test_a_member_learns_nothing_from_its_own_fold(batch_size):
    def trained(y):
        write_h5(x=X, y=y)
        train = {"ensemble": 5, "batch_size": batch_size}
        return weights_of(fit(layers=LAYERS, task="regression", data={"normalize": "none"}, train=train))[
            "dense_1.weight"
        ]

    plain = trained(Y)
    changed = trained(np.where(folds_of() == 2, Y + 10, Y))
    assert [np.array_equal(one, other) for one, other in zip(plain, changed, strict=True)] == [k == 2 for k in range(5)]


def test_filling_up_the_last_batch_changes_nothing(monkeypatch):
    write_h5(x=X, y=Y)
    keys = {"layers": [*LAYERS[:1], "dropout", dense()], "regularization": {"l2": 0.1}}
    filled = fit(**keys, train={"ensemble": 5, "dtype": "float64"})
    monkeypatch.setattr(Network, "has_only_row_losses", False)
    short = train("config.yaml")
    assert same_weights(filled, short, tolerance=1e-12)
    assert filled["last"] | {"seconds": 0} == pytest.approx(short["last"] | {"seconds": 0})


def test_folds_keep_classes_in_proportion_and_copies_groups_and_times_together():
    x, y = blobs(150)
    write_h5(x=x, y=y)
    assert {tuple(np.bincount(y[folds_of() == k])) for k in range(5)} == {(10, 10, 10)}
    assert np.bincount(folds_of(2))[[0, 1, NO_FOLD]].tolist() == [30, 30, 90]
    assert np.count_nonzero(folds_of(test=0.2) == NO_FOLD) == 30
    assert folds_of(split="tail", validation=0).tolist() == np.repeat([4, 3, 2, 1, 0], 30).tolist()
    write_h5(x=np.tile(x[::2], (2, 1)), y=np.tile(y[::2], 2))
    assert np.array_equal(*np.split(folds_of(), 2))
    groups = np.minimum(np.arange(150) // 3, 6)  # six small groups and a large one
    write_h5(arrays={"groups": groups}, x=x, y=y)
    folds = folds_of(split={"group": "groups"})
    assert set(folds) == set(range(5))
    assert all(len(set(folds[groups == group])) == 1 for group in range(7))


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("data", [{}, {"validation": 0.2}])
def test_resuming_and_threads_change_nothing(data):
    write_h5(x=X, y=Y)
    settings = {"ensemble": 3, "epochs": 6, "checkpoint_every": 7}
    keys = {"layers": [dense(16, "tanh"), "dropout", "batch_norm", dense()], "optimizer": {"lr": 0.1}, "data": data}
    whole = fit(train=settings | {"threads": 1}, **keys)
    due = iter(range(100))

    def stop(event):
        if isinstance(event, CheckpointDue) and next(due) == 3:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(StoppedError):
        train(write_config(train=settings | {"threads": 3}, **keys), out="run", listener=stop)
    resumed = train("config.yaml", out="run", resume=True)
    assert same_weights(whole, resumed)
    assert all(
        np.array_equal(values, weights_of(resumed, "best")[name]) for name, values in weights_of(whole, "best").items()
    )
    assert [line | {"seconds": 0} for line in log_of(whole)] == [line | {"seconds": 0} for line in log_of(resumed)]


def test_streamed_rows_keep_their_folds():
    x = np.arange(3000.0)[:, None] * np.ones(8)
    write_h5(x=x, y=np.arange(3000) % 3)
    model, dataset = set_up(
        load_config(write_config(data={"normalize": "none"}, train={"ensemble": 5, "memory": "30KB"}))[0], ignore
    )
    rows = dataset.splits["validation"]
    assert not rows.in_memory
    for seed in (None, 0):
        for batch in Batches(rows, model.encoder, model.head, 64, "float64", seed).epoch():
            assert np.array_equal(batch.folds[:, 0], dataset.folds[batch.x[:, 0].astype(int)])


def test_every_command_takes_an_ensemble():
    x, _ = blobs()
    run = Path(fit(train={"ensemble": 3})["run"])
    export(run, Path("model.onnx"))
    (probabilities,) = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], {"x": x})
    assert probabilities == pytest.approx(load(run).probabilities(x), abs=1e-6)
    assert gradcheck("config.yaml")["passed"]
    assert summary(run)["parameters"] == 4 * 8 + 8 + 8 * 3 + 3
    assert evaluate(run, layers=True)["layers"]["dense_1"]["weight_rms"] > 0
    report([run], Path("report.html"))
    assert "dense_1" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        (9, {}, "too few different rows for 5 folds .* remove train.ensemble"),
        (120, {"optimizer": "lbfgs"}, "lbfgs trains one network"),
        (120, {"layers": [dense(4, pretrain={}), dense()]}, "cannot be pretrained in an ensemble"),
    ],
)
def test_what_cannot_be_an_ensemble_is_refused(rows, keys, message):
    x, y = blobs(rows)
    write_h5(x=x, y=y)
    with pytest.raises(InputError, match=message):
        fit(train={"ensemble": 4}, **keys)
