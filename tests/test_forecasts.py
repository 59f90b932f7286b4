"""Forecasts: their scores, baselines, times and intervals, through every command."""

import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import network_of, nnctl, outputs_of, same_weights, write_h5
from series_helpers import Heard, config_of, hourly, trained

from nnctl.api.evaluate import evaluate
from nnctl.api.export import export
from nnctl.api.gradcheck import gradcheck
from nnctl.errors import InputError

LONGER = {"epochs": 15}


def test_scores_and_baselines_are_those_of_a_plain_loop():
    frame = hourly()
    frame.loc[380, "load"] = np.nan
    model, result = trained(config_of(frame, train=LONGER))
    scores = evaluate(model.path)
    load, filled = frame["load"].to_numpy(), frame["load"].ffill().to_numpy()
    pairs = [(first, step) for first in range(360, 398) for step in range(3)]
    actual = np.array([load[first + step] for first, step in pairs])
    forecasts = {
        "baseline": [filled[first - 1] for first, _ in pairs],
        "seasonal_baseline": [filled[first + step - 24] for first, step in pairs],
    }
    for name, values in forecasts.items():
        assert scores[name]["rmse"] == pytest.approx(np.nanmean((actual - values) ** 2) ** 0.5, 1e-4)
        assert result[name]["val_rmse"] == pytest.approx(scores[name]["rmse"])
        assert scores["rmse"] < scores[name]["rmse"]
    columns = model.columns(split="validation")
    assert np.allclose(columns["actual"], actual, equal_nan=True)
    assert list(columns["when"]) == [frame["when"][first + step] for first, step in pairs]
    errors = columns["prediction"] - actual
    assert scores["scaled_mse"] == pytest.approx(np.nanmean(errors**2) / load[:360].var(), 1e-4)
    assert scores["loss"] == pytest.approx(np.nansum(errors**2) / load[:360].var() / 2 / 38, 1e-4)


@pytest.mark.usefixtures("_all_is_compiled")
def test_compiled_code_skips_missing_targets_as_numpy_does():
    frame = hourly()
    frame.loc[::7, "load"] = np.nan
    runs = [trained(config_of(frame, train={"compile": compiles, "threads": 2}))[1] for compiles in (True, False)]
    assert same_weights(*runs, tolerance=1e-4)


def test_windows_far_apart_keep_their_times():
    frame = hourly()
    model, _ = trained(config_of(frame, {"window": {"length": 24, "horizon": 3, "stride": 5}}))
    columns = model.columns(split="validation")
    assert columns["when"][0] == frame["when"][364]
    assert np.allclose(columns["actual"], frame.set_index("when")["load"][columns["when"]])
    assert np.allclose(columns["prediction"][:3], model.predict(frame[:364]))


def test_a_forecast_follows_each_series_last_row():
    frame = pd.concat([hourly(200).assign(site="North"), hourly(150, 1).assign(site="South")])
    model, _ = trained(config_of(frame, {"series": "site"}))
    text = frame.sample(frac=1, random_state=0).to_csv(index=False)
    piped = pd.read_csv(io.StringIO(nnctl("predict", model.path, input=text).stdout))
    assert list(piped) == ["site", "when", "step", "prediction"]
    assert piped["site"].tolist() == ["North"] * 3 + ["South"] * 3
    assert piped["when"][[0, 5]].tolist() == ["2024-01-09 08:00:00", "2024-01-07 08:00:00"]
    assert piped["step"].tolist() == [1, 2, 3] * 2
    assert np.allclose(model.predict(frame), piped["prediction"])
    assert np.allclose(model.predict(frame[-24:]), piped["prediction"][3:])


def test_a_history_that_is_short_or_of_another_frequency_is_refused_and_a_gap_is_filled():
    heard = Heard()
    model, _ = trained(config_of(frame := hourly()), heard)
    with pytest.raises(InputError, match="a window takes 24 steps, and it has 10"):
        model.predict(frame[:10])
    with pytest.raises(InputError, match="are 2 hours apart, but the model's steps are 1 hour apart"):
        model.predict(frame[::2])
    assert model.columns(frame.drop(index=range(380, 395)))["when"][0] == frame["when"][399] + pd.Timedelta("1h")
    assert "filled in 15 steps" in str(heard)


def test_intervals_cover_later_steps_and_widen_with_the_step():
    walk = np.random.default_rng(0).normal(size=4000).cumsum()
    frame = hourly(4000).assign(load=walk)
    model, _ = trained(config_of(frame, {"validation": 0.3, "test": 0.3, "window": {"length": 4, "horizon": 9}}))
    found = pd.DataFrame(model.columns(split="test", interval=0.9))
    assert found["actual"].between(found["lower"], found["upper"]).mean() == pytest.approx(0.9, abs=0.04)
    widths = (found["upper"] - found["lower"]).groupby(found["step"]).mean()
    assert widths[9] / widths[1] == pytest.approx(3, abs=0.5)


