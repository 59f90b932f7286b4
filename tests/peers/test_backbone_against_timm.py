"""These download the real weights, once."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import weights_of, write_h5
from image_helpers import fit_backbone
from sklearn.datasets import load_sample_images

from nnctl import load
from nnctl.api.opening import open_model
from nnctl.events import ignore
from nnctl.execution.executor import Executor
from nnctl.execution.features import FeatureExtractor

if torch.__version__.endswith("+cpu"):  # PyPI's torchvision, which timm imports, cannot load its own operators there
    for operator in ("nms", "qnms"):
        torch.library.define(f"torchvision::{operator}", "(Tensor boxes, Tensor scores, float threshold) -> Tensor")
import timm

DATA = {"path": "data.h5", "validation": 0}


def photographs(size):
    """Sixteen squares, which are written as a data set, and the same as timm takes them."""
    corners = [(top, left) for top in (0, 200) for left in (0, 130, 260, 400)]
    x = np.array([photo[top:, left:][:size, :size] for photo in load_sample_images().images for top, left in corners])
    write_h5(x=x, y=np.arange(len(x)) % 2)
    standardised = (x / 255 - timm.data.IMAGENET_DEFAULT_MEAN) / timm.data.IMAGENET_DEFAULT_STD
    return x, torch.from_numpy(standardised).permute(0, 3, 1, 2)


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_features_of_photographs(name):
    x, standardised = photographs(224)
    with torch.inference_mode():
        peer = timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).eval()
        expected = peer(standardised.float()).numpy()
    result = fit_backbone({"name": name, "size": 224, "weights": None}, DATA, train={"epochs": 0, "compile": True})
    assert np.abs(load(result["run"]).features(x, name) - expected).max() < 1e-4

    network = open_model(Path(result["run"]), ignore).model.network
    with Executor() as executor:  # as in training, with batch norm folded in
        folded = FeatureExtractor(network, 1, len(x), executor)(x.reshape(len(x), -1) / np.float32(255), compiled=True)
    assert np.abs(folded - expected).max() < 1e-4


def test_a_step_of_fine_tuning():
    x, standardised = photographs(40)
    backbone, settings = {"size": 40, "weights": None, "frozen": False}, {"batch_size": 16, "dtype": "float64"}
    before, after = (
        weights_of(fit_backbone(backbone, DATA, optimizer={"type": "sgd", "lr": 1}, train=settings | {"epochs": count}))
        for count in (0, 1)
    )
    peer = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).double()
    logits = peer(standardised) @ torch.from_numpy(before["dense_2.weight"])
    torch.nn.functional.cross_entropy(logits, torch.arange(len(x)) % 2).backward()
    for name in ("conv1.weight", "layer3.0.downsample.0.weight", "layer4.1.conv2.weight"):
        moved = (before[f"resnet18.{name}"] - after[f"resnet18.{name}"]).transpose(3, 2, 0, 1)
        np.testing.assert_allclose(moved, 0.1 * peer.get_parameter(name).grad.numpy(), atol=1e-9)
    assert after["resnet18.bn1.running_variance"] == pytest.approx(peer.bn1.running_var.numpy())
