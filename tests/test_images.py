"""Images of any depth, and the folders that they come in."""

from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import fit, write_h5
from PIL import Image

from nnctl import load
from nnctl.api.data import read_options
from nnctl.data.sources import open_splits
from nnctl.errors import InputError
from nnctl.events import ignore

RAMP = np.linspace(0, 1, 24).reshape(4, 6)
BYTES = (255 * RAMP).astype("uint8")


def save(path, values=BYTES, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if path.endswith(".tif"):
        tifffile.imwrite(path, values, photometric="rgb" if values.shape[-1] == 3 else "minisblack", **options)
    else:
        Path(path).write_bytes(imagecodecs.png_encode(values))


def read(path="p", version=2):
    return open_splits(replace(read_options([path], (), ignore), version=version), with_targets=True)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("1.tif", (1100 * RAMP - 1000).astype("int16")),
        ("1.tif", (200 * RAMP - 100).astype("int8")),
        ("1.tif", (1e6 * RAMP).astype("int32")),
        ("1.tif", (4095 * RAMP).astype(">u2")),
        ("1.tif", RAMP.astype("float32")),
        ("1.tif", RAMP),
        ("1.tif", np.dstack([RAMP, 2 * RAMP, -RAMP]).astype("float32")),
        ("1.tif", np.dstack([4095 * RAMP, 9 * RAMP, 6e4 * RAMP]).astype("uint16")),
        ("1.png", np.dstack([4095 * RAMP, 9 * RAMP, 6e4 * RAMP]).astype("uint16")),
        ("1.png", (4095 * RAMP).astype("uint16")),
    ],
)
def test_values_keep_their_depth(name, values):
    save(f"p/a/{name}", values, compression="lzw")
    splits, data = read()
    assert data.image.depth == "full"
    assert (splits["train"].x[:][0] == np.atleast_3d(values).astype("float32")).all()


@pytest.mark.parametrize("deep", [RAMP.astype("float32"), (4095 * RAMP).astype("u2"), (65535 * RAMP).astype("u2")])
def test_deep_images_beside_bytes_share_their_scale(deep):
    save("p/a/1.tif", deep)
    save("p/b/1.png")
    x = read()[0]["train"].x[:][..., 0]
    assert np.allclose(x[0], 255 * RAMP, rtol=0, atol=0.07)
    assert (x[1] == BYTES).all()


def test_measurements_cannot_be_mixed_with_bytes():
    save("p/a/1.tif", (1100 * RAMP - 1000).astype("int16"))
    save("p/b/1.png")
    with pytest.raises(InputError, match=r"1\.png has 8 bits.*data\.image\.white"):
        read()


def test_prediction_reads_images_as_training_did():
    for index in range(10):
        save(f"p/dark/{index}.png", (100 * RAMP + index).astype("uint16"))
        save(f"p/light/{index}.png", (4000 * RAMP + index).astype("uint16"))
    model = load(fit(data={"path": "p"})["run"])
    save("bytes.png")
    for path, values in (("p/dark/0.png", (100 * RAMP).astype("uint16")), ("bytes.png", BYTES * (4095 / 255))):
        assert np.allclose(model.probabilities(path), model.probabilities(values[None, ..., None]), atol=1e-5)


def test_format_1_keeps_reading_sixteen_bits_as_eight():
    save("p/a/1.png", BYTES.astype("uint16") * 257)
    splits, data = read(version=1)
    assert data.image.model_dump(exclude_none=True) == {"size": [4, 6], "mode": "grey"}
    assert splits["train"].x[:].tobytes() == BYTES.tobytes()


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float64"])
def test_several_pages_are_refused_but_a_thumbnail_is_no_page(dtype):
    save("p/a/1.tif", BYTES.astype(dtype))
    save("p/a/1.tif", BYTES[::2, :2].astype(dtype), append=True, subfiletype=1)
    assert (read()[0]["train"].x[:][0, ..., 0] == BYTES).all()
    save("p/a/1.tif", np.stack([BYTES, BYTES]).astype(dtype))
    with pytest.raises(InputError, match=r"1\.tif has several pages"):
        read()[0]["train"].x[:]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float64"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_as_a_png_is(orientation, dtype):
    save("p/a/1.tif", BYTES.astype(dtype), extratags=[(274, "H", 1, orientation)])
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(BYTES).save("turned.png", exif=exif)
    splits, data = read()
    assert data.image.size == ([6, 4] if orientation > 4 else [4, 6])
    assert (splits["train"].x[:] == read("turned.png")[0]["train"].x[:]).all()


def labels(path="p"):
    return {name: b" ".join(samples.y[:]).decode() for name, samples in read(path)[0].items()}


SPLIT = {"train": "cat dog", "test": "cat dog"}


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("seg_train/{0} seg_test/{0}", SPLIT),
        ("seg_train/seg_train/{0} seg_test/seg_test/{0} seg_pred/seg_pred", SPLIT),
        ("archive/TrainingSet/{0} archive/test2017/{0}", SPLIT),
        ("trainset/{0} my-validation-images/{0}", {"train": "cat dog", "validation": "cat dog"}),
        ("{0}/train {0}/test", SPLIT),
        ("{0}/images", {"train": "cat dog"}),
        ("bullet_train test_tube", {"train": "bullet_train test_tube"}),
        ("bus car train", {"train": "bus car train"}),
    ],
)
def test_splits_and_classes_of_folders(folders, expected):
    for folder in {each.format(label) for each in folders.split() for label in ("cat", "dog")}:
        save(f"p/{folder}/1.png")
    assert labels() == expected


def test_folders_with_the_same_subfolders_are_no_classes():
    for folder in ("north/cat", "north/dog", "south/cat", "south/dog"):
        save(f"p/{folder}/1.png")
    with pytest.raises(InputError, match=r"hold the same subfolders .* 'p/\*/'"):
        read()
    assert labels("p/*/") == {"train": "cat dog cat dog"}


def test_images_come_in_natural_order():
    for index in range(12):
        save(f"p/a/{index}.png", np.full((2, 2), index, "uint8"))
    assert read()[0]["train"].x[:][:, 0, 0, 0].tolist() == list(range(12))


def test_a_model_of_byte_arrays_takes_sixteen_bits_as_eight():
    write_h5(x=np.random.default_rng(0).integers(256, size=(20, 4, 6, 1), dtype="uint8"), y=np.arange(20) % 2)
    model = load(fit()["run"])
    save("deep.png", BYTES.astype("uint16") * 257)
    assert np.allclose(model.probabilities("deep.png"), model.probabilities(BYTES[None, ..., None]))
