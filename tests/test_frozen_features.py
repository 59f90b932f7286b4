"""A frozen backbone runs once for each image, and training goes as if it ran at every step."""

from pathlib import Path

import numpy as np
import pytest
from helpers import dense, log_of, network_of, outputs_of, same_weights
from image_helpers import BACKBONE, backbone_config, fit_backbone, photographs, write_photographs, write_weights

from nnctl.api.evaluate import evaluate
from nnctl.api.summary import summary
from nnctl.api.train import train
from nnctl.events import ignore
from nnctl.execution.executor import Executor
from nnctl.execution.features import FeatureExtractor
from nnctl.execution.inference import Inference
from nnctl.nn.folding import fold_batch_norms
from nnctl.training.setup.backbones import load_backbones


@pytest.fixture
def extracted(monkeypatch):
    """The rows of each call of the backbone."""
    write_weights()
    write_photographs()
    counts, call = [], FeatureExtractor.__call__
    monkeypatch.setattr(
        FeatureExtractor, "__call__", lambda self, x, **keys: counts.append(len(x)) or call(self, x, **keys)
    )
    return counts


@pytest.mark.usefixtures("_all_is_compiled")
def test_folded_layers_give_the_same_features(cards):
    convolution = {"type": "conv2d", "filters": 3, "kernel": 3, "padding": 1}
    norm = {"type": "batch_norm", "activation": "prelu"}
    block = {"type": "residual", "layers": [convolution, norm], "shortcut": [convolution, "batch_norm"]}
    network = network_of([convolution | {"activation": "tanh"}, norm, block], (5, 6, 2))
    network.values[...] = np.random.default_rng(0).uniform(0.1, 1, network.size)
    x = np.random.default_rng(1).normal(size=(7, 60))
    folded = fold_batch_norms(network.stack, network.named(network.values))
    assert [node.layer.type for node in folded + folded[-1].children] == [
        *("conv2d", "batch_norm", "residual"),  # an activation stands between the first two
        *("conv2d", "conv2d"),
    ]
    for device in ("cpu", "cuda"):
        with Executor(2, device=device) as executor:
            features = FeatureExtractor(network, 3, 9, executor)(x, compiled=True)
        assert features == pytest.approx(outputs_of(network, x, compiled=False))


@pytest.mark.parametrize("keys", [{}, {"ensemble": 2, "epochs": 2}])
def test_the_run_is_that_of_the_whole_network(extracted, monkeypatch, keys):
    settings = {"layers": [BACKBONE, "dropout", dense()], "data": {"test": 0.25}, "train": keys}
    once = fit_backbone(**settings)
    assert sum(extracted) == 18
    monkeypatch.setattr("nnctl.training.loop.reusable_layers", lambda model: 0)
    for ours, plain in zip(log_of(once), log_of(fit_backbone(**settings)), strict=True):
        assert (ours["loss"], ours["val_loss"]) == pytest.approx((plain["loss"], plain["val_loss"]), rel=1e-3)
    assert evaluate(Path(once["run"]), split="validation")["loss"] == pytest.approx(once["val_loss"], rel=1e-3)


def test_features_that_do_not_fit_are_streamed_and_the_run_resumes_exactly(extracted, tmp_path):
    keys = {"memory": "30kB", "epochs": 4}
    whole = fit_backbone(train=keys)
    train(backbone_config(train=keys | {"epochs": 2}), out="halves")
    (tmp_path / BACKBONE["weights"]).unlink()
    assert same_weights(whole, train(backbone_config(train=keys), out="halves", resume=True))
    assert evaluate(Path(whole["run"]))["loss"] == pytest.approx(whole["val_loss"], rel=1e-3)


@pytest.mark.parametrize("compiled", [False, True])
def test_predicting_with_folded_features_equals_the_plain_layers(compiled):
    network = network_of([BACKBONE, dense(3)], (12, 10, 3), "float32")
    write_weights()
    load_backbones(network, ignore)
    x = photographs(5)[0].reshape(5, -1).astype("float32") / 255
    with Executor(1) as executor:
        plain = Inference(network, executor, batch_size=6, watched=["resnet18", "resnet18.bn1"]).run(x)
        folding = Inference(network, executor, batch_size=6, watched=["resnet18"])
        folding.expect(1e6 * compiled)
        folded = folding.run(x)
    assert folded.layers["resnet18"] == pytest.approx(plain.layers["resnet18"], abs=1e-4)
    assert folded.predictions == pytest.approx(plain.predictions, abs=1e-4)


def test_a_summary_gives_the_backbone_one_line():
    write_photographs()
    backbone, _ = summary(Path(backbone_config()))["layers"]
    assert backbone["parameters"] == 11_176_512 + 4800  # timm's, and a bias for each filter
