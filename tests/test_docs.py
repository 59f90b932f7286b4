"""The manual's commands and the shipped configs work as they are written."""

import os
import re
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import ROOT, TABLE, table_text, write_h5

import nnctl
from nnctl.api.examples import write_examples
from nnctl.api.gradcheck import gradcheck
from nnctl.api.train import train
from nnctl.config.loading import load_config
from nnctl.errors import InputError

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def printed_by(lines):
    """In a folder with a table."""
    Path("table.csv").write_text(table_text({"label" if key == "kind" else key: cells for key, cells in TABLE.items()}))
    Path("new.csv").write_text(table_text())
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "\n".join(["set -o pipefail", *lines])
    done = subprocess.run(["bash", "-ec", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readmes_commands():
    lines = [
        line for block in blocks_of(ROOT / "README.md", "sh") for line in block.splitlines() if line.startswith("nnctl")
    ]
    # Without jq, its one use here is to pick a key of the result.
    pick = f"""{sys.executable} -c "import json, sys; print(json.load(sys.stdin)['${{2#.}}'])" """
    write_examples(Path())
    printed = printed_by([f"type jq >/dev/null || jq() {{ {pick}; }}", *lines])
    assert '"accuracy": 0.9' in printed
    assert "id,prediction,p_ant" in printed


@pytest.mark.skipif(not shutil.which("curl"), reason="the page's client is curl")
def test_the_serving_pages_commands():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (commands,) = blocks_of(ROOT / "docs/serving.md", "sh")
    printed = printed_by(
        ["export no_proxy=127.0.0.1", "trap 'kill $! || true' EXIT", commands.replace("8000", str(port))]
    )
    assert printed.count('{"prediction": ') == len(TABLE["id"]) + 1


def test_the_python_pages_examples():
    names = {}
    exec("\n".join(blocks_of(ROOT / "docs/python.md", "python")), names)
    assert names["classifier"].score(names["inputs"], names["labels"]) > 0.95
    assert names["model"].evaluate(names["wines"])["accuracy"] > 0.9


def test_the_manuals_transformer_learns_which_step_is_first():
    x = np.random.default_rng(0).normal(size=(600, 4, 2))
    config = yaml.safe_load(*blocks_of(ROOT / "docs/sequence-layers.md", "yaml"))
    assert nnctl.train(config, ["train.epochs=15"], data=(x, x[:, 0, 0] > 0))["val_accuracy"] > 0.85


# Those for series need data of their own, which test_series_recipes.py writes.
SHIPPED = sorted(path for path in (ROOT / "configs").glob("**/*.yaml") if path.parent.name != "series")


@pytest.mark.parametrize("config", SHIPPED, ids=lambda path: path.stem)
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


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_links_lead_somewhere(page):
    assert not [link for link in re.findall(r"\]\(([^#)]+)[#)]", page.read_text()) if not (page.parent / link).exists()]
