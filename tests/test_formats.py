"""Array files other than HDF5, images, and conversion."""

import gzip
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import blobs, fit, nnctl, same_weights, write_config, write_h5
from PIL import Image
from scipy.io import savemat

from nnctl import load
from nnctl.api.data import import_data, info, read_options
from nnctl.api.evaluate import evaluate
from nnctl.api.init import init
from nnctl.api.train import train
from nnctl.data.readers import image_files
from nnctl.data.sources import open_splits
from nnctl.errors import InputError
from nnctl.events import ignore

X, Y = blobs()


def idx(values, code):
    return gzip.compress(bytes([0, 0, code, values.ndim]) + np.array(values.shape, ">u4").tobytes() + values.tobytes())


@pytest.mark.parametrize("memory", ["auto", "1KB"])
@pytest.mark.parametrize(
    "data",
    [
        {"path": "d.npz"},
        {"path": "d.mat"},
        {"path": ["x.npy", "y.npy"]},
        {"path": "fortran.npy", "y": "y.npy"},
        {"path": "shards"},
        {"path": "train-images-idx3-ubyte.gz"},
    ],
)
def test_array_formats_train_alike(data, memory):
    np.savez_compressed("d.npz", features=np.asfortranarray(X), labels=np.array(["ä", "ö", "ü"])[Y])
    savemat("d.mat", {"X": X, "y": Y})
    Path("shards").mkdir()
    for name, values in {"x": X, "y": Y, "fortran": np.asfortranarray(X)}.items():
        np.save(name, values)
    for name, values in {"x_0": X[:50], "x_1": X[50:], "y_0": Y[:50], "y_1": Y[50:]}.items():
        np.save(f"shards/{name}", values)
    Path("train-images-idx3-ubyte.gz").write_bytes(idx(X.astype(">f4"), 0x0D))
    Path("train-labels-idx1-ubyte.gz").write_bytes(idx(Y.astype("u1"), 0x08))
    settings = {"memory": memory, "shuffle": False}
    result = fit(data=data, train=settings)
    assert same_weights(fit(train=settings), result)
    assert evaluate(Path(result["run"]))["rows"] == 12


def test_binary_data_on_standard_input():
    plain = fit()
    with Path("data.h5").open("rb") as file:
        done = nnctl("train", write_config(data={"path": "-"}), "--out", "piped", stdin=file)
    assert same_weights(plain, {"run": "piped"}), done.stderr


def test_nothing_is_unpickled_and_damage_is_named():
    np.save("objects.npy", np.array([{}, {}]))
    np.savez("whole.npz", x=X, y=Y)
    Path("cut.npz").write_bytes(Path("whole.npz").read_bytes()[:-50])
    for path, message in (("objects.npy", "only plain numbers"), ("cut.npz", "damaged or cut short")):
        with pytest.raises(InputError, match=message):
            fit(data={"path": path}, task="autoencoder")


def test_import_selects_and_never_overwrites_unasked():
    write_h5(arrays={"test/x": X[::2], "test/y": Y[::2]}, x=X, y=Y)
    options = read_options(["data.h5"], (), ignore, classes=[1, 2])
    assert import_data(options, Path("out.h5"), slice(10, 50))["splits"] == {"train": 40, "test": 30}
    with h5py.File("out.h5") as file:
        assert (file["train/x"][:] == X[50:90]).all()
    assert info(["out.h5"])["arrays"][-1]["counts"] == {"1": 30, "2": 10}
    with pytest.raises(InputError, match="--force"):
        import_data(options, Path("out.h5"))
    with pytest.raises(InputError, match="one of the inputs"):
        import_data(options, Path("data.h5"), force=True)
    assert import_data(options, Path("out.h5"), force=True)["rows"] == 120


def save(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def test_images_of_any_mode_and_turn_become_the_same_pixels():
    grey = np.arange(0, 240, 10, dtype="uint8").reshape(4, 6)
    exif = Image.Exif()
    exif[0x0112] = 6
    ink = Image.fromarray(np.dstack([0 * grey, 255 - grey]))
    save("p/a/plain.png", Image.fromarray(grey))
    save("p/a/deep/turned.png", Image.fromarray(np.rot90(grey)), exif=exif)
    save("p/b/sixteen.png", Image.fromarray(grey.astype("uint16") * 257))
    save("p/b/colour.BMP", Image.fromarray(grey).convert("RGB"))
    save("p/b/transparent.png", ink)
    for junk in ("p/a/.hidden.png", "p/a/notes.txt", "p/.DS_Store"):
        Path(junk).write_text("junk")
    tables, data = open_splits(read_options(["p"], (), ignore), with_targets=True)
    assert (data.image.size, data.image.mode) == ([4, 6], "rgb")
    assert (tables["train"].x[:] == grey[..., None]).all()
    assert tables["train"].y[:].tolist() == [b"a", b"a", b"b", b"b", b"b"]


def test_bad_images_are_named(monkeypatch):
    save("p/a/1.png", Image.new("L", (20, 20)))
    Path("p/a/2.png").write_text("junk")
    with pytest.raises(InputError, match=r"2\.png is damaged"):
        init(["p"])
    monkeypatch.setattr(image_files, "MOST_PIXELS", 100)
    with pytest.raises(InputError, match=r"1\.png is larger than the limit of 100 pixels"):
        init(["p"])


def test_a_folder_of_images_from_init_to_predict():
    random = np.random.default_rng(0)
    for split, count in (("train", 20), ("test", 3)):
        for label, colour in (("red", (200, 0, 0)), ("blue", (0, 0, 200))):
            for index in range(count):
                pixels = random.integers(50, size=(*random.integers(8, 14, 2), 3)) + colour
                save(f"p/{split}/{label}/{index}.jpg", Image.fromarray(pixels.astype("uint8")))
    Path("c.yaml").write_text(init(["p"]))
    run = train("c.yaml")["run"]
    assert [evaluate(Path(run))[key] for key in ("split", "rows", "accuracy")] == ["test", 6, 1]
    lines = nnctl("predict", run, "p/test/red/0.jpg", "p/test/blue/1.jpg").stdout.splitlines()
    assert [line.split(",")[:2] for line in lines] == [
        ["file", "prediction"],
        ["p/test/red/0.jpg", "red"],
        ["p/test/blue/1.jpg", "blue"],
    ]
    assert load(run).predict("p/test/blue").tolist() == ["blue"] * 3
    with pytest.raises(InputError, match="give the folder that holds"):
        evaluate(Path(run), ["p/test/blue"])
