"""Training, scoring and predicting on data frames and arrays."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import SMALL, TABLE, blobs, fit, fit_table, same_weights

import nnctl
from nnctl.compiler.cpu.program import Program

X, Y = blobs()
FRAME = pd.DataFrame(TABLE)
CONFIG = {"layers": SMALL, "train": {"epochs": 3, "batch_size": 16}}
WITH_TARGET = CONFIG | {"data": {"y": "kind"}}


@pytest.mark.parametrize(
    ("config", "data"),
    [
        (WITH_TARGET, FRAME),
        (WITH_TARGET, pl.DataFrame(TABLE)),
        (WITH_TARGET, FRAME.set_axis(pd.Index(np.arange(120) // 40, name="gives_it_away"))),
        (CONFIG, (FRAME.drop(columns="kind"), FRAME["kind"])),
        (WITH_TARGET, (pl.DataFrame(TABLE).drop("kind"), TABLE["kind"])),
        ("config.yaml", FRAME),
    ],
)
def test_a_frame_trains_what_its_file_trains(config, data):
    assert same_weights(fit_table(), nnctl.train(config, data=data))


def test_arrays_train_what_their_file_trains_and_no_copy_is_stored():
    result = nnctl.train(CONFIG, data=(X, Y))
    assert {path.suffix for path in Path(result["run"]).iterdir()} <= {".safetensors", ".yaml", ".json", ".jsonl", ""}
    assert same_weights(fit(), result)
    with pytest.raises(nnctl.NnctlError, match="from Python; give the data"):
        nnctl.load(result["run"]).evaluate()
    assert nnctl.load(nnctl.train(CONFIG | {"task": "autoencoder"}, data=X)["run"]).detects_anomalies


def test_a_run_resumes_on_the_same_data_alone():
    whole = nnctl.train(WITH_TARGET, ["train.epochs=5"], data=FRAME)
    nnctl.train(WITH_TARGET, out="run", data=FRAME)
    with pytest.raises(nnctl.NnctlError, match="changed"):
        nnctl.train(WITH_TARGET, ["train.epochs=5"], "run", data=FRAME.assign(size=FRAME["size"] + 1), resume=True)
    assert same_weights(whole, nnctl.train(WITH_TARGET, ["train.epochs=5"], "run", data=FRAME, resume=True))


@pytest.mark.parametrize("labels", [["1", "2", "3"], [1.0, 2.0, 4.0], [3, 4, 5], ["NA", "EMEA", "null"]])
@pytest.mark.parametrize("as_frame", [False, True])
def test_labels_come_back_in_their_own_type(labels, as_frame):
    x = pd.DataFrame(X).add_prefix("x") if as_frame else X
    model = nnctl.load(nnctl.train(CONFIG, ["optimizer.lr=0.1"], data=(x, np.array(labels)[Y]))["run"])
    assert list(map(repr, model.predict(x)[::40].tolist())) == list(map(repr, labels))


def test_an_index_of_times_that_the_config_names_orders_a_series():
    frame = pd.DataFrame({"load": np.sin(np.arange(120) / 3)}, pd.date_range("2024-01-01", periods=120, name="day"))
    data = {"y": "load", "time": "day", "window": {"length": 12, "horizon": 2}}
    forecast = nnctl.load(nnctl.train(CONFIG | {"task": "forecast", "data": data}, data=frame)["run"]).columns(frame)
    assert list(pd.to_datetime(forecast["day"])) == list(pd.date_range("2024-04-30", periods=2))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((FRAME, FRAME["kind"]), "would give the answer away"),
        ((FRAME.drop(columns="kind"), Y[:5]), "120 rows of inputs, but 5"),
        ((X, Y[:5]), "has 120 rows, but"),
        ((X, [None, *Y[1:]]), "row 0 .* of y is missing"),
        ("table.csv", "name a file in the config"),
        (7, "must be a data frame"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises(nnctl.NnctlError, match=message):
        nnctl.train(CONFIG, data=data)


def test_a_loaded_model_scores_and_explains_data_in_memory_as_it_does_a_file():
    model = nnctl.load(fit_table()["run"])
    inputs = FRAME[["size", "weight", "town"]]
    for data in (FRAME, pl.DataFrame(TABLE), (inputs, FRAME["kind"]), (inputs.to_numpy(), TABLE["kind"])):
        assert model.evaluate(data) == model.evaluate("table.csv")
    assert model.explain(FRAME, repeats=2) == model.explain("table.csv", repeats=2)
    model = nnctl.load(fit()["run"])
    assert model.evaluate((X, Y))["accuracy"] == (model.predict(X) == Y).mean()


def test_a_loaded_model_compiles_once_and_is_safe_from_several_threads(monkeypatch):
    model = nnctl.load(fit()["run"])
    compilations, compile_program = [], Program.__init__
    monkeypatch.setattr(Program, "__init__", lambda *arguments: compilations.append(compile_program(*arguments)))
    monkeypatch.setattr("nnctl.execution.inference.repays_compiling", lambda *arguments, training: True)
    parts = [X[start:] for start in range(64)]
    expected = [model.probabilities(part) for part in parts]
    with ThreadPoolExecutor(8) as threads:
        assert all(map(np.array_equal, threads.map(model.probabilities, parts), expected))
    assert len(compilations) == 1


def test_a_bar_shows_in_a_notebook_and_not_in_a_log(capsys, monkeypatch):
    nnctl.train(CONFIG, data=(X, Y))
    assert capsys.readouterr().err == ""
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    nnctl.train(CONFIG, data=(X, Y))
    assert "| 21/21 " in capsys.readouterr().err
