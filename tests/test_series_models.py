"""Classifying windows and whole series, and finding anomalies in them."""

import io
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import dense, nnctl
from series_helpers import POOLING, Heard, config_of, hourly, trained, utterances, whole_series_config, windows_of

from nnctl.api.evaluate import evaluate
from nnctl.api.export import export
from nnctl.errors import InputError

LONGER = {"epochs": 25, "batch_size": 16}


def test_whole_series_are_padded_and_scaled_by_their_real_training_steps():
    model, splits = windows_of(whole_series_config(utterances()))
    x, _ = splits["train"]
    assert x.shape == (48, 12, 2)
    assert np.bincount(splits["validation"][1]).tolist() == [6, 6]
    real = x[x[..., 1] == 1, 0]
    assert np.allclose(model.encoder.scaling.offset, [real.mean(), 0])
    assert np.allclose(model.encoder.scaling.factor, [1 / real.std(), 1])


def test_a_series_gets_the_same_prediction_beside_longer_ones_than_training_had():
    model, result = trained(whole_series_config(utterances(), train=LONGER))
    assert result["val_accuracy"] == 1
    new = utterances(6, longest=40, seed=1)
    together = model.columns(new.drop(columns="kind").sample(frac=1, random_state=0))
    assert dict(zip(together["take"], together["prediction"], strict=True)) == dict(new.groupby("take")["kind"].first())
    for name, probability in zip(together["take"], together["p_up"], strict=True):
        assert model.probabilities(new[new["take"] == name])[0, 1] == pytest.approx(probability, abs=1e-6)
    new.to_csv("new.csv", index=False)
    assert evaluate(model.path, ["new.csv"])["accuracy"] == 1
    assert list(model.explain("new.csv")["importance"]) == ["level"]


def test_a_dense_network_refuses_a_longer_series():
    model, _ = trained(whole_series_config(utterances(), layers=["dense"]))
    with pytest.raises(InputError, match="weights fit at most 12"):
        model.predict(utterances(6, longest=40))


def test_a_label_that_changes_within_a_series_is_refused():
    frame = utterances()
    frame.loc[1, "kind"] = "up"
    with pytest.raises(InputError, match=r"changes after 1 of 'Take0', row 1 .*set data.window"):
        trained(whole_series_config(frame))


def padded_inputs(frame):
    series = [own["level"].to_numpy("float32") for _, own in frame.groupby("take", sort=False)]
    level = np.array([np.pad(own, (0, 12 - len(own)), constant_values=99) for own in series])
    return {"level": level, "mask": level != 99}


def test_an_ensemble_on_whole_series_is_exported_with_a_mask():
    frame = utterances()
    model, _ = trained(whole_series_config(frame, {"validation": None}, train={"ensemble": 2}))
    export(model.path, Path("model.onnx"))
    exported = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], padded_inputs(frame))[0]
    assert np.allclose(exported, model.probabilities(frame), atol=1e-5)


def test_an_autoencoder_of_whole_series_leaves_padding_out():
    frame = utterances().drop(columns="kind")
    layers = [{"type": "conv1d", "kernel": 1, "init": "zeros"}]  # which gives the mean
    config = whole_series_config(frame, {"y": None, "validation": 0}, task="autoencoder", layers=layers)
    model, _ = trained(config | {"train": {"epochs": 0}})
    squares = (frame["level"] - frame["level"].mean()) ** 2
    expected = squares.groupby(frame["take"], sort=False).mean() / squares.mean()
    assert np.allclose(model.predict(frame), expected, atol=1e-5)
    assert evaluate(model.path)["rmse"] == pytest.approx(squares.mean() ** 0.5, 1e-5)
    export(model.path, Path("model.onnx"))
    assert np.allclose(onnxruntime.InferenceSession("model.onnx").run(None, padded_inputs(frame))[0], expected, 1e-4)


