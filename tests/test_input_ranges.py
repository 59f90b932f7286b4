"""Inputs that were constant in training, that lie far outside it, or that are fill values."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, dense, fit, write_h5

import nnctl
from nnctl.api.evaluate import evaluate
from nnctl.api.train import train
from nnctl.errors import InputError
from nnctl.events import Notice, Status
from nnctl.runs.checkpoint import load_checkpoint

X, Y = blobs()
IMAGES = np.random.default_rng(0).integers(0, 256, (120, 6, 6), np.uint8)


def with_column(value):
    return np.column_stack([X, np.full(len(X), value, "float32")])


def warnings_of(action, *arguments):
    said = []
    action(*arguments, listener=said.append)
    return [event.text for event in said if isinstance(event, Notice) and not isinstance(event, Status)]


@pytest.mark.parametrize("normalize", ["auto", "standard", "minmax"])
def test_a_constant_input_of_an_array_has_no_effect(normalize):
    write_h5(x=with_column(0.1), y=X[:, 0])
    model = nnctl.load(fit(data={"normalize": normalize})["run"])
    assert (model.predict(with_column(500)) == model.predict(with_column(0.1))).all()


@pytest.mark.parametrize("normalize", ["auto", "minmax", "none", {"scale": 0.5}])
def test_a_constant_or_empty_column_of_a_table_has_no_effect(normalize):
    frame = pd.DataFrame({"a": X[:, 0], "same": 3.5, "empty": None, "plant": "north", "y": X[:, 1]})
    frame = frame.assign(gappy=[0.1, 0.1, None] * 40)
    frame.to_csv("table.csv", index=False)
    model = nnctl.load(fit(data={"path": "table.csv", "y": "y", "normalize": normalize})["run"])
    changed = frame.assign(same=500, empty=500, plant="south", gappy=frame.gappy * 5000)
    assert (model.predict(changed) == model.predict(frame)).all()


def test_an_autoencoder_sees_a_constant_input_change():
    write_h5(x=with_column(1))
    run = Path(fit(task="autoencoder")["run"])
    write_h5("moved.h5", x=with_column(500))
    assert evaluate(run, ["moved.h5"])["loss"] > 1000 * evaluate(run)["loss"]


def test_a_source_run_that_kept_a_constant_input_still_gives_its_weights():
    write_h5(x=with_column(1), y=Y)
    data = {"normalize": "standard", "validation": 0}
    source = fit(task="autoencoder", data=data)
    result = fit(data=data, layers=[dense(8, "tanh", init={"checkpoint": source["run"]}), dense()])
    ours, theirs = (load_checkpoint(Path(each["checkpoint"])).preprocessing.inputs for each in (result, source))
    assert ours == theirs


def test_far_rows_are_counted_and_named_by_train_eval_and_predict():
    far = X + np.float32(0.01)
    far[[7, 30], 2] = -9999
    write_h5(arrays={"test/x": far, "test/y": Y}, x=X, y=Y)
    run = Path(fit(data={"validation": 0})["run"])
    message = (
        r"2 of 120 rows lie far outside .* row 7 .* holds -9999 at position 2, "
        f"where training had {X[:, 2].min():g} to {X[:, 2].max():g}"
    )
    with pytest.warns(nnctl.NnctlWarning, match=f"test: {message}"):
        train("config.yaml")
    with pytest.warns(nnctl.NnctlWarning, match=message):
        nnctl.load(run).predict(far)
    for paths in ([], ["data.h5"]):
        assert "2 of 120 rows lie far" in warnings_of(evaluate, run, paths)[0]
    write_h5("near.h5", x=X * 1.5, y=Y)
    assert not warnings_of(evaluate, run, ["near.h5"])


@pytest.mark.parametrize("shape", [(6, 6), (36,)])
@pytest.mark.parametrize(
    ("trained", "given", "message"), [(IMAGES, IMAGES / 255, "divided by 255"), (IMAGES / 255, IMAGES, "8-bit images")]
)
def test_images_on_another_scale_are_named(trained, given, message, shape):
    write_h5(x=trained.reshape(-1, *shape), y=Y)
    model = nnctl.load(fit()["run"])
    with pytest.warns(nnctl.NnctlWarning, match=f"120 of 120 rows .*{message}"):
        model.predict(given.reshape(-1, *shape))


@pytest.mark.parametrize("fill", [9.97e36, -3.4e38, 1e20])
@pytest.mark.parametrize("key", ["train/x", "train/y", "val/x", "val/y", "test/x", "test/y"])
def test_a_fill_value_is_refused_with_its_row(key, fill):
    splits = {"train": X, "val": X + 1, "test": X + 2}
    arrays = {
        f"{split}/{part}": each.copy() for split, x in splits.items() for part, each in {"x": x, "y": x[:, 0]}.items()
    }
    arrays[key][[41, 90]] = fill
    write_h5(arrays=arrays)
    with pytest.raises(InputError, match=f"row 41 .* of {key} .* fill value"):
        fit(task="regression")


def test_a_fill_value_in_a_tables_target_is_refused():
    pd.DataFrame({"a": X[:, 0], "y": np.where(np.arange(120) == 41, 9.97e36, X[:, 1])}).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match=r"row 41 .* t.csv holds 9.97e\+36"):
        fit(data={"path": "t.csv", "y": "y"})


def test_large_quantities_are_no_fill_values():
    masses = 2e30 * np.exp(X[:, :1].astype(float))
    write_h5(x=np.hstack([masses, 1.7e9 * (X[:, :1] > 0)]), y=masses)
    assert np.isfinite(fit()["val_loss"])


@pytest.mark.parametrize("dtype", [bool, int])
def test_boolean_labels_are_known_as_such(dtype):
    write_h5(x=X, y=(Y > 0).astype(dtype))
    assert load_checkpoint(Path(fit()["checkpoint"])).preprocessing.boolean_targets == (dtype is bool)
