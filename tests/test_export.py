"""ONNX Runtime against `predict`."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import TABLE, blobs, dense, fit, fit_table, write_h5

from nnctl import load
from nnctl.api.export import export
from nnctl.nn.activations import ACTIVATIONS
from nnctl.nn.layers import LAYERS

X, Y = blobs()
IMAGES = np.random.default_rng(0).integers(256, size=(120, 9, 8, 3), dtype="uint8")


def exported(result, feed):
    export(Path(result["run"]), Path("model.onnx"))
    onnx.checker.check_model("model.onnx", full_check=True)
    session = onnxruntime.InferenceSession("model.onnx")
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))


def assert_classifies_alike(result, feed, x):
    outputs, model = exported(result, feed), load(result["run"])
    assert outputs["probabilities"] == pytest.approx(model.probabilities(x), abs=1e-5)
    assert (outputs["prediction"] == model.predict(x)).all()


@pytest.mark.parametrize("name", [name for name, layer in LAYERS.components.items() if layer.test_case])
def test_every_layer(name):
    shape, keys = LAYERS.components[name].test_case
    before = [dense(int(np.prod(shape))), {"type": "reshape", "shape": list(shape)}]
    assert_classifies_alike(fit(layers=[*before, {"type": name, **keys}, dense()]), {"x": X}, X)


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
def test_every_activation_on_maps_and_on_rows(layout):
    stored = IMAGES if layout == "channels_last" else IMAGES.transpose(0, 3, 1, 2)
    write_h5(x=stored, y=np.array([b"a", b"b", b"c"])[Y])
    names = [name for name in ACTIVATIONS if name != "exp"]  # it would overflow here; poisson's test exports it
    maps = [{"type": "conv2d", "filters": 4, "kernel": 2, "padding": "same", "activation": name} for name in names]
    branches = [{"type": "residual", "layers": [layer]} for layer in maps]
    rows = [{"type": "residual", "layers": [dense(6, name)]} for name in names]
    layers = [maps[0] | {"contrast": 0.01}, *branches, "batch_norm", "max_pool", dense(6), *rows, "batch_norm", dense()]
    assert_classifies_alike(fit(layers=layers, data={"layout": layout}), {"x": stored.astype("float32")}, stored)
    assert json.loads({entry.key: entry.value for entry in onnx.load("model.onnx").metadata_props}["classes"]) == list(
        "abc"
    )


def test_a_table_with_gaps_and_new_categories():
    table = {key: TABLE[key] for key in ("size", "weight")} | {"town": ["Rome", "", "OSLO", *TABLE["town"][3:]]}
    feed = {key: np.array(cells, object if key == "town" else "float32") for key, cells in table.items()}
    for data in ({}, {"max_categories": 2}):
        assert_classifies_alike(fit_table(data=data), feed, table)


def test_other_tasks_and_inputs_far_from_zero():
    far = X.astype(float) + 1.7e9
    write_h5(x=far, y=50 + X[:, 0])
    result = fit()
    assert exported(result, {"x": far})["prediction"] == pytest.approx(load(result["run"]).predict(far), abs=1e-5)
    write_h5(x=X, y=Y > 0)
    assert_classifies_alike(fit(loss="binary_cross_entropy"), {"x": X}, X)
    write_h5(x=X, y=X > 0)
    assert_classifies_alike(fit(), {"x": X}, X)
    write_h5(x=IMAGES[..., 0])
    result = fit(
        task="autoencoder", layers=[{"type": "conv2d", "kernel": 3, "padding": 1}], train={"anomaly_quantile": 0.5}
    )
    outputs = exported(result, {"x": IMAGES[..., 0].astype("float32")})
    for name, column in load(result["run"]).columns(IMAGES[..., 0]).items():
        assert outputs[name] == pytest.approx(column, abs=1e-5)
