"""Prediction intervals cover what they promise."""

import numpy as np
import pytest
from helpers import dense, fit, fit_table, nnctl, write_h5

from nnctl import load
from nnctl.data.conformal import ConformalScores
from nnctl.errors import InputError


def prices(rows, seed):
    """The noise grows tenfold with the price."""
    random = np.random.default_rng(seed)
    x = random.uniform(1, 10, size=(rows, 1))
    return x, 1000 * x[:, 0] * (1 + 0.1 * random.normal(size=rows))


def test_cheap_and_dear_rows_are_both_covered():
    x, y = prices(6000, 0)
    write_h5(x=x, y=y)
    model = load(fit(layers=[dense()], optimizer="lbfgs", data={"validation": 0.5})["run"])
    x, y = prices(20_000, 1)
    columns = model.columns(x, interval=0.9)
    covered = (columns["lower"] <= y) & (y <= columns["upper"])
    assert covered.mean() == pytest.approx(0.9, abs=0.015)
    for part in (x[:, 0] < 3, x[:, 0] > 8):
        assert covered[part].mean() == pytest.approx(0.9, abs=0.03)
    assert np.mean((columns["upper"] - columns["lower"]) / x[:, 0]) == pytest.approx(2 * 1.645 * 100, rel=0.07)


def test_few_rows_cover_on_average():
    random = np.random.default_rng(0)
    predictions, targets = random.normal(size=(2, 2000))
    shares = []
    for _ in range(300):
        scores = ConformalScores.fit(*random.normal(size=(2, 19)))
        shares.append(np.mean(np.abs(targets - predictions) <= scores.half_widths(predictions, 0.9)))
    assert 0.9 <= np.mean(shares) <= 0.9 + 1 / (19 + 1)  # the bounds of split-conformal intervals


def test_too_few_rows_for_an_interval():
    run = fit_table({"y": "size", "validation": 0.1})["run"]
    done = nnctl("predict", run, "table.csv", "--interval", "0.95")
    assert (done.returncode, done.stdout) == (2, "")
    assert "needs at least 19 held-out rows, and this run had 12; ask for 0.923 or less" in done.stderr
    assert nnctl("predict", run, "table.csv", "--interval", "0.923").stdout.startswith("prediction,lower,upper\n")
    with pytest.raises(InputError, match="between 0 and 1"):
        load(run).columns("table.csv", interval=90)
    with pytest.raises(InputError, match="calibrated on validation rows"):
        load(fit_table({"y": "size", "validation": 0})["run"]).columns("table.csv", interval=0.5)


def test_each_of_several_targets_has_its_interval():
    columns = load(fit_table({"y": ["size", "weight"]})["run"]).columns(split="validation", interval=0.8)
    for name in ("size", "weight"):
        actual = columns[f"actual_{name}"]
        assert 0.7 < np.mean((columns[f"lower_{name}"] <= actual) & (actual <= columns[f"upper_{name}"])) <= 1
