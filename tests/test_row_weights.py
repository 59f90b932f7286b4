"""Row weights, against repeated rows and against scikit-learn."""

from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, fit, fit_table, same_weights, table_text, write_config, write_h5
from sklearn import metrics

import nnctl
from nnctl.api.data import import_data, read_options
from nnctl.api.evaluate import evaluate
from nnctl.data.conformal import ConformalScores
from nnctl.errors import InputError
from nnctl.events import ignore

RANDOM = np.random.default_rng(0)
A, B, NOISE = RANDOM.normal(size=(3, 150)).round(3)
COUNTS = RANDOM.integers(0, 5, 150)
TARGETS = {
    "regression": {"y": A + NOISE},
    "two classes": {"y": np.where(A + NOISE > 0.5, "yes", "no")},
    "three classes": {"y": np.digitize(A + NOISE, [-1, 1])},
    "multilabel": {"y": (A + NOISE > 0) * 1, "z": (B + NOISE > 0) * 1},
}


def write(path, **columns):
    Path(path).write_text(table_text(columns))


def numbers_in(result):
    if isinstance(result, dict):
        return [number for value in result.values() for number in numbers_in(value)]
    return [n for each in result for n in numbers_in(each)] if isinstance(result, list) else [result]


@pytest.mark.parametrize("task", TARGETS)
def test_whole_weights_train_and_score_like_repeated_rows(task):
    columns = {"a": A, "b": B, **TARGETS[task]}
    for name, rows in (("train", slice(100)), ("held", slice(100, None))):
        write(f"weighted_{name}.csv", **{key: values[rows] for key, values in columns.items()}, w=COUNTS[rows])
        write(f"copies_{name}.csv", **{key: values[rows].repeat(COUNTS[rows]) for key, values in columns.items()})
    keys = {"train": {"batch_size": "full", "epochs": 5, "dtype": "float64"}, "optimizer": {"type": "sgd", "lr": 0.3}}
    if task == "two classes":
        keys["loss"] = {"type": "cross_entropy", "class_weights": "balanced"}
        keys["train"]["threshold"] = "f1"

    def run(name, **data):
        files = {"path": f"{name}_train.csv", "validation": {"path": f"{name}_held.csv"}}
        return fit_table({**files, "y": list(TARGETS[task]), "normalize": "none", **data}, **keys)

    runs = run("weighted", weight="w"), run("copies")
    assert same_weights(*runs, 1e-10)
    assert runs[0]["baseline"] == pytest.approx(runs[1]["baseline"])
    ours, theirs = (evaluate(Path(each["run"])) | {"checkpoint": None, "rows": None} for each in runs)
    assert numbers_in(ours) == pytest.approx(numbers_in(theirs))


def test_fractional_weights_score_as_in_scikit_learn_and_only_eval_reads_them():
    y, weights = TARGETS["two classes"]["y"], RANDOM.uniform(0.001, 0.01, 150)
    write("table.csv", a=A, w=weights, y=y)
    write("plain.csv", a=A, y=y)
    run = Path(fit_table({"y": "y", "weight": "w"}, train={"ensemble": 2})["run"])
    p = nnctl.load(run).columns({"a": A})["p_yes"]
    scores, truth = evaluate(run, ["table.csv"]), y == "yes"
    expected = {
        "loss": metrics.log_loss(truth, p, sample_weight=weights),
        "auc": metrics.roc_auc_score(truth, p, sample_weight=weights),
        "average_precision": metrics.average_precision_score(truth, p, sample_weight=weights),
        "brier": metrics.brier_score_loss(truth, p, sample_weight=weights),
        "f1": metrics.f1_score(truth, p > 0.5, average="macro", sample_weight=weights),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    said = []
    assert evaluate(run, ["plain.csv"], listener=said.append)["accuracy"] == np.mean(truth == (p > 0.5))
    assert "its rows count equally" in str(said)


def test_the_unit_of_an_array_of_weights_does_not_matter_and_each_split_has_its_own():
    x, y = blobs()
    runs = []
    for unit in (1, 1e45):
        write_h5(arrays={"test/x": x[::9] + 1, "test/y": y[::9], "test/w": y[::9] + 1.0}, x=x, y=y, w=unit * (1.0 + y))
        runs.append(fit(data={"weight": "w"}))
    assert same_weights(*runs, 1e-6)
    assert np.sum(evaluate(Path(runs[1]["run"]))["confusion"]) == np.sum(y[::9] + 1)
    with pytest.raises(InputError, match="weights or groups, changed"):
        evaluate(Path(runs[0]["run"]))


def test_weights_come_from_any_container():
    x, y = np.stack([A, B], axis=1), A + NOISE
    np.savez("all.npz", inputs=x, price=y, w=COUNTS)
    for name, values in (("inputs", x), ("price", y), ("w", COUNTS)):
        np.save(name, values)
    write("table.csv", a=A, b=B, y=y, w=COUNTS)
    import_data(read_options(["table.csv"], ["data.weight=w"], ignore, y="y"), Path("imported.h5"))
    sources = [
        {"path": "table.csv", "y": "y", "weight": "w"},
        {"path": "all.npz", "weight": "w"},
        {"path": "inputs.npy", "y": "price.npy", "weight": "w.npy"},
        {"path": "imported.h5", "weight": "weight"},
    ]
    first, *others = (nnctl.train(write_config(data=data | {"validation": 0.0})) for data in sources)
    assert all(same_weights(first, other, 1e-5) for other in others)


def test_an_interval_covers_its_share_of_the_weight():
    is_noisy = np.arange(4000) % 5 == 0
    targets, weights = RANDOM.normal(size=4000) * np.where(is_noisy, 10, 1), np.where(is_noisy, 16, 1)
    predictions = RANDOM.normal(size=4000) / 1000
    widths = ConformalScores.fit(predictions, targets, weights).half_widths(predictions, 0.9)
    assert np.average(np.abs(targets) <= widths, weights=weights) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(
    ("weights", "name", "message"),
    [
        ([1] * 7 + [-2] * 143, "w", r"weight in row 7 \(counting from 0\) of column 'w' in table.csv is -2"),
        ([1] * 149 + [None], "w", "weight in row 149 .* is missing"),
        ([0] * 150, "w", "every weight in column 'w' in table.csv is 0"),
        ([1] * 149 + ["heavy"], "w", "'heavy'.* not a number"),
        ([1] * 150, "ww", "has no column 'ww'; did you mean 'w'"),
    ],
)
def test_bad_weights_are_refused(weights, name, message):
    write("table.csv", a=A, w=weights, y=B)
    with pytest.raises(InputError, match=message):
        fit_table({"y": "y", "weight": name})
