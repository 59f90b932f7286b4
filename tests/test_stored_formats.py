"""Runs and imports that earlier versions wrote. Each expected.json holds what the writing version computed.

In tests/fixtures, format_1_stopped and format_2 were stopped in the middle of the second of four epochs.
"""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import ROOT, dense, table_text

from nnctl import load
from nnctl.api.data import import_data, info, read_options
from nnctl.api.evaluate import evaluate
from nnctl.api.train import train
from nnctl.errors import InputError
from nnctl.events import ignore
from nnctl.nn.optimizers import OPTIMIZERS, State
from nnctl.runs.migration import migrated_tensors

FIXTURES = ["format_1_stopped", "format_2"]


def copy_fixture(name):
    shutil.copytree(ROOT / "tests/fixtures" / name, ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize("name", FIXTURES)
def test_a_stored_run_predicts_and_scores_as_it_did(name):
    expected = copy_fixture(name)
    assert load("run", ignore).predict("new.csv") == pytest.approx(expected["predictions"], rel=1e-5)
    assert evaluate(Path("run"))["rmse"] == pytest.approx(expected["test_rmse"], rel=1e-5)


@pytest.mark.parametrize("name", FIXTURES)
def test_a_stored_run_resumes_to_the_end_that_it_would_have_had(name):
    expected = copy_fixture(name)["uninterrupted"]
    last = train("run/config.yaml", out="run", listener=ignore, resume=True)["last"]
    assert {key: last[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert evaluate(Path("run"))["split"] == "test"


@pytest.mark.parametrize(
    ("optimizer", "stored"),
    [
        ({"type": "sgd", "momentum": 0.5}, {"velocity": 2}),
        ({"type": "adagrad"}, {"squares": 4}),
        ({"type": "rmsprop", "momentum": 0.5}, {"squares": 4, "velocity": 1}),
        ({"type": "adam", "betas": [0.8, 0.95]}, {"gradients": 2, "squares": 4}),
        ({"type": "adamw"}, {"gradients": 2, "squares": 4}),
    ],
)
def test_an_optimizers_state_of_format_1_becomes_todays(optimizer, stored):
    """`stored` is what format 1 held after one step on a gradient of 2."""
    optimizer = OPTIMIZERS.read(optimizer)
    state = {name: np.zeros(1) for name in optimizer.state_names()}
    optimizer.direction(np.full(1, 2.0), State(**state), 1)
    tensors = {f"state/{name}/w": np.full(1, float(value)) for name, value in stored.items()}
    expected = {f"state/{name}/w": pytest.approx(values) for name, values in state.items()}
    assert migrated_tensors(tensors, optimizer, "state/") == expected


def test_a_table_that_was_imported_in_format_1_trains_like_its_source():
    copy_fixture("format_1_stopped")
    kinds = {"day": "category", "zip": "number", "garden": "category"}  # as format 1 took them
    config = {"layers": [dense()], "optimizer": "lbfgs", "regularization": {"l2": 0.01}, "train": {"dtype": "float64"}}
    imported, source = (
        load(train({"data": {"validation": 0, **data}, **config}, listener=ignore)["run"], ignore)
        for data in ({"path": "imported.h5"}, {"path": "table.csv", "y": "price", "columns": kinds})
    )
    assert imported.predict("table.csv") == pytest.approx(source.predict("table.csv"), rel=1e-4)
    assert imported.predict("imported.h5") == pytest.approx(source.predict("table.csv"), rel=1e-4)


def test_an_import_of_a_newer_format_is_refused():
    Path("table.csv").write_text(table_text())
    import_data(read_options(["table.csv"], (), ignore, y="kind"), Path("table.h5"))
    with h5py.File("table.h5", "r+") as file:
        assert file.attrs["nnctl_format"] == 2
        file.attrs["nnctl_format"] = 3
    with pytest.raises(InputError, match=r"newer format 3.*upgrade nnctl"):
        info(["table.h5"])
