"""Plug-ins, in packages that are laid out as pip would install them."""

import json
import os
import shlex
import shutil
import sys
import tomllib
from importlib import invalidate_caches
from pathlib import Path

import jsonschema
import numpy as np
import onnxruntime
import pytest
import yaml
from helpers import ROOT, blobs, dense, fit, nnctl, same_weights, write_config
from safetensors import safe_open
from test_docs import blocks_of

from nnctl.api.examples import write_examples
from nnctl.api.export import export
from nnctl.api.gradcheck import gradcheck
from nnctl.api.predict import TrainedModel
from nnctl.api.train import train
from nnctl.config.schema import config_schema
from nnctl.entry_points import installed_plugins
from nnctl.errors import InputError
from nnctl.inspection.gradcheck import check_gradients
from nnctl.inspection.test_cases import all_cases
from nnctl.settings import load_plugin

EXAMPLE = ROOT / "examples/plugin"
MANUAL = ROOT / "docs/plugins.md"
GAIN, EXPORT = blocks_of(MANUAL, "python")
WITH_GAIN = [dense(6), {"type": "gain", "start": 2, "activation": "tanh"}, dense()]
X, _ = blobs()


class Site:
    """A folder of installed packages, for this process and its children."""

    def __init__(self, folder):
        self.folder = folder
        self.modules = set()

    def install(self, project, module, source):
        metadata = self.folder / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
        metadata.mkdir(exist_ok=True)
        (metadata / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
        lines = [f"{name} = {target}\n" for name, target in project["entry-points"]["nnctl.plugins"].items()]
        (metadata / "entry_points.txt").write_text("[nnctl.plugins]\n" + "".join(lines))
        (self.folder / f"{module}.py").write_text(source, encoding="utf-8")
        self.modules.add(module)
        self.forget()

    def install_layer(self, source=GAIN, package="my-layers", name="gain", target="Gain"):
        module = package.replace("-", "_")
        entry_points = {"nnctl.plugins": {name: f"{module}:{target}"}}
        self.install({"name": package, "version": "1.0", "entry-points": entry_points}, module, source)

    def install_example(self):
        project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
        self.install(project, "nnctl_example_plugin", (EXAMPLE / "nnctl_example_plugin.py").read_text("utf-8"))

    def uninstall(self):
        for metadata in self.folder.glob("*.dist-info"):
            shutil.rmtree(metadata)
        self.forget()

    def forget(self):
        """As a new process would have."""
        for module in self.modules:
            sys.modules.pop(module, None)
        os.utime(self.folder, ns=(0, int.from_bytes(os.urandom(7))))  # importlib.metadata's cache goes by this
        invalidate_caches()
        installed_plugins.cache_clear()
        load_plugin.cache_clear()


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = Site(tmp_path / "site")
    site.folder.mkdir()
    monkeypatch.syspath_prepend(site.folder)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(site.folder), str(ROOT)]))
    yield site
    site.uninstall()


def test_the_manuals_example(site):
    site.install(tomllib.loads(blocks_of(MANUAL, "toml")[0])["project"], "my_layers", GAIN)
    write_examples(Path())
    Path("gain.yaml").write_text(blocks_of(MANUAL, "yaml")[0])
    commands = [shlex.split(line)[1:] for line in blocks_of(MANUAL, "sh")[0].splitlines()]
    checked, _, evaluated = (json.loads(nnctl(*command, check=True).stdout) for command in commands)
    assert checked["passed"]
    assert "gain_2.factor" in [tensor["name"] for tensor in checked["tensors"]]
    assert evaluated["accuracy"] > 0.5


@pytest.mark.usefixtures("_all_is_compiled")
def test_the_example_package_compiles_and_resumes_exactly(site):
    site.install_example()
    config, settings = EXAMPLE / "curve.yaml", ["train.threads=2", "train.dtype=float64"]
    whole = train(config, [*settings, "train.epochs=4"], "whole")
    train(config, [*settings, "train.epochs=2"], "parts")
    assert same_weights(whole, train(config, [*settings, "train.epochs=4"], "parts", resume=True))
    assert same_weights(whole, train(config, [*settings, "train.epochs=4", "train.compile=false"], "plain"), 1e-9)
    assert whole["val_rmse"] < whole["baseline"]["val_rmse"]


def test_gradcheck_and_the_schema_know_every_plugin(site):
    site.install_example()
    cases = dict(all_cases())
    for case in (cases[name] for name in ("gain", "softsign", "log_cosh")):
        assert {check.status for check in check_gradients(case.network, case.loss, case.batch, 0)} == {"passed"}
    assert gradcheck(EXAMPLE / "curve.yaml")["passed"]
    config = yaml.safe_load((EXAMPLE / "curve.yaml").read_text())
    jsonschema.validate(config, json.loads(nnctl("schema").stdout))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config, config_schema())


