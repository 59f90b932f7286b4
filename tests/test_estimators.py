"""The scikit-learn estimators."""

import json
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import yaml
from helpers import TABLE, blobs, dense, nnctl, table_text
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from nnctl import Classifier, Regressor, load, train
from nnctl.api.init import init

X, Y = blobs()
FRAME = pd.DataFrame(TABLE)
QUICK = {"layers": [dense(16, "relu"), "dense"], "ensemble": 1, "epochs": 20, "lr": 0.03}
# docs/python.md lists these too.
EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": "repeating a row also changes the batches and the held-out rows",
}


@parametrize_with_checks([Classifier(**QUICK), Regressor(**QUICK)], expected_failed_checks=lambda _: EXCEPTIONS)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_without_arguments_it_is_what_init_writes_and_it_leaves_no_files(monkeypatch):
    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", "temporary")
    inputs = FRAME.drop(columns="kind")
    estimator = Classifier().fit(inputs, FRAME["kind"])
    assert [path.name for path in Path().rglob("*")] == ["temporary"]

    Path("table.csv").write_text(table_text())
    expected = load(train(yaml.safe_load(init(["table.csv"], ["kind"])))["run"]).probabilities("table.csv")
    assert estimator.predict_proba(inputs) == pytest.approx(expected, abs=1e-6)
    assert pickle.loads(pickle.dumps(estimator)).predict_proba(
        pl.DataFrame(inputs.to_dict("list"), nan_to_null=True)
    ) == pytest.approx(expected, abs=1e-6)

    estimator.save("model.safetensors")
    assert json.loads(nnctl("eval", "model.safetensors", "table.csv").stdout)["accuracy"] == estimator.score(
        inputs, FRAME["kind"]
    )


def test_pipelines_and_searches():
    pipeline = make_pipeline(StandardScaler(), Classifier(**QUICK))
    assert cross_val_score(pipeline, X, Y, cv=2).min() > 0.9
    search = GridSearchCV(Regressor(**QUICK), {"lr": np.array([1e-7, 0.03]), "settings": [{"optimizer.eps": 1e-7}]})
    assert search.set_params(cv=2).fit(X[Y == 0], X[Y == 0, 0]).best_params_["lr"] == 0.03


@pytest.mark.parametrize(
    "labels",
    [
        [2, -1, 10],
        [1.0, 2.0, 5.0],
        ["1", "10", "2"],
        ["NA", "null", "?"],
        ["true", "false", "true"],
        [True, False, False],
    ],
)
def test_labels_come_back_as_they_were_given(labels):
    y = np.array(labels)[Y]
    estimator = Classifier(**QUICK).fit(X, y)
    assert estimator.predict(X).dtype == y.dtype
    assert (estimator.predict(X) == y).mean() > 0.95
    assert (estimator.classes_[estimator.predict_proba(X).argmax(axis=1)] == y).mean() > 0.95


def test_sentences_sequences_intervals_and_several_targets():
    sentences = [
        f"the {thing} was {word} on day {day}" for day in range(30) for thing in "ab" for word in ("good", "awful")
    ]
    assert Classifier().fit(sentences, [1, 0] * 60).predict(["so good", "so awful"]).tolist() == [1, 0]
    recurrent = Classifier(**QUICK | {"layers": [{"type": "gru", "units": 8}, "dense"]})
    assert recurrent.fit(X.reshape(-1, 2, 2), Y).score(X.reshape(-1, 2, 2), Y) > 0.9
    regressor = Regressor(**QUICK).fit(X, X[:, :2] * 10)
    lower, upper = regressor.predict_interval(X, 0.8)
    assert regressor.score(X, X[:, :2] * 10) > 0.9
    assert ((lower < regressor.predict(X)) & (regressor.predict(X) < upper)).all()
