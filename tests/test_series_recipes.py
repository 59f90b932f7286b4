"""What `init` makes of series, and how they are drawn."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, write_h5
from series_helpers import config_for, hourly, trained, utterances

from nnctl.api.evaluate import evaluate
from nnctl.api.gradcheck import gradcheck
from nnctl.api.init import init
from nnctl.api.plot import plot_models
from nnctl.api.report import report
from nnctl.errors import InputError

BRIEF = ["train.epochs=2"]


def page_of(result):
    report([Path(result["run"])], Path("report.html"))
    return Path("report.html").read_text()


def test_a_forecast_of_several_series_beats_both_baselines_and_is_drawn():
    parts = [hourly(400, seed).assign(shop=f"<b>{seed % 2}", item=seed // 2) for seed in range(4)]
    config = config_for(pd.concat(parts).sample(frac=1, random_state=0), ["load"], "forecast", horizon=6)
    data = config["data"]
    assert (data["time"], sorted(data["series"]), data["x"]) == ("when", ["item", "shop"], ["load"])
    model, result = trained(config)
    assert result["val_rmse"] < result["seasonal_baseline"]["val_rmse"] < result["baseline"]["val_rmse"]
    columns = model.columns(pd.concat(parts).drop(columns="heat"))
    assert len(set(zip(columns["shop"], columns["item"], columns["step"], strict=True))) == 4 * 6
    page = page_of(result)
    assert "forecasts of load against the truth" in page
    assert "<b>0" not in page.partition("forecasts of load")[2]
    plot_models([model.path], Path("forecasts.svg"), forecasts=True)
    assert Path("forecasts.svg").stat().st_size


def test_series_that_follow_one_another_are_told_apart():
    later = [hourly(200).assign(unit=n, when=hourly(200)["when"] + pd.Timedelta(days=20 * n)) for n in range(3)]
    assert config_for(pd.concat(later), ["load"], horizon=2)["data"]["series"] == "unit"
    data = config_for(pd.concat(later).drop(columns="unit"), ["load"], horizon=2)["data"]
    assert data["window"] == {"length": 99, "horizon": 2, "frequency": "1 hour"}


def test_a_column_that_leads_becomes_an_input():
    frame = hourly(1500)
    frame["load"] += 5 * frame["heat"].shift(4).fillna(0)
    config = config_for(frame, ["load"], horizon=4)
    assert "x" not in config["data"]
    assert trained(config)[1]["val_rmse"] < 2.5  # its own past leaves more than 5


def test_a_forecast_that_cannot_work_is_refused():
    with pytest.raises(InputError, match="have 30 steps, too few to train on 24 ahead"):
        config_for(hourly(30), ["load"], horizon=24)
    with pytest.raises(InputError, match="repeats a time in 400 rows"):
        config_for(pd.concat([hourly(), hourly()]), ["load"], horizon=24)
    with pytest.raises(InputError, match="a horizon is for `--task forecast`"):
        config_for(hourly(), ["load"], "regression", horizon=24)


def test_whole_series_are_recognised():
    config = config_for(utterances(), ["kind"])
    assert (config["data"]["series"], config["data"]["time"], "window" in config["data"]) == ("take", "frame", False)
    result = trained(config, overrides=["train.epochs=10"])[1]
    assert result["val_accuracy"] == 1
    assert "examples of each class" in page_of(result)


def test_windows_of_recordings_with_one_label_are_split_by_recording():
    config = config_for(utterances(longest=30), ["kind"], window=4)
    assert (config["data"]["split"], config["data"]["window"]) == ("stratified", {"length": 4, "frequency": "1"})
    assert trained(config, overrides=BRIEF)[1]["val_accuracy"] > 0.5


def test_a_sensor_log_gets_an_autoencoder_of_windows_that_is_drawn_as_lines():
    frame = hourly(600).assign(heat=lambda frame: frame["load"].rolling(5).mean())
    config = config_for(frame, task="autoencoder")
    assert config["data"]["window"] == {"length": 32, "frequency": "1 hour"}
    page = page_of(trained(config, overrides=BRIEF)[1])
    assert "inputs and their reconstructions" in page
    assert "reconstruction error over time" in page
    assert "window" not in config_for(frame, task="autoencoder", overrides=["data.split=tail"])["data"]


def test_unrelated_rows_with_a_time_stay_rows():
    frame = hourly().assign(load=hourly(seed=1)["heat"])
    assert "window" not in config_for(frame, task="autoencoder")["data"]
    assert "window" not in config_for(hourly(), ["load"])["data"]


def waves(count=60, length=40):
    labels = np.arange(count) % 2
    phases = np.random.default_rng(0).uniform(0, 6, (count, 1))
    return np.sin(phases + np.arange(length) * (0.15 + 0.15 * labels[:, None])).astype("float32"), labels


def test_smooth_rows_of_an_array_get_convolutions():
    x, y = waves()
    assert "conv1d" in init([write_h5(x=x, y=y)])
    assert "conv1d" not in init([write_h5(x=np.random.default_rng(0).permuted(x, axis=1), y=y)])


def test_rows_that_end_in_nan_are_series_of_different_lengths():
    x, y = waves()
    x[np.arange(40) >= np.random.default_rng(0).integers(20, 41, (60, 1))] = np.nan
    model, _ = trained(yaml.safe_load(init([write_h5(x=x, y=y)])), overrides=["train.epochs=30"])
    assert np.mean(model.predict(x) == y) > 0.9
    assert np.allclose(model.probabilities(x[:1, ~np.isnan(x[0])]), model.probabilities("data.h5")[:1], atol=1e-6)


def test_each_row_of_an_array_is_forecast():
    x = waves(length=60)[0][..., None]
    model, _ = trained(yaml.safe_load(init([write_h5(x=x[:, :-2])], horizon=2)))
    assert np.allclose(model.predict(x[:, :-2]), x[:, -2:].ravel(), atol=0.1)


@pytest.mark.parametrize("name", ["etth1", "osu_leaf", "japanese_vowels"])
def test_the_shipped_configs_train_on_data_like_theirs(name):
    Path("datasets").mkdir()
    hours = hourly(2400).drop(columns="when").assign(date=pd.date_range(end="2018-03-01", periods=2400, freq="h"))
    hours.to_csv("datasets/ETTh1.csv", index=False)
    np.savez("datasets/osu_leaf.npz", x_train=waves()[0][..., None], y_train=waves()[1])
    for seed, split in enumerate(("train", "test")):
        frame = utterances(seed=seed).rename(columns={"take": "utterance", "kind": "speaker"})
        frame.to_csv(f"datasets/japanese_vowels_{split}.csv", index=False)
    config = Path(f"configs/series/{name}.yaml")
    config.parent.mkdir(parents=True)
    config.write_text((ROOT / config).read_text())
    assert np.isfinite(evaluate(trained(config, overrides=BRIEF)[0].path)["loss"])
    assert gradcheck(config)["passed"]


def test_faults_are_found_in_the_array_that_was_trained_on():
    random = np.random.default_rng(0)
    x = np.sin(np.arange(4000)[:, None] / [5, 8, 13]) + random.normal(0, 0.05, (4000, 3))
    x[1000, 0] += 4
    x[2000:2060, 1] = x[2000, 1]
    x[3800:3840, 2] += 5  # among the validation steps, whose errors set the threshold
    model, _ = trained(yaml.safe_load(init([write_h5(x=x)])))
    found = model.columns(x, stretches=True)
    stretches = np.column_stack([found["start"], found["end"]])
    for fault in ([1000, 1000], [2000, 2059], [3800, 3839]):
        assert np.abs(stretches - fault).max(axis=1).min() <= 2, stretches
    assert found["steps"].sum() < 110
    clusters = np.repeat([[0, 0], [9, 9]], 500, axis=0) + random.normal(size=(1000, 2))
    assert "window" not in yaml.safe_load(init([write_h5(x=clusters)]))["data"]
