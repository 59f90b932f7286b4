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
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from nnctl import Classifier, NnctlWarning, Regressor, load, train
from nnctl.api.init import init

X, Y = blobs()
FRAME = pd.DataFrame(TABLE)
QUICK = {"layers": [dense(16, "relu"), "dense"], "ensemble": 1, "epochs": 20, "lr": 0.03}
# docs/python.md lists these too.
EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": "repeating a row also changes the batches and the held-out rows",
    "check_sample_weight_equivalence_on_sparse_data": "as for dense data",
    "check_methods_subset_invariance": "float32 rounds a row by itself and a row among others differently",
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
        [2**62, 2**62 + 1, 0],
        np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "datetime64[D]"),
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


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "int64[pyarrow]"])
def test_nullable_labels_do_not_become_floats(dtype):
    y = pd.Series(Y == 0).astype(dtype)
    assert Classifier(**QUICK).fit(X, y).predict(X).dtype == (bool if dtype == "boolean" else np.int64)


def test_a_row_by_itself_gets_its_probabilities_up_to_rounding():
    estimator = Classifier(**QUICK).fit(X, Y)
    one_by_one = np.concatenate([estimator.predict_proba(row[None]) for row in X[:10]])
    assert one_by_one == pytest.approx(estimator.predict_proba(X)[:10], abs=1e-6)


@pytest.mark.parametrize("settings", [None, {"data.columns": {"c2": "number"}}])
def test_a_feature_that_counts_up_is_kept(settings):
    x, y = np.column_stack([np.arange(len(X)), X[:, 0]]), np.arange(len(X)) * 2.0
    assert Regressor(**QUICK, settings=settings).fit(x, y).score(x, y) > 0.95


def test_a_column_named_as_an_identifier_is_left_out():
    with pytest.warns(NnctlWarning, match="'user_id' is left out"):
        Classifier(**QUICK).fit(pd.DataFrame({"user_id": range(len(X)), "a": X[:, 0]}), Y)


def test_sparse_matrices_stand_for_their_dense_rows():
    pipeline = make_pipeline(TfidfVectorizer(), Classifier(**QUICK)).fit(
        ["a good day", "an awful day"] * 30, [1, 0] * 30
    )
    assert pipeline.predict(["so good", "so awful"]).tolist() == [1, 0]
    for x in (X, csr_array(X)):
        estimator = Classifier(**QUICK).fit(x, Y)
        assert estimator.score(x, Y) > 0.95
        assert estimator.predict_proba(csr_array(X)) == pytest.approx(estimator.predict_proba(X), abs=1e-6)


def test_several_labels_a_row():
    y = np.column_stack([Y == 0, Y != 1])
    assert (Classifier(**QUICK).fit(X, y).predict(X) == y).mean() > 0.95


def test_a_table_may_come_in_any_form():
    inputs = FRAME.drop(columns=["id", "kind"])
    columns = inputs.to_dict("list")
    expected = Classifier(**QUICK).fit(inputs, FRAME["kind"]).predict_proba(inputs)
    lazy = pl.LazyFrame(columns, nan_to_null=True)
    for x in (columns, inputs.to_dict("records"), inputs.to_numpy().tolist(), lazy):
        assert Classifier(**QUICK).fit(x, FRAME["kind"]).predict_proba(x) == pytest.approx(expected, abs=1e-6)
