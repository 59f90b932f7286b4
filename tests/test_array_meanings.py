"""Arrays that mean something other than the numbers that are stored: packed, sparse, MATLAB's, or not all there."""

import os
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import blobs, fit, nnctl, write_h5
from scipy import sparse
from scipy.io import netcdf_file, savemat
from sklearn.datasets import dump_svmlight_file

from nnctl import load
from nnctl.api.data import info, read_options
from nnctl.api.evaluate import evaluate
from nnctl.data import dataset
from nnctl.data.lazy_arrays import is_sparse
from nnctl.data.sources import open_splits
from nnctl.errors import InputError
from nnctl.events import ignore
from nnctl.heads.autoencoder import Autoencoder

X, Y = blobs()
THIN = np.where(np.abs(X) > 2, X, 0)
NAMES = np.array(["ant", "bée", "zebra"])[Y]


def read(*paths, version=2, **keys):
    options = replace(read_options(paths, (), ignore, **keys), version=version)
    return open_splits(options, with_targets=True)[0]["train"]


@pytest.mark.parametrize("paths", [["d"], ["d/x_*.npy", "d/y.npy"]])
def test_numbered_parts_match_one_file_of_targets(paths):
    Path("d").mkdir()
    for index, part in enumerate(np.split(X, 12)):
        np.save(f"d/x_{index}", part)
    np.save("d/y", Y)
    assert (read(*paths).x[:] == X).all()
    assert (read(*paths, version=1).x[20:30] == X[100:110]).all()


def test_an_npy_file_is_kept_open():
    np.save("x", X)
    np.save("y", Y)
    samples = read("x.npy", "y.npy")
    np.save("new", -X)
    Path("new.npy").replace("x.npy")
    assert (samples.x[:] == X).all()
    np.save("y", Y[::-1])
    os.utime("y.npy", (0, 0))
    with pytest.raises(InputError, match=r"y\.npy was written to"):
        samples.y[:]


PACKING = {"scale_factor": 0.01, "add_offset": 273.0, "_FillValue": np.int16(-32767)}


def write_packed(kind, packed):
    if kind == "hdf5":
        with h5py.File(write_h5("d.nc", {"x": packed, "y": Y}), "a") as file:
            file["x"].attrs.update(PACKING)
        return
    with netcdf_file("d.nc", "w") as file:
        file.createDimension("row", None)
        file.createDimension("column", 4)
        file.createVariable("y", "i", ["row"])[:] = Y
        (x := file.createVariable("x", "h", ["row", "column"]))[:] = packed
        for key, value in PACKING.items():
            setattr(x, key, value)


@pytest.mark.parametrize("kind", ["hdf5", "classic"])
def test_netcdf_packing(kind):
    packed = (100 * X).round().astype("int16")
    write_packed(kind, packed)
    assert np.allclose(read("d.nc").x[:], X + 273, rtol=0, atol=0.006)
    Path("d.nc").unlink()
    packed[57, 2] = -32767
    write_packed(kind, packed)
    assert {entry["name"]: entry["missing"] for entry in info(["d.nc"])["arrays"]} == {"x": 1, "y": 0}
    with pytest.raises(InputError, match=r"row 57 .* fill value -32767"):
        fit(data={"path": "d.nc"})


def test_format_1_keeps_the_packed_values_that_it_was_trained_on():
    write_packed("hdf5", packed := (100 * X).astype("int16"))
    assert (read("d.nc", version=1).x[:] == packed).all()


def matlab(group, key, values, kind):
    (dataset := group.create_dataset(key, data=np.transpose(values))).attrs["MATLAB_class"] = np.bytes_(kind)
    return dataset


def characters(*texts):
    return np.array([[ord(letter) for letter in text.ljust(max(map(len, texts)))] for text in texts], "uint16")


@pytest.mark.parametrize("y", ["char", "cell"])
def test_matlab_v73_classes(y):
    with h5py.File("d.mat", "w", userblock_size=512) as file:
        matrix, group = sparse.csc_array(THIN), file.create_group("X")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(120))
        group.update(data=matrix.data, ir=matrix.indices.astype("u8"), jc=matrix.indptr.astype("u8"))
        matlab(file, "char", characters(*NAMES), "char")
        cells = [matlab(file, f"#refs#/{row}", characters(name), "char").ref for row, name in enumerate(NAMES)]
        matlab(file, "cell", np.array(cells, h5py.ref_dtype)[:, None], "cell")
        matlab(file, "flags", (X > 0).astype("u1"), "logical")
        matlab(file, "object", np.ones((6, 1), "u4"), "categorical")
    samples = read("d.mat", x="X", y=y)
    assert (samples.x[:] == THIN).all()
    assert [label.decode() for label in samples.y[:].ravel()] == NAMES.tolist()
    assert read("d.mat", x="flags", y=y).x[:].dtype == bool
    with pytest.raises(InputError, match="MATLAB categorical"):
        read("d.mat", x="X", y="object")


