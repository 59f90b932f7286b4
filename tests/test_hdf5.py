"""HDF5 files as other people and tools write them."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import blobs, fit, nnctl, same_weights, write_config, write_h5

from nnctl.api.evaluate import evaluate
from nnctl.errors import InputError

X, Y = blobs()


def refused(message, **keys):
    with pytest.raises(InputError, match=message):
        fit(**keys)


@pytest.mark.parametrize(
    ("arrays", "options", "data"),
    [
        ({"data": X, "label": Y, "label2": Y + 1}, {}, {}),
        ({"train/data": X, "train/target": Y}, {"chunks": (7, 2), "compression": "gzip"}, {}),
        ({"X_train": X, "y_train": Y, "notes": [1, 2]}, {}, {}),
        ({"spectra": X.astype(">f4"), "kind": Y.astype(">i2")}, {}, {}),
        ({"a": X, "b": -X, "c": Y, "d": -Y}, {}, {"x": "/a", "y": "c"}),
    ],
)
def test_other_keys_and_layouts_train_alike(arrays, options, data):
    plain = fit()
    write_h5(arrays=arrays, options=options)
    assert same_weights(plain, fit(data=data))


def test_matlab_axes_are_reversed():
    plain = fit()
    with h5py.File("data.h5", "w") as file:
        for key, values in (("X", X), ("y", Y[:, None])):
            file.create_dataset(key, data=values.T).attrs["MATLAB_class"] = "double"
    assert same_weights(plain, fit())


@pytest.mark.parametrize("path", ["part*.h5", ["part0.h5", "part1.h5"]])
def test_files_are_joined(path):
    write_h5("part0.h5", x=X[:50], y=Y[:50])
    write_h5("part1.h5", x=X[50:], y=Y[50:])
    assert same_weights(fit(), fit(data={"path": path}))


def test_a_files_own_splits_win_over_the_default_shares():
    write_h5(arrays={"val/x": X[::10] + 1, "val/y": Y[::10], "test/x": X[::4] - 1, "test/y": Y[::4]}, x=X, y=Y)
    run = Path(fit()["run"])
    assert [evaluate(run, split=split)["rows"] for split in (None, "train", "validation")] == [30, 120, 12]
    assert evaluate(Path(fit(data={"validation": 0.5})["run"]), split="train")["rows"] == 60


def test_held_out_files():
    write_h5("other.h5", {"data": X[::3] + 1, "label": Y[::3]})
    assert evaluate(Path(fit(data={"test": {"path": "other.h5"}})["run"]))["rows"] == 40
    Path("link.h5").symlink_to("data.h5")
    refused("data.test: these are the same rows as the train split", data={"test": {"path": "link.h5"}})
    refused("x and y together", data={"test": {"path": "other.h5", "x": "data"}})


@pytest.mark.parametrize(
    ("arrays", "data", "message"),
    [
        ({"a": X, "b": X, "c": Y}, {}, r"(?s)cannot tell which.*a  \(120, 4\).*c  \(120,\)"),
        ({"images": X, "y": Y}, {"x": "image"}, "did you mean 'images'"),
        ({"x": X}, {}, "task: autoencoder"),
        ({"x": X, "y": Y[:-1]}, {}, "has 120 rows, but y in data.h5 has 119"),
        ({"x": X[:0], "y": Y[:0]}, {}, "has no rows"),
        ({"x": np.where(np.arange(120)[:, None] == 57, np.nan, X), "y": Y}, {}, "row 57 .* NaN"),
        ({"x": X.astype("complex64"), "y": Y}, {}, "only plain numbers"),
        (
            {"train/x": X, "train/y": Y, "test/x": X[:, :3], "test/y": Y},
            {},
            r"shape \(3,\), but the model takes \(4,\)",
        ),
    ],
)
def test_bad_arrays(arrays, data, message):
    write_h5(arrays=arrays)
    refused(message, data=data)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (b"", "is empty"),
    ],
)
def test_lookalikes(content, message):
    Path("data.h5").write_bytes(content)
    refused(message)


@pytest.mark.parametrize(("attribute", "message"), [("pandas_type", "pandas store"), ("model_config", "Keras model")])
def test_other_programs_stores(attribute, message):
    with h5py.File(write_h5(x=X, y=Y), "a") as file:
        file["train"].attrs[attribute] = "x"
    refused(message)


def test_a_file_cut_short():
    path = Path(write_h5(x=X, y=Y))
    path.write_bytes(path.read_bytes()[:-100])
    refused("cut short")


@pytest.mark.parametrize(("chunks", "rows", "message"), [(None, 0, "never written"), ((10, 4), 60, "6 of 12 chunks")])
def test_arrays_that_were_not_written(chunks, rows, message):
    with h5py.File(write_h5(y=Y), "a") as file:
        file.create_dataset("train/x", X.shape, "f4", chunks=chunks)[:rows] = X[:rows]
    refused(message)


def test_virtual_arrays_need_their_source():
    plain = fit()
    layout = h5py.VirtualLayout(X.shape, "f4")
    layout[:] = h5py.VirtualSource(write_h5("source.h5", {"x": X}), "x", X.shape)
    with h5py.File(write_h5(y=Y), "a") as file:
        file.create_virtual_dataset("train/x", layout)
    assert same_weights(plain, fit())
    Path("source.h5").unlink()
    refused("source.h5 is missing")


def test_a_broken_link_names_the_missing_file():
    with h5py.File(write_h5(y=Y), "a") as file:
        file["train/x"] = h5py.ExternalLink("gone.h5", "x")
    refused("gone.h5, which is missing")


def test_plug_in_filters():
    import hdf5plugin

    write_h5(options=dict(hdf5plugin.Blosc()), x=X, y=Y)
    assert nnctl("train", write_config()).returncode == 0
    without = "import sys; sys.modules['hdf5plugin'] = None; from nnctl.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", without, "train", "config.yaml"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "blosc" in done.stderr
    assert "pip install hdf5plugin" in done.stderr


def test_a_file_locked_by_a_writer():
    with h5py.File(write_h5(x=X, y=Y), "a"):
        done = nnctl("train", write_config())
    assert done.returncode == 2
    assert "locked" in done.stderr