def test_a_class_may_share_its_name_with_a_built_in_one(site):
    site.install_layer(GAIN.replace("Gain", "Dense"), target="Dense")
    jsonschema.validate({"data": {"path": "x"}, "layers": WITH_GAIN}, config_schema(with_plugins=True))


def test_sweep_workers_find_a_plugin(site):
    site.install_layer()
    fit(layers=WITH_GAIN, sweep={"parameters": {"layers.1.start": [1, 3]}})
    trials = json.loads(nnctl("sweep", "config.yaml", "--workers", 1, check=True).stdout)["trials"]
    assert [trial["status"] for trial in trials] == ["complete"] * 2
    assert trials[0]["val_loss"] != trials[1]["val_loss"]


def test_onnx_is_optional(site):
    site.install_layer()
    checkpoint = Path(fit(layers=WITH_GAIN)["checkpoint"])
    with pytest.raises(InputError, match="layer gain_2 has no ONNX form"):
        export(checkpoint, Path("model.onnx"))
    site.install_layer(f"{GAIN}\n{EXPORT}")
    export(checkpoint, Path("model.onnx"))
    [probabilities] = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], {"x": X})
    assert np.allclose(probabilities, TrainedModel(checkpoint).probabilities(X), atol=1e-5)


def test_a_checkpoint_names_its_plugin_but_no_module(site):
    site.install_layer(package="some-package")
    checkpoint = fit(layers=WITH_GAIN)["checkpoint"]
    with safe_open(checkpoint, "numpy") as file:
        assert json.loads(file.metadata()["plugins"]) == {"gain": {"package": "some-package", "version": "1.0"}}
        assert "some_package" not in str(file.metadata())
    site.uninstall()  # which leaves the module where it could be imported
    with pytest.raises(InputError, match=r"needs the plug-in 'gain' of the package some-package 1.0, which is not"):
        TrainedModel(checkpoint)
    site.install_layer(package="another")
    with pytest.raises(InputError, match="belongs to the package another"):
        TrainedModel(checkpoint)
    assert not site.modules & sys.modules.keys()


def test_work_without_plugins_imports_none(site):
    site.install_layer("raise RuntimeError")
    assert len(TrainedModel(fit()["checkpoint"]).predict(X)) == len(X)


def test_a_broken_plugin_stops_only_those_who_use_it(site):
    site.install_layer()
    site.install_layer("import absent_module", "broken", "other")
    fit(layers=WITH_GAIN)
    with pytest.raises(InputError, match=r"'other' of the package broken 1.0 cannot import .* 'absent_module'"):
        config_schema(with_plugins=True)


@pytest.mark.parametrize(
    ("name", "owner"), [("gain", "the plug-in 'gain' of the package"), ("Gain", "the plug-in"), ("relu", "nnctl's")]
)
def test_a_name_taken_twice_is_an_error(site, name, owner):
    site.install_layer()
    site.install_layer(package="rival", name=name)
    with pytest.raises(InputError, match=f"has a name that is taken by {owner}") as refusal:
        fit()
    assert "rival" in str(refusal.value)


FAULTS = {
    "is no subclass of a base": ("(plugins.ParametricLayer)", ""),
    "needs this line in its class": ('"gain"', '"other"'),
    "does not define own_parameters": ("own_parameters", "parameters_of_its_own"),
    "SyntaxError": ("def backward(dy):", "def backward(dy)"),
    "settings that pydantic cannot check": ("plugins.Positive", "'Undefined'"),
    "gain_2 gives no array for the gradient of 'factor'": ('{"factor": ', '{"scale": '),
    r"gain_2 gives the shape \(\) for the gradient of 'factor'": ("plugins.sum_per_channel(dy * x)", "(dy * x).sum()"),
    r"gain_2 gives the shape \(16, 1\) for its output": ("return x * params.factor,", "return x[:, :1],"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_in_a_plugin_is_named(site, message):
    site.install_layer(GAIN.replace(*FAULTS[message]))
    with pytest.raises(InputError, match=message):
        fit(layers=WITH_GAIN)


def test_gradcheck_finds_a_wrong_gradient(site):
    site.install_layer(GAIN.replace("dy * x)", "dy)"))
    fit(layers=WITH_GAIN)
    assert [each["name"] for each in gradcheck("config.yaml")["tensors"] if each["status"] == "failed"] == [
        "gain_2.factor"
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"layers": [{"type": "gain", "start": -1}]}, r"config.yaml:5.*layers.0.start.* greater than 0"),
        ({"layers": ["gian"]}, "did you mean 'gain'"),
        ({"optimizer": "gain"}, "'gain' of the package my-layers 1.0 is no optimizer"),
    ],
)
def test_a_plugins_settings_are_validated(site, keys, message):
    site.install_layer()
    with pytest.raises(InputError, match=message):
        train(write_config(**keys))