def test_several_columns_are_forecast_and_exported():
    frame = hourly().assign(mode=["a", "b"] * 200)
    model, _ = trained(config_of(frame, {"y": None}, layers=[{"type": "lstm", "units": 4}, "dense"]))
    columns = model.columns(frame)
    assert list(columns) == ["when", "step", "prediction_heat", "prediction_load"]
    assert list(evaluate(model.path)["per_column"]) == ["heat", "load"]
    export(model.path, Path("model.onnx"))
    inputs = {
        name: frame[name].to_numpy(object if name == "mode" else "float32")[None, -24:] for name in list(frame)[1:]
    }
    [exported] = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
    assert np.allclose(exported[0], model.predict(frame), atol=1e-4)


def test_an_array_is_forecast_with_a_season_from_its_values():
    steps = np.sin(2 * np.pi * np.arange(600) / 11) + np.arange(600) / 50 + np.random.default_rng(0).normal(0, 0.1, 600)
    write_h5(x=steps)
    model, _ = trained(config_of(None, {"path": "data.h5", "time": None, "y": None}))
    expected = np.mean([(steps[first + n] - steps[first + n - 11]) ** 2 for first in range(540, 598) for n in range(3)])
    assert evaluate(model.path)["seasonal_baseline"]["rmse"] == pytest.approx(expected**0.5, 1e-3)
    assert model.columns(steps)["time"].tolist() == [600, 601, 602]
    export(model.path, Path("model.onnx"))
    [exported] = onnxruntime.InferenceSession("model.onnx").run(None, {"x": steps[None, -24:, None].astype("float32")})
    assert np.allclose(exported.ravel(), model.predict("data.h5"), atol=1e-4)


def test_later_rows_are_scored_from_another_file():
    frame = hourly(500)
    frame[400:].to_csv("later.csv", index=False)
    model, _ = trained(config_of(frame[:400], {"test": {"path": "later.csv"}}))
    own, given = evaluate(model.path), evaluate(model.path, ["later.csv"])
    assert (own["rows"], own["rmse"]) == (given["rows"], given["rmse"]) == (100 - 27 + 1, own["rmse"])
    heard = Heard()
    trained(config_of(hourly(450, seed=1), {"test": {"path": "later.csv"}}), heard)
    assert "test source has targets from 2024-01-18 16:00:00 on, but training runs to 2024-01-19 17:00" in str(heard)


def test_explain_finds_the_column_that_leads():
    frame = hourly(600)
    frame = frame.assign(load=frame["heat"].shift(3).fillna(0), noise=hourly(600, 1)["heat"])
    model, _ = trained(config_of(frame, {"window": {"length": 3, "horizon": 3}}, layers=["dense"], train=LONGER))
    importance = model.explain()["importance"]
    assert importance["heat"] > 20 * max(importance["load"], importance["noise"])


def test_a_run_resumes_goes_on_from_another_and_passes_gradcheck():
    frame = hourly().drop(index=100)
    whole = trained(config_of(frame, train={"epochs": 4}))[1]
    trained(config_of(frame), out="part")
    assert same_weights(whole, trained(config_of(frame, train={"epochs": 4}), out="part", resume=True)[1])
    further = trained(config_of(frame, train={"epochs": 0}), from_run=whole["run"])[1]
    assert evaluate(Path(further["run"]))["rmse"] == pytest.approx(whole["val_rmse"])
    assert gradcheck(Path(whole["run"], "config.yaml"))["passed"]


def test_a_sweep_compares_window_lengths_on_folds_in_time():
    sweep = {"parameters": {"data.window.length": [2, 24]}, "folds": 2}
    Path("sweep.yaml").write_text(json.dumps(config_of(hourly(), train=LONGER, sweep=sweep)))
    done = nnctl("sweep", "sweep.yaml")
    assert json.loads(done.stdout)["best"]["parameters"] == {"data.window.length": 24}, done.stderr


@pytest.mark.parametrize(("centre", "scale"), [("mean", True), ("last", True), ("last", False)])
def test_the_layers_follow_their_formula(centre, scale):
    inner = {"type": "time_dense", "steps": 2, "channels": 2}
    network = network_of([{"type": "reversible_norm", "centre": centre, "scale": scale, "layers": [inner]}], (5, 3))
    x = np.random.default_rng(0).normal(3, 2, size=(4, 5, 3))
    weight = network.parameters[0].of(network.values)
    found = outputs_of(network, x)
    for row, channel in np.ndindex(4, 2):
        steps = x[row, :, channel]
        level = steps.mean() if centre == "mean" else steps[-1]
        assert np.allclose(found[row, :, channel], (steps - level) @ weight + level)


def test_a_gpu_trains_on_windows_as_the_cpu_does(cards):
    frame = hourly(120)
    frame.loc[50, "load"] = np.nan
    runs = [trained(config_of(frame, train={"device": device}))[1] for device in ("cpu", "cuda")]
    assert cards
    assert same_weights(*runs, tolerance=1e-4)
