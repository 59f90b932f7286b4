"""Mistakes with their files, and class activation maps."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import dense, table_text, weights_of, write_config
from image_helpers import fit_backbone, photographs, write_photographs, write_weights

from nnctl import load
from nnctl.api.opening import open_model
from nnctl.api.report import report
from nnctl.api.train import train
from nnctl.events import ignore
from nnctl.inspection.activation_maps import activation_maps
from nnctl.model.evaluation import Evaluator

LAYERS = [{"type": "conv2d", "filters": 4, "kernel": 3, "activation": "tanh"}, "global_avg_pool", dense()]


def test_a_map_is_the_feature_maps_under_the_weights_of_the_predicted_class():
    write_weights()
    write_photographs()
    result = fit_backbone({"size": 64})
    x = photographs(3)[0]
    model, weight = load(result["run"]), weights_of(result, "best")["dense_2.weight"]
    maps = model.features(x, "resnet18.layer4.1").reshape(3, 2, 2, 512)
    weight = (weight - weight.mean(axis=1, keepdims=True))[:, model.probabilities(x).argmax(axis=1)]
    expected = np.einsum("nhwc,cn->nhw", maps, weight).clip(0)
    found = activation_maps(open_model(Path(result["run"]), ignore).model, x.reshape(3, -1) / np.float32(255))
    assert found == pytest.approx(expected / expected.max(axis=(1, 2), keepdims=True), abs=1e-3)


@pytest.mark.parametrize("data", [{"path": "photos"}, {"path": "labels.csv", "y": "y", "columns": {"file": "image"}}])
def test_mistakes_are_named_by_their_files(data):
    files, colours = write_photographs(count=40), photographs(40)[1].tolist()
    files[0] = files[0].rename("photos/blue/<b>.png")  # which is red
    Path("labels.csv").write_text(table_text({"file": files, "n": np.arange(40) % 3, "y": ["blue", *colours[1:]]}))
    keys = {"optimizer": {"type": "adam", "lr": 0.05}, "train": {"epochs": 15}}
    result = train(write_config(data=data | {"validation": 0}, layers=LAYERS, **keys))
    report([Path(result["run"])], Path("report.html"))
    page = Path("report.html").read_text()
    assert re.findall(r"<small>file</small> (.*?)<br>", page) == ["blue/&lt;b&gt;.png"]
    assert page.count('alt="class activation map') == 1


def test_the_report_goes_through_the_rows_once(monkeypatch):
    write_weights()
    write_photographs()
    run = Path(fit_backbone(train={"epochs": 1})["run"])
    passes, outputs = [], Evaluator.outputs
    monkeypatch.setattr(Evaluator, "outputs", lambda *arguments: passes.append(1) or outputs(*arguments))
    report([run], Path("report.html"))
    assert len(passes) == 1
