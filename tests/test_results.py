"""What `train` and `runs` report, and what is said of a run that did not finish."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, dense, fit, log_of, nnctl, write_h5

from nnctl import load
from nnctl.api.evaluate import evaluate
from nnctl.api.runs import list_runs
from nnctl.api.train import train
from nnctl.errors import InputError, NnctlWarning, WorkError
from nnctl.events import EpochEnded
from nnctl.runs import history
from nnctl.system.files import lines_from_the_end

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
    assert ["epoch", str(result["best_epoch"]), "12", "-"] in rows


@pytest.mark.parametrize("command", [["eval"], ["predict", "data.h5"], ["export", "-o", "model.onnx"], ["summary"]])
def test_a_command_says_that_the_newest_run_failed(command):
    fit()
    with pytest.raises(WorkError):
        fit(layers=[dense()], loss="squared_error", optimizer={"type": "sgd", "lr": 1e20})
    done = nnctl(command[0], "runs/config", *command[1:])
    assert done.returncode == 0
    assert "the newest run, runs/config/2, failed, and has no checkpoint; using runs/config/1/best" in done.stderr
    with pytest.raises(InputError, match="the run runs/config/2 failed"):
        load("runs/config/2")


def test_python_warns_of_a_run_that_was_killed_or_is_running():
    run = Path(fit()["run"])
    with warnings.catch_warnings(action="error"):
        load("runs/config")
    (run / "status").unlink()
    with pytest.warns(NnctlWarning, match="runs/config/1, was killed, so its checkpoint is only the best so far"):
        load("runs/config")
    with pytest.warns(NnctlWarning, match="runs/config/2, is still running"):
        train("config.yaml", listener=lambda event: isinstance(event, EpochEnded) and load("runs/config"))


def summary_from_the_log(run, best_epoch):
    log = log_of({"run": run})
    scores = {key: value for key, value in log[best_epoch - 1].items() if key == "loss" or key.startswith("val_")}
    return {"epochs": len(log), "best_epoch": best_epoch, "seconds": sum(line["seconds"] for line in log), **scores}


def listed(folder="runs"):
    (summary,) = list_runs(Path(folder))["runs"]
    return {key: value for key, value in summary.items() if key not in ("run", "status")}


def spoil_the_first_line(run):
    """Whoever reads the whole log fails on it."""
    log = Path(run, "metrics.jsonl")
    log.write_bytes(b"?" + log.read_bytes()[1:])


@pytest.mark.parametrize("is_killed", [False, True])
def test_runs_are_listed_without_reading_their_whole_log(is_killed):
    fit(**OVERFITS)
    result = train("config.yaml", ["train.epochs=14"], resume=True)
    log = Path(result["run"], "metrics.jsonl")
    if is_killed:  # the log has run ahead of the checkpoints, and ends in half a line
        log.write_text(log.read_text() + json.dumps(result["last"] | {"epoch": 15}) + "\n")
    expected = summary_from_the_log(result["run"], result["best_epoch"])
    log.write_text(log.read_text() + '{"epoch": 16, "st' * is_killed)
    spoil_the_first_line(result["run"])
    assert listed() == pytest.approx(expected)


def test_a_run_without_its_checkpoints_is_listed_from_its_log():
    result = fit(**OVERFITS)
    for checkpoint in Path(result["run"]).glob("*.safetensors"):
        checkpoint.unlink()
    assert listed() == pytest.approx(summary_from_the_log(result["run"], result["best_epoch"]))


def test_a_long_run_of_format_1_is_listed_without_its_time(monkeypatch):
    shutil.copytree(ROOT / "tests/fixtures/format_1", "old")
    best = min(log_of({"run": "old/run"}), key=lambda line: line["val_loss"])
    expected = summary_from_the_log("old/run", best["epoch"])
    assert listed("old") == pytest.approx(expected)
    monkeypatch.setattr(history, "MOST_EPOCHS_SUMMED", 1)
    spoil_the_first_line("old/run")
    assert listed("old") == expected | {"seconds": None}


@pytest.mark.parametrize("block_bytes", [1, 2, 3, 5, 100])
@pytest.mark.parametrize("rest", [b"", b"half a li"])
def test_lines_are_read_from_the_end_across_blocks(block_bytes, rest):
    Path("lines").write_bytes(b"one\n\na longer one\n3\n" + rest)
    assert list(lines_from_the_end(Path("lines"), block_bytes)) == [b"3\n", b"a longer one\n", b"\n", b"one\n"]
