"""These download the real weights, once."""

import numpy as np
import pytest
import torch
from helpers import write_h5
from image_helpers import fit_backbone
from sklearn.datasets import load_sample_images

from nnctl import load

if torch.__version__.endswith("+cpu"):  # PyPI's torchvision, which timm imports, cannot load its own operators there
    for operator in ("nms", "qnms"):
        torch.library.define(f"torchvision::{operator}", "(Tensor boxes, Tensor scores, float threshold) -> Tensor")
import timm


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
@pytest.mark.parametrize("compiles", [False, True])
def test_features_of_photographs(name, compiles):
    corners = [(top, left) for top in (0, 200) for left in (0, 130, 260, 400)]
    x = np.array([photo[top:, left:][:224, :224] for photo in load_sample_images().images for top, left in corners])
    write_h5(x=x, y=np.arange(len(x)) % 2)
    backbone = {"name": name, "size": 224, "weights": None}
    result = fit_backbone(backbone, {"path": "data.h5", "validation": 0}, train={"epochs": 0, "compile": compiles})

    peer = timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).eval()
    standardised = (x / 255 - peer.pretrained_cfg["mean"]) / peer.pretrained_cfg["std"]
    with torch.inference_mode():
        expected = peer(torch.from_numpy(standardised).float().permute(0, 3, 1, 2)).numpy()
    assert np.abs(load(result["run"]).features(np.tile(x, (3, 1, 1, 1)), name)[: len(x)] - expected).max() < 1e-4
