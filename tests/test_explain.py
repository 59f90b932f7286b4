"""`explain` against scikit-learn's permutation importance."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import dense, fit, fit_table, nnctl, table_text, write_h5
from sklearn.dummy import DummyClassifier
from sklearn.inspection import permutation_importance
from sklearn.metrics import log_loss

from nnctl import load
from nnctl.errors import InputError

NAMES = ["noise", "town", "size", "age"]


def houses(rows, seed):
    random = np.random.default_rng(seed)
    noise, size, age = random.normal(size=(3, rows)).round(3)
    town = random.integers(4, size=rows)
    logits = 3 * size + 1.5 * np.array([-1, 1, -1, 1])[town] + 0.8 * age
    sold = np.where(random.logistic(size=rows) < logits, "yes", "no")
    columns = [noise, np.array(["Oslo", "Bern", "Rome", "Riga"])[town], size, age, sold]
    return {name: column.tolist() for name, column in zip([*NAMES, "sold"], columns, strict=True)}


def test_a_tables_columns_matter_as_scikit_learn_finds():
    Path("table.csv").write_text(table_text(houses(1500, 0)))
    new = houses(1000, 1)
    Path("new.csv").write_text(table_text(dict(reversed(new.items()))))
    run = fit_table({"y": "sold"}, layers=[dense()], optimizer="lbfgs", train={"epochs": 20})["run"]
    model = load(run)

    def score(_, x, y):
        return -log_loss(y, model.probabilities({name: x[:, index].tolist() for index, name in enumerate(NAMES)}))

    x = np.array([new[name] for name in NAMES], object).T
    theirs = permutation_importance(DummyClassifier(), x, new["sold"], scoring=score, n_repeats=15, random_state=0)
    ours = json.loads(nnctl("explain", run, "new.csv", "--repeats", 15).stdout)
    assert list(ours["importance"]) == ["size", "town", "age", "noise"]
    assert ours["importance"] == pytest.approx(dict(zip(NAMES, theirs.importances_mean, strict=True)), 0.1, 0.01)
    assert ours["loss"] == pytest.approx(-score(None, x, new["sold"]), rel=1e-4)
    assert model.explain("new.csv", repeats=15)["importance"] == pytest.approx(ours["importance"])
    assert model.explain("new.csv", repeats=15, seed=1)["importance"] != pytest.approx(ours["importance"])


@pytest.mark.parametrize("memory", ["auto", "20kB"])
def test_an_arrays_columns_matter_by_their_squared_weights(memory):
    """Shuffling a column of weight w adds 2 w² to the squared error. The loss is half that, over var(y)."""
    x = np.random.default_rng(0).uniform(size=(4000, 3))
    write_h5(x=x, y=x @ [1, 0, 2])
    run = fit(
        task="regression",
        layers=[dense()],
        optimizer="lbfgs",
        data={"test": 0.5},
        train={"epochs": 10, "memory": memory},
    )["run"]
    found = load(run).explain(rows=1500)
    assert (found["split"], found["rows"]) == ("test", 1500)
    assert found["importance"] == pytest.approx({"2": 4 / 5, "0": 1 / 5, "1": 0}, rel=0.1, abs=1e-4)


def test_a_sequences_channels_are_shuffled_whole():
    x = np.random.default_rng(0).normal(size=(600, 2, 8))
    write_h5(x=x, y=x[:, 1].sum(axis=1))
    layers = [{"type": "conv1d", "filters": 2, "kernel": 3}, {"type": "flatten"}, dense()]
    run = fit(layers=layers, optimizer="lbfgs", data={"layout": "channels_first"}, train={"epochs": 20})["run"]
    importance = load(run).explain()["importance"]
    assert list(importance) == ["1", "0"]
    assert importance["1"] > 20 * abs(importance["0"])


def test_one_row_cannot_be_shuffled():
    model = load(fit()["run"])
    with pytest.raises(InputError, match="at least 2 rows"):
        model.explain(write_h5("one.h5", x=np.zeros((1, 4)), y=[0]))