def test_a_window_has_the_label_of_its_last_step():
    frame = hourly(100).assign(load=np.arange(100), kind=np.where(np.arange(100) % 10 < 5, "low", "high"))
    config = config_of(frame, {"y": "kind", "x": ["load"], "window": {"length": 4}}, layers=POOLING)
    splits = windows_of(config)[1]
    for x, y in splits.values():
        assert (y == (x[:, -1, 0] % 10 < 5)).all()
    assert splits["train"][0].max() < splits["validation"][0].min()
    columns = trained(config)[0].columns(frame.drop(columns="kind"))
    assert list(columns["when"]) == list(frame["when"][3:])


def test_anomalies_come_as_dated_stretches_and_a_frozen_sensor_is_one():
    data, heard = {"y": None, "window": {"length": 12}}, Heard()
    layers = [dense(4), dense()]
    model, _ = trained(config_of(hourly(1500), data, task="autoencoder", layers=layers, train={"epochs": 10}), heard)
    new = hourly(500, seed=5)
    new.loc[100:103, "load"] += [60, -60, 60, -60]
    new.loc[300:339, "heat"] = 0.1  # its mean, which is the easiest value to reconstruct
    steps = model.columns(new)
    assert len(steps["anomaly"]) == 500
    assert steps["anomaly"][np.r_[100:104, 300:340]].all()
    assert steps["anomaly"].sum() < 50
    assert "40 steps from 2024-01-13 12:00:00, with heat frozen" in str(heard)
    text = nnctl("predict", model.path, "--stretches", input=new.to_csv(index=False)).stdout
    found = (
        pd.read_csv(io.StringIO(text), keep_default_na=False)[["start", "end", "steps", "frozen"]].to_numpy().tolist()
    )
    assert ["2024-01-05 04:00:00", "2024-01-05 07:00:00", 4, ""] in found
    assert ["2024-01-13 12:00:00", "2024-01-15 03:00:00", 40, "heat"] in found
    assert not len(model.columns(new[:90], threshold=1e9, stretches=True)["start"])


def test_a_sensor_that_often_stands_still_is_not_frozen():
    frame = hourly(1000)
    frame["heat"] = np.where(frame["when"].dt.hour < 14, 0, frame["heat"])
    model, _ = trained(config_of(frame, {"y": None, "window": {"length": 6}}, task="autoencoder", layers=["dense"]))
    assert set(model.columns(frame)["frozen"]) == {""}


def test_a_run_goes_on_with_longer_series():
    model, result = trained(whole_series_config(utterances()))
    longer = utterances(longest=20)
    further, _ = trained(whole_series_config(longer, train={"epochs": 0}), from_run=result["run"])
    assert np.allclose(further.probabilities(longer), model.probabilities(longer), atol=1e-6)


def test_a_forecast_starts_from_an_autoencoder_only_if_its_columns_come_first():
    def forecast_after_autoencoder(columns):
        data = {"x": columns, "y": None, "window": {"length": 24}}
        source, _ = trained(config_of(hourly(), data, task="autoencoder", layers=[dense(4), dense()]))
        return trained(config_of(None, layers=[dense(4, init={"checkpoint": str(source.path)}), dense()]))[0]

    assert list(forecast_after_autoencoder(["load", "heat"]).columns(hourly())) == ["when", "step", "prediction"]
    with pytest.raises(InputError, match="must be the first of the earlier run's, which are heat, load"):
        forecast_after_autoencoder(["heat", "load"])


def test_a_layer_is_pretrained_on_windows():
    layers = [dense(4, "sigmoid", pretrain={"epochs": 1}), dense()]
    assert np.isfinite(trained(config_of(hourly(), layers=layers))[1]["val_loss"])


def test_reversible_norm_refuses_padding():
    with pytest.raises(InputError, match="is for windows"):
        trained(
            whole_series_config(utterances(), layers=[{"type": "reversible_norm", "layers": ["dropout"]}, *POOLING])
        )