def test_matlab_doubles_that_are_stored_as_bytes():
    pixels = np.arange(24, dtype="uint8").reshape(6, 4)
    savemat("d.mat", {"X": pixels})
    content = bytearray(Path("d.mat").read_bytes())
    assert content[144] == 9  # the class uint8, which becomes double
    content[144] = 6
    Path("d.mat").write_bytes(content)
    assert read("d.mat").x[:].dtype == np.float64
    assert (read("d.mat").x[:] == pixels).all()
    assert read("d.mat", version=1).x[:].dtype == np.uint8


@pytest.mark.parametrize(
    ("shape", "chunks", "written", "message"),
    [
        ((120, 4), None, 0, "never written"),
        ((120, 4), (10, 4), 60, "partly written"),
        ((60, 4), None, 60, "too small"),
        ((200, 4), (10, 4), 120, None),
    ],
)
def test_virtual_arrays_over_unwritten_data(shape, chunks, written, message):
    with h5py.File("source.h5", "w") as file:
        file.create_dataset("x", shape, "f4", chunks=chunks)[:written] = X[:written]
    layout = h5py.VirtualLayout(X.shape, "f4")
    for half in (slice(60), slice(60, 120)):
        layout[half] = h5py.VirtualSource("source.h5", "x", (200, 4))[half]
    with h5py.File(write_h5(y=Y), "a") as file:
        file.create_virtual_dataset("train/x", layout)
    if message:
        with pytest.raises(InputError, match=message):
            read("data.h5")
    else:
        assert (read("data.h5").x[:] == X).all()


def test_overlapping_sources_do_not_hide_a_gap():
    layout = h5py.VirtualLayout(X.shape, "f4")
    source = h5py.VirtualSource(write_h5("source.h5", {"x": X}), "x", X.shape)
    layout[:70] = source[:70]
    layout[40:110] = source[40:110]
    with h5py.File(write_h5(y=Y), "a") as file:
        file.create_virtual_dataset("train/x", layout)
    with pytest.raises(InputError, match="has no source"):
        read("data.h5")


def test_external_storage():
    X.tofile("x.raw")
    with h5py.File(write_h5(y=Y), "a") as file:
        file.create_dataset("train/x", X.shape, "f4", external=[("x.raw", 0, h5py.h5f.UNLIMITED)])
    assert (read("data.h5").x[:] == X).all()
    os.truncate("x.raw", 1000)
    with pytest.raises(InputError, match="1,000 of 1,920 bytes"):
        read("data.h5")


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_sparse_npz(form):
    sparse.save_npz("x.npz", sparse.csr_array(THIN).asformat(form))
    np.save("y", Y)
    for samples in (read("x.npz", "y.npy"), read("x.npz", y="y.npy")):
        assert is_sparse(samples.x)
        assert (samples.x[10:50] == THIN[10:50]).all()
        assert (samples.y[:] == Y).all()
    assert read("x.npz").y is None


@pytest.mark.parametrize("zero_based", [False, True])
def test_every_svmlight_file_is_read_like_the_training_file(zero_based):
    middle = THIN * [0, 1, 1, 0]  # which shows neither the first index nor the last
    dump_svmlight_file(THIN, Y, "train.txt", zero_based=zero_based)
    dump_svmlight_file(middle, Y, "new.txt", zero_based=zero_based)
    assert np.allclose(read("train.txt").x[:], THIN)
    run = fit(data={"path": "train.txt", "test": {"path": "new.txt"}})["run"]
    model = load(run)
    assert np.allclose(model.probabilities("new.txt"), model.probabilities(middle), atol=1e-6)
    accuracy = np.mean(model.predict(middle) == Y)
    assert evaluate(Path(run))["accuracy"] == evaluate(Path(run), ["new.txt"])["accuracy"] == pytest.approx(accuracy)
    Path("train.txt").unlink()
    Path("wider.txt").write_text(f"0 {2 - zero_based}:3 99:1\n")
    assert np.allclose(model.probabilities("wider.txt"), model.probabilities([[0, 3, 0, 0]]), atol=1e-6)


def test_a_glob_that_the_shell_has_expanded():
    for index, part in enumerate(np.split(X, 12)):
        np.save(f"x_{index}", part)
    np.save("y", Y)
    assert nnctl("data", "import", *sorted(map(str, Path().glob("*.npy"))), "-o", "out.h5").returncode == 0
    assert (read("out.h5").x[:] == X).all()


def test_a_large_sparse_matrix_is_streamed(monkeypatch):
    monkeypatch.setattr(dataset, "SPARSE_MEMORY", 1000)
    sparse.save_npz("x.npz", sparse.csr_array(THIN))
    rows, _ = dataset.load_rows(read("x.npz"), Autoencoder(), 10**9)
    assert not rows.in_memory
