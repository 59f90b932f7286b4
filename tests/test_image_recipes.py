"""What `init` writes for images."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import nnctl, write_h5
from image_helpers import photographs, write_photographs

from nnctl.api.init import init
from nnctl.api.train import train

IMAGES, COLOURS = photographs(height=32, width=32)


def recipe(x=IMAGES, y=("red", "blue"), **options):
    write_h5(x=x, y=np.resize(np.array(y, "S") if isinstance(y[0], str) else y, len(x)))
    return yaml.safe_load(init(["data.h5"], **options))


@pytest.mark.parametrize(("stored", "read", "size"), [((32, 32), [32, 32], 128), ((300, 200), [224, 200], 224)])
def test_few_colour_photographs_get_a_backbone(stored, read, size):
    write_photographs(count=8, height=stored[0], width=stored[1])
    text = init(["photos"])
    config = yaml.safe_load(text)
    assert config["layers"][0] == {"type": "backbone", "name": "resnet50", "size": size}
    assert config["data"]["image"]["size"] == read
    assert "augment" not in config["data"]  # so the features are computed once
    assert all(words in text for words in ("timm/resnet50.a1_in1k", "Apache-2.0", "--from-scratch"))


def test_from_scratch_it_augments_and_learns():
    write_photographs(height=32, width=32)
    Path("config.yaml").write_text(nnctl("init", "photos", "--from-scratch").stdout)
    assert yaml.safe_load(Path("config.yaml").read_text())["data"]["augment"]["flip"]
    assert train("config.yaml", ["train.epochs=20", "train.compile=false"])["val_accuracy"] == 1


@pytest.mark.parametrize(
    "labels", [(0, 1), ("b", "d"), ("six", "nine"), ("Sample001", "Sample002"), ("cat", "turnLeft"), ("digit_2", "cat")]
)
def test_what_may_be_a_digit_or_a_letter_is_not_mirrored(labels):
    assert recipe(y=labels, from_scratch=True)["data"]["augment"].keys() == {
        "shift",
        "brightness",
        "contrast",
        "cutout",
    }


@pytest.mark.parametrize("x", [IMAGES[..., 0], IMAGES[..., [0, 0, 0]], IMAGES[:, None, ..., 0] / 255])
def test_grey_images_get_no_backbone_and_no_mirror(x):
    config = recipe(x)
    assert config["layers"][0]["type"] == "conv2d"
    assert config["data"]["augment"] == {"shift": 2, "rotate": 10}


def test_nothing_is_augmented_that_it_could_spoil_or_that_the_user_has_settled():
    assert "augment" not in recipe(y=(0.5, 1.5, 2.25), from_scratch=True)["data"]
    assert "augment" not in recipe(IMAGES[..., 0] - 100.0)["data"]  # a grid of measurements
    assert recipe(IMAGES[..., 0], overrides=["data.augment.shift=5"])["data"]["augment"] == {"shift": 5}
