"""The rows on which intervals and thresholds are calibrated."""

import numpy as np
import pytest
from helpers import dense, fit, write_h5

from nnctl import load
from nnctl.errors import InputError
from nnctl.model import held_out

ROWS = 2000
X = np.random.default_rng(0).normal(size=(ROWS, 2)).astype("float32")
UNTRAINED = {"task": "regression", "layers": [dense(init="zeros")], "optimizer": {"lr": 0}}


def half_width(result):
    columns = load(result["run"]).columns(X[:1], interval=0.9)
    return float(columns["upper"][0] - columns["lower"][0]) / 2


@pytest.mark.parametrize("most_values", [ROWS, ROWS // 2])
def test_out_of_fold_rows_keep_their_own_weights(most_values, monkeypatch):
    monkeypatch.setattr(held_out, "MOST_VALUES", most_values)
    is_heavy = X[:, 0] > 0
    write_h5(x=X, y=np.where(is_heavy, 1, 100) * np.sign(X[:, 1]), w=np.where(is_heavy, 1e6, 1))
    result = fit(**UNTRAINED, data={"weight": "w", "validation": 0}, train={"ensemble": 5, "epochs": 1})
    assert half_width(result) == pytest.approx(1, abs=0.1)


def test_many_rows_are_thinned_evenly(monkeypatch):
    monkeypatch.setattr(held_out, "MOST_VALUES", 1)
    write_h5(x=X, y=np.arange(ROWS) * (-1.0) ** (np.arange(ROWS) // 4))
    result = fit(**UNTRAINED, data={"validation": 0}, train={"ensemble": 5, "epochs": 1})
    with pytest.raises(InputError, match="this run had 1,000"):
        load(result["run"]).columns(X[:1], interval=0.9995)
    assert half_width(result) == pytest.approx(0.9 * ROWS, rel=0.05)
