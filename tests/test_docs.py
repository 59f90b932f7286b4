"""The manual's commands and the shipped configs work as they are written."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TABLE, table_text, write_h5

from nnctl.api.examples import write_examples
from nnctl.api.gradcheck import gradcheck
from nnctl.api.train import train
from nnctl.config.loading import load_config
from nnctl.errors import InputError

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_readmes_commands():
    Path("table.csv").write_text(table_text({"label" if key == "kind" else key: cells for key, cells in TABLE.items()}))
    Path("new.csv").write_text(table_text())
    lines = [
        line for block in blocks_of(ROOT / "README.md", "sh") for line in block.splitlines() if line.startswith("nnctl")
    ]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # Without jq, its one use here is to pick a key of the result.
    pick = f"""{sys.executable} -c "import json, sys; print(json.load(sys.stdin)['${{2#.}}'])" """
    jq = f"type jq >/dev/null || jq() {{ {pick}; }}"
    write_examples(Path())
    done = subprocess.run(
        ["bash", "-ec", "\n".join(["set -o pipefail", jq, *lines])],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert '"accuracy": 0.9' in done.stdout
    assert "id,prediction,p_ant" in done.stdout


@pytest.mark.parametrize("config", sorted((ROOT / "configs").glob("**/*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_config_trains_and_passes_the_gradient_check(config):
    experiment = load_config(config)[0]
    if experiment.data.name:  # stands in for the download
        Path("cache/datasets").mkdir(parents=True)
        images = np.random.default_rng(0).integers(256, size=(40, 28, 28), dtype="uint8")
        write_h5(f"cache/datasets/{experiment.data.name}.h5", x=images, y=np.arange(40) % 10)
    stages = [index for index, layer in enumerate(experiment.layers) if getattr(layer, "pretrain", None)]
    short = [f"layers.{index}.pretrain.epochs=2" for index in stages]
    assert np.isfinite(train(config, ["train.epochs=2", *short])["objective"])
    assert gradcheck(config)["passed"]


def test_examples_never_replace_a_changed_file():
    assert write_examples(Path("tour")) == write_examples(Path("tour"))
    Path("tour/configs/curve.yaml").write_text("mine")
    with pytest.raises(InputError, match="other content"):
        write_examples(Path("tour"))


def test_the_config_reference_is_up_to_date():
    assert (ROOT / "docs/config.md").read_text() == runpy.run_path(ROOT / "docs/make_reference.py")["reference"]()


def test_the_contributors_example_layer_passes_the_gradient_check():
    example, registration = blocks_of(ROOT / "docs/architecture.md", "python")
    check = """
from nnctl.api.gradcheck import gradcheck
result = gradcheck()
print(result["passed"], *(tensor["name"] for tensor in result["tensors"]))
"""
    script = f"{example}\nfrom nnctl.nn.layers import LAYERS\n{registration}\n{check}"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert printed[0] == "True"
    assert "gain/gain_3.factor" in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_links_lead_somewhere(page):
    assert not [link for link in re.findall(r"\]\(([^#)]+)[#)]", page.read_text()) if not (page.parent / link).exists()]
