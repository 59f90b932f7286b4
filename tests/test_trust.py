"""Baselines, thresholds and calibrated probabilities, against hand calculations and scikit-learn."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import ROOT, blobs, dense, fit, fit_table, nnctl, write_h5
from sklearn import metrics

from nnctl import NnctlWarning, load
from nnctl.api.evaluate import evaluate
from nnctl.api.export import export
from nnctl.api.report import report
from nnctl.api.train import train
from nnctl.errors import InputError
from nnctl.events import ignore
from nnctl.heads.metrics import average_precision, best_f1_threshold

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3000, 3)).astype("float32")
CHANCE = 1 / (1 + np.exp(2.5 - 1.5 * X[:, 0]))
RARE = (RANDOM.random(len(X)) < CHANCE).astype(int)
LOGISTIC = {"layers": [dense()], "optimizer": "lbfgs", "data": {"validation": 0.2, "test": 0.2}}


def rare_class_run(loss="cross_entropy", **train):
    write_h5(x=X, y=RARE)
    return fit(loss=loss, train={"epochs": 20, **train}, **LOGISTIC)


def notices_of(function, *arguments, **options):
    events = []
    result = function(*arguments, listener=events.append, **options)
    return result, " ".join(getattr(event, "text", "") for event in events)


def test_the_baseline_is_the_training_mean_and_needs_no_training_data():
    y = 100 + 10 * X[:, 0] + X[:, 1] ** 2
    write_h5(x=X[:300], y=y[:300])
    result = fit(task="regression", optimizer="lbfgs")
    model = load(result["run"])
    mean = model.columns(split="train")["actual"].mean()
    validation = model.columns(split="validation")["actual"]
    assert result["baseline"]["val_mae"] == pytest.approx(np.abs(validation - mean).mean(), rel=1e-4)
    Path("data.h5").unlink()
    scores, said = notices_of(evaluate, Path(result["run"]), [write_h5("new.h5", x=X[300:], y=y[300:] + 1)])
    assert scores["baseline"]["rmse"] == pytest.approx(np.sqrt(np.mean((y[300:] + 1 - mean) ** 2)), rel=1e-5)
    assert "baseline" not in said


def test_the_baseline_class_is_the_commonest_in_training():
    run = Path(rare_class_run()["run"])
    share = load(run).columns(split="train")["actual"].mean()
    baseline = evaluate(run, [write_h5("new.h5", x=X[:4] + 1, y=[1, 1, 1, 0])])["baseline"]
    brier = (3 * (1 - share) ** 2 + share**2) / 4
    expected = {"accuracy": 0.25, "f1": 0.2, "auc": 0.5, "f1_positive": 0, "average_precision": 0.75, "brier": brier}
    assert baseline == pytest.approx(expected)


def test_a_model_that_loses_to_the_baseline_is_told_on():
    write_h5(x=X[:200], y=X[200:400, 0])
    with pytest.warns(NnctlWarning, match="does not beat the baseline: its val_rmse"):
        run = Path(fit(task="regression", train={"epochs": 0})["run"])
    assert "does not beat the baseline: its rmse" in notices_of(evaluate, run)[1]
    report([run], Path("report.html"))
    assert "does not beat the baseline" in Path("report.html").read_text()


def test_a_run_of_format_1_has_a_baseline_while_it_has_its_data():
    shutil.copytree(ROOT / "tests/fixtures/format_1_stopped", ".", dirs_exist_ok=True)
    model = load("run", ignore)
    errors = model.columns(split="test")["actual"] - model.columns(split="train")["actual"].mean()
    assert evaluate(Path("run"))["baseline"]["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-5)
    with pytest.raises(InputError, match=r"is from nnctl 0\.1\.0"):
        model.columns("new.csv", interval=0.9)
    Path("table.csv").rename("moved.csv")
    scores, said = notices_of(evaluate, Path("run"), ["moved.csv"])
    assert "baseline" not in scores
    assert "there is no baseline" in said


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_and_the_best_threshold_with_ties(seed):
    random = np.random.default_rng(seed)
    scores = random.integers(12, size=60) / 11
    positive = random.random(60) < scores
    assert average_precision(scores, positive) == pytest.approx(metrics.average_precision_score(positive, scores))
    best = max(metrics.f1_score(positive, scores >= each) for each in set(scores))
    assert metrics.f1_score(positive, scores >= best_f1_threshold(scores, positive)) == pytest.approx(best)


@pytest.mark.parametrize("threshold", [None, 0.3, "f1"])
@pytest.mark.parametrize("loss", ["cross_entropy", {"type": "binary_cross_entropy", "class_weights": "balanced"}])
def test_predict_eval_and_onnx_decide_alike(loss, threshold):
    result = rare_class_run(loss, threshold=threshold)
    run = Path(result["run"])
    model = load(run)
    columns = model.columns(split="validation")
    actual, predicted, p = columns["actual"], columns["prediction"], columns["p_1"]
    expected = {
        "f1": metrics.f1_score(actual, predicted, average="macro"),
        "f1_positive": metrics.f1_score(actual, predicted),
        "brier": metrics.brier_score_loss(actual, p),
        "average_precision": metrics.average_precision_score(actual, p),
    }
    scores = evaluate(run, split="validation")
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert result["val_f1"] == pytest.approx(expected["f1"])
    if threshold:
        assert (predicted == (p >= scores["threshold"])).all()
    if threshold == "f1":
        precision, recall, _ = metrics.precision_recall_curve(actual, p)
        assert scores["f1_positive"] == pytest.approx(np.max(2 * precision * recall / (precision + recall + 1e-12)))
    export(run, Path("model.onnx"))
    labels, probabilities = onnxruntime.InferenceSession("model.onnx").run(None, {"x": X})
    assert (labels == model.predict(X)).all()
    assert probabilities == pytest.approx(model.probabilities(X), abs=1e-5)


def test_class_weights_move_decisions_but_not_probabilities():
    plain = load(rare_class_run()["run"])
    weighted = load(rare_class_run({"type": "cross_entropy", "class_weights": "balanced"})["run"])
    assert np.abs(weighted.probabilities(X)[:, 1] - CHANCE).mean() < 0.02
    assert weighted.predict(X).mean() > 3 * plain.predict(X).mean()
    assert weighted.predict(X, threshold=0.5).mean() == pytest.approx(plain.predict(X).mean(), abs=0.02)


def test_probabilities_of_three_weighted_classes_are_their_shares():
    write_h5(x=X[:1000], y=np.repeat([0, 1, 2], [700, 200, 100]))
    result = fit(loss={"type": "cross_entropy", "class_weights": {1: 2, 2: 30}}, train={"epochs": 20}, **LOGISTIC)
    model = load(result["run"])
    assert model.probabilities(X).mean(axis=0) == pytest.approx([0.7, 0.2, 0.1], abs=0.02)
    assert (model.predict(X) == 2).mean() > 0.99


def test_a_resumed_run_chooses_its_threshold_anew():
    write_h5(x=X, y=RARE)
    whole = fit(train={"threshold": "f1", "epochs": 2})
    part = fit(train={"threshold": "f1", "epochs": 1})
    resumed = train("config.yaml", ["train.epochs=2"], part["run"], resume=True)
    assert resumed["val_f1"] == whole["val_f1"]
    assert evaluate(Path(resumed["run"]))["threshold"] == evaluate(Path(whole["run"]))["threshold"]


def test_the_command_line_takes_a_threshold_and_a_split():
    run = rare_class_run()["run"]
    done = nnctl("predict", run, "--split", "test", "--threshold", "f1", "--keep", "row", "--format", "jsonl")
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    numbers = [row["row"] for row in rows]
    assert list(rows[0]) == ["row", "prediction", "p_0", "p_1", "actual"]
    assert len(rows) == 600
    assert [row["actual"] for row in rows] == RARE[numbers].tolist()
    assert [row["prediction"] for row in rows] == load(run).predict(X[numbers], threshold="f1").tolist()
    assert "takes no DATA" in nnctl("predict", run, "data.h5", "--split", "test").stderr


def test_an_ensembles_validation_rows_are_predicted_out_of_fold():
    write_h5(x=X[:300], y=X[:300, 0] ** 2)
    result = fit(task="regression", train={"ensemble": 3}, data={"validation": 0})
    columns = load(result["run"]).columns(split="validation", interval=0.9)
    assert np.abs(columns["prediction"] - columns["actual"]).mean() == pytest.approx(result["val_mae"], rel=1e-4)


@pytest.mark.parametrize(
    ("y", "keys", "message"),
    [
        (blobs()[1], {"train": {"threshold": 0.3}}, "for two classes, but there are 3"),
        (blobs()[0][:, 0], {"train": {"threshold": 0.3}}, "needs two classes, but the task is regression"),
        (blobs()[1] > 0, {"train": {"threshold": 1.5}}, "a probability from 0 to 1, or f1"),
        (blobs()[1] > 0, {"train": {"threshold": "f1"}, "data": {"validation": 0}}, "set data.validation"),
    ],
)
def test_a_threshold_that_cannot_work_is_refused_before_training(y, keys, message):
    write_h5(x=blobs()[0], y=y)
    with pytest.raises(InputError, match=message):
        fit(**keys)


def test_options_that_do_not_suit_the_model_are_refused():
    write_h5(x=X[:200], y=RARE[:200])
    model = load(fit(data={"validation": 0})["run"])
    for options, message in [
        ({"threshold": 2}, "no probability"),
        ({"threshold": "f1"}, "train again with data.validation"),
        ({"interval": 0.9}, "predicts numbers"),
        ({"threshold": 0.5, "layer": "dense_1"}, "no threshold"),
        ({"split": "train"}, "either rows or a split"),
    ]:
        with pytest.raises(InputError, match=message):
            model.columns(X, **options)


def test_the_report_has_the_curves_and_the_importance_of_columns():
    report([Path(fit_table()["run"]), Path(rare_class_run()["run"])], Path("report.html"))
    page = Path("report.html").read_text()
    for caption in ("ROC curve", "precision against recall", "calibration"):
        assert f"{caption} for class 1" in page
        assert f"{caption}, all classes pooled" in page
    assert page.count("column importance") == 2
    assert "f1 of class 1" in page


@pytest.mark.parametrize(
    ("task", "y", "score", "expected"),
    [
        ("multilabel", X[:200, :2] > 1, "accuracy", (X[:200, :2] <= 1).all(axis=1).mean()),
        ("autoencoder", RARE[:200], "rmse", np.sqrt(X[:200].var(axis=0).mean())),
    ],
)
def test_the_baselines_of_labels_and_of_reconstructions(task, y, score, expected):
    write_h5(x=X[:200], y=y)
    result = fit(task=task, data={"validation": 0})
    assert result["baseline"] is None
    assert evaluate(Path(result["run"]))["baseline"][score] == pytest.approx(expected, rel=1e-5)
    assert len(load(result["run"]).explain()["importance"]) == 3
