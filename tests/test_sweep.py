import json
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, dense, nnctl, write_config, write_h5

from nnctl.api.data import read_options
from nnctl.api.sweep import sweep
from nnctl.api.train import train
from nnctl.data.sources import open_splits
from nnctl.data.splits import draw_shares
from nnctl.errors import InputError
from nnctl.events import ignore

X, Y = blobs()
RATES = {"optimizer.lr": {"min": 1e-5, "max": 0.1, "log": True}}


@pytest.fixture(autouse=True)
def _data():
    write_h5(arrays={"x": X, "y": Y, "site": np.arange(120) % 10})


@pytest.mark.parametrize("split", ["stratified", {"group": "site"}, "tail"])
def test_folds_share_out_the_training_rows_and_never_touch_the_test_rows(split):
    folds = []
    for index in range(4):
        options = read_options(
            ["data.h5"], (), ignore, split=split, test=0.2, validation=0.25, fold={"index": index, "of": 4}
        )
        folds.append(draw_shares(open_splits(options, with_targets=True)[0]["train"], options.data, [0, 1, 2]))
    test, times_held = folds[0]["test"], sum(fold["validation"].astype(int) for fold in folds)
    assert (times_held + test).max() == 1
    for fold in folds:
        assert (fold["test"] == test).all()
        assert not (fold["train"] & (test | fold["validation"])).any()
        assert abs(fold["validation"].sum() - 22) <= 3
        if split == "tail":
            assert np.flatnonzero(fold["train"]).max() < np.flatnonzero(fold["validation"]).min()
    assert (times_held + test).all() == (split != "tail")


def test_a_grid_is_cross_validated_and_outlives_a_diverged_trial():
    block = {
        "folds": 3,
        "search": "grid",
        "metric": "val_loss",
        "parameters": {"optimizer.lr": [1e9, 0.01, 0.1], "seed": {"min": 1, "max": 2}},
    }
    result = sweep(write_config(layers=[dense()], loss="squared_error", optimizer="sgd", sweep=block))
    assert [trial["status"] for trial in result["trials"]] == ["complete"] * 4 + ["diverged"] * 2
    best, losses = result["best"], []
    for index in range(3):
        run = train(result["config"], ["data.validation=0.3", f"data.fold={{index: {index}, of: 3}}"])
        losses.append(run["val_loss"])
    assert (best["score"], best["deviation"]) == pytest.approx((statistics.mean(losses), statistics.stdev(losses)))
    assert best["parameters"]["optimizer.lr"] == 0.1
    with pytest.raises(InputError, match="another config"):
        sweep("config.yaml", ["train.epochs=4"])


def test_tpe_prunes_and_can_be_extended_in_a_database():
    config = write_config(sweep={"trials": 12, "metric": "val_loss", "parameters": RATES}, train={"epochs": 8})
    first = sweep(config, workers=1, storage="sqlite:///trials.db")
    assert {trial["status"] for trial in first["trials"]} == {"complete", "pruned"}
    more = sweep(config, ["sweep.trials=14"], workers=1, storage="sqlite:///trials.db")["trials"]
    assert len(more) == 14
    assert all(trial in more for trial in first["trials"])


def test_a_killed_sweep_goes_on_and_two_can_share_one():
    config = write_config(sweep={"search": "random", "trials": 8, "parameters": RATES}, train={"epochs": 60})
    command = [sys.executable, "-m", "nnctl", "sweep", config, "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not process.stderr.readline().startswith("trial 2/"):
            assert process.poll() is None
        process.kill()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        assert "trial 1/" not in nnctl("sweep", config, "--workers", "1").stderr
    assert json.loads(nnctl("sweep", config).stdout)["trials"] == sweep(config, out=Path("whole"))["trials"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sweep": {"parameters": {"data.split_seed": [1, 2]}}}, "cannot be swept"),
        ({"sweep": {"parameters": {"optimizer.rl": [1]}}}, r"config.yaml:\d+: optimizer.rl: unknown key"),
        ({"sweep": {"search": "grid", "parameters": RATES}}, "needs a list of choices"),
        ({"sweep": {"metric": "val_r2"}}, "has no val_r2"),
        ({"sweep": {}, "data": {"validation": 0, "test": 0.2}}, "ranked on validation rows"),
        ({}, "no `sweep` block"),
    ],
)
def test_mistakes_show_before_any_trial(keys, message):
    with pytest.raises(InputError, match=message):
        sweep(write_config(**keys))
    assert not Path("runs").exists()
