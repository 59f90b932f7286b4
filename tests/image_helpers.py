"""Small photographs, and weights for a ResNet-18 that are made up."""

from functools import cache
from pathlib import Path

import numpy as np
from helpers import dense, write_config
from PIL import Image
from safetensors.numpy import save_file

from nnctl.api.train import train

BACKBONE = {"type": "backbone", "name": "resnet18", "size": 32, "weights": "resnet.safetensors"}


@cache
def resnet18_tensors():
    """With timm's names and shapes."""
    random = np.random.default_rng(0)
    tensors = {"fc.weight": np.zeros((1000, 512)), "bn1.num_batches_tracked": np.ones(1)}

    def add(convolution, norm, *shape):
        tensors[f"{convolution}.weight"] = random.standard_normal(shape, "float32") / np.prod(shape[1:]) ** 0.5
        for key, low in {"weight": 0.8, "bias": -0.1, "running_mean": -0.1, "running_var": 0.6}.items():
            tensors[f"{norm}.{key}"] = random.uniform(low, low + 0.3, shape[0])

    add("conv1", "bn1", 64, 3, 7, 7)
    for stage, (before, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        add(f"layer{stage}.0.conv1", f"layer{stage}.0.bn1", width, before, 3, 3)
        for block, number in [(0, 2), (1, 1), (1, 2)]:
            add(f"layer{stage}.{block}.conv{number}", f"layer{stage}.{block}.bn{number}", width, width, 3, 3)
        if stage > 1:
            add(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", width, before, 1, 1)
    return {name: tensor.astype("float32") for name, tensor in tensors.items()}


def write_weights(changes=None):
    """A change to None takes a tensor out."""
    tensors = resnet18_tensors() | (changes or {})
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, BACKBONE["weights"])


def photographs(count=24, height=12, width=10):
    """Noise that is reddish in even images and bluish in odd ones, and those classes."""
    labels = np.arange(count) % 2
    images = np.random.default_rng(0).integers(150, size=(count, height, width, 3), dtype="uint8")
    images[np.arange(count), ..., 2 * labels] += 100
    return images, np.array(["red", "blue"])[labels]


def write_photographs(folder="photos", **sizes):
    """In a folder for each class. Returns their paths."""
    paths = []
    for index, (image, label) in enumerate(zip(*photographs(**sizes), strict=True)):
        paths.append(Path(folder, label, f"{index}.png"))
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(paths[-1])
    return paths


def backbone_config(backbone=None, data=None, **keys):
    """For the folder `photos`. Nothing is compiled, unless the keys ask for it."""
    keys["train"] = {"compile": False, "threads": 1, "batch_size": 8, **keys.get("train", {})}
    keys.setdefault("layers", [BACKBONE | (backbone or {}), dense()])
    return write_config(data={"path": "photos", "validation": 0.25, **(data or {})}, **keys)


def fit_backbone(*arguments, **keys):
    return train(backbone_config(*arguments, **keys))
