"""What `train` and `runs` report, and what is said of a run that did not finish."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, fit, log_of, nnctl, write_h5

from nnctl.api.evaluate import evaluate
from nnctl.api.train import train

OVERFITS = {"optimizer": {"lr": 0.1}, "train": {"epochs": 12}}


@pytest.fixture(autouse=True)
def _random_labels():
    random = np.random.default_rng(0)
    write_h5(x=random.normal(size=(100, 6)), y=random.integers(2, size=100))


def assert_scores_are_the_checkpoints(result):
    scores = evaluate(Path(result["checkpoint"]), split="validation")
    assert (result["val_loss"], result["val_accuracy"]) == pytest.approx((scores["loss"], scores["accuracy"]), rel=1e-5)


@pytest.mark.parametrize("optimizer", [{"lr": 0.1}, "lbfgs"])
def test_the_result_has_the_scores_of_its_checkpoint(optimizer):
    first = fit(**OVERFITS | {"optimizer": optimizer})
    assert train("config.yaml", resume=True) == first
    longer = train("config.yaml", ["train.epochs=14"], resume=True)
    log = log_of(longer)
    for result, last in ((first, log[11]), (longer, log[13])):
        assert_scores_are_the_checkpoints(result)
        assert result["last"] == last
        assert result["val_loss"] < last["val_loss"]
        assert result["loss"] == log[result["best_epoch"] - 1]["loss"]


def test_the_result_of_no_epochs_has_no_last_line():
    result = fit(train={"epochs": 0})
    assert_scores_are_the_checkpoints(result)
    assert (result["best_epoch"], result["last"]) == (0, None)


def test_without_validation_rows_the_result_is_the_last_epochs():
    result = fit(data={"validation": 0})
    assert (result["best_epoch"], result["loss"]) == (3, log_of(result)[-1]["loss"])


def test_the_result_of_a_finished_run_of_format_1():
    shutil.copytree(ROOT / "tests/fixtures/format_1", "old")
    result = train("old/run/config.yaml", resume=True)
    assert_scores_are_the_checkpoints(result)
    assert result["last"] == log_of(result)[-1]


def test_the_table_shows_the_checkpoint_beside_the_last_epoch():
    result = fit(**OVERFITS)
    rows = [line.split() for line in nnctl("train", "config.yaml", "--resume", "--format", "table").stdout.splitlines()]
    assert ["epoch", str(result["best_epoch"]), "12"] in rows
