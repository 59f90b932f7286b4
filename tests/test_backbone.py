"""The backbone layer, its weights, and the residual layer's shortcut. tests/peers/ compares features with timm's."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import dense, network_of, nnctl, outputs_of, weights_of, write_h5
from image_helpers import (
    BACKBONE,
    backbone_config,
    fit_backbone,
    photographs,
    resnet18_tensors,
    write_photographs,
    write_weights,
)
from PIL import Image

from nnctl import load
from nnctl.api.export import export
from nnctl.api.train import train
from nnctl.errors import InputError
from nnctl.nn.layers.backbone import ImageNetInput


@pytest.fixture
def paths():
    write_weights()
    return write_photographs()


def test_a_shortcut_is_added_to_the_other_layers():
    network = network_of([{"type": "residual", "layers": [dense(3, "tanh")], "shortcut": [dense(3)]}], (4,))
    weights, x = network.named(network.values), np.random.default_rng(0).normal(size=(5, 4))
    expected = np.tanh(x @ weights["residual_1.dense_1.weight"]) + x @ weights["residual_1.shortcut.dense_1.weight"]
    assert outputs_of(network, x) == pytest.approx(expected)
    with pytest.raises(InputError, match="cannot be added to the shortcut's 2"):
        network_of([{"type": "residual", "layers": [dense(3)], "shortcut": [dense(2)]}], (4,))


@pytest.mark.parametrize("channels", [1, 3])
def test_images_are_resized_as_by_pillow_and_standardised(channels):
    x, dy = (np.random.default_rng(0).random(shape) for shape in [(1, 5, 20, channels), (1, 8, 8, 3)])
    layer = ImageNetInput(size=8)
    y, backward = layer.forward(None, x, None)
    planes = [
        Image.fromarray(plane.astype("float32")).resize((8, 8), Image.BICUBIC) for plane in x[0].transpose(2, 0, 1)
    ]
    assert y[0] == pytest.approx((np.dstack(planes) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], abs=1e-5)
    change = y - layer.forward(None, 0 * x, None)[0]
    assert (backward(dy)[0] * x).sum() == pytest.approx((dy * change).sum())  # the transpose of a linear map


def test_the_checkpoint_is_enough_and_exports(paths):
    result = fit_backbone(train={"epochs": 20}, optimizer={"type": "adam", "lr": 0.01})
    assert result["val_accuracy"] == 1
    stored = weights_of(result, "best")["resnet18.layer2.0.conv1.weight"]
    assert (stored[0, 2, 5, 7] == resnet18_tensors()["layer2.0.conv1.weight"][7, 5, 0, 2]).all()
    Path(BACKBONE["weights"]).unlink()
    export(Path(result["run"]), Path("model.onnx"))
    x = photographs()[0].astype("float32")
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], {"x": x})
    assert load(result["run"]).probabilities(paths) == pytest.approx(exported, abs=1e-5)


def test_fine_tuning_takes_a_lower_rate_and_may_start_from_a_frozen_run(paths):
    frozen = fit_backbone(train={"epochs": 1})
    Path(BACKBONE["weights"]).unlink()
    config = backbone_config({"frozen": False, "lr_factor": 0.25}, train={"epochs": 1, "batch_size": 18})
    before, after = weights_of(frozen, "best"), weights_of(train(config, from_run=frozen["run"]))
    # Adam's first step moves each weight by its learning rate.
    for name, rate in {"resnet18.conv1.weight": 0.00025, "dense_2.weight": 0.001}.items():
        assert np.abs(after[name] - before[name]).max() == pytest.approx(rate, rel=1e-3)


def test_large_files_are_read_at_the_size_of_the_backbone():
    write_weights()
    write_photographs(count=8, height=200, width=70)
    result = fit_backbone({"size": 100}, train={"epochs": 0})
    assert "size: [100, 70]" in Path(result["run"], "config.yaml").read_text()


def test_pixels_of_any_type_go_from_black_to_white():
    write_weights()
    x, labels = photographs(8)
    features = []
    for stored in (x, x.astype("float32"), x / 255):
        write_h5(x=stored, y=labels.astype("S"))
        result = fit_backbone(data={"path": "data.h5"}, train={"epochs": 0})
        features.append(load(result["run"]).features(stored, "resnet18"))
    assert np.array(features[1:]) == pytest.approx(np.array(features[:1] * 2), abs=1e-5)
    with pytest.raises(InputError, match="takes pixels from 0 to 1, but this gives -"):
        fit_backbone(data={"path": "data.h5", "normalize": "standard"})


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"layer1.0.conv1.weight": np.zeros((64, 64, 1, 1))}, "tensor layer1.0.conv1.weight is 64 x 64 x 1 x 1, not"),
        ({"layer4.1.bn2.running_var": None}, "lacks the tensor layer4.1.bn2.running_var"),
        ({"layer1.2.conv1.weight": np.zeros(1)}, "a further tensor, layer1.2.conv1.weight"),
        ({"bn1.bias": np.full(64, np.nan)}, "tensor bn1.bias holds NaN"),
    ],
)
def test_weights_of_another_network_are_refused_by_tensor(changes, problem):
    write_photographs()
    write_weights(changes)
    with pytest.raises(InputError, match=f"(?s)weights.*{problem}"):
        fit_backbone()


def test_other_bad_input():
    write_photographs()
    with pytest.raises(InputError, match="cannot read the weights"):
        fit_backbone()
    Path(BACKBONE["weights"]).write_bytes(b"PK\3\4 as PyTorch saves them")
    with pytest.raises(InputError, match="no safetensors file"):
        fit_backbone()
    with pytest.raises(InputError, match="1 or 3 channels, but its input is 8 x 8 x 4"):
        network_of([BACKBONE], (8, 8, 4))


def test_without_a_network_the_message_says_how_to_supply_the_weights():
    write_photographs()
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "empty"}
    result = nnctl("train", backbone_config({"weights": None}), env=offline)
    assert result.returncode == 2
    assert "timm/resnet18.a1_in1k/resolve/main/model.safetensors" in result.stderr
    assert "`weights: model.safetensors`" in result.stderr
