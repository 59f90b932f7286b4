"""The commands as processes: streams, exit codes and terminals."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, dense, nnctl, write_config, write_h5

from nnctl import __version__

COMMAND = [sys.executable, "-m", "nnctl"]


@pytest.fixture
def config():
    x, y = blobs()
    write_h5(x=x, y=np.array([b"[red]", b"\x1b[2J", b"plain"])[y])
    return write_config()


def test_results_pipe_from_one_command_to_the_next(config):
    trained = nnctl("train", "-", "--set", "train.epochs=2", input=Path(config).read_text())
    assert trained.stdout.count("\n") == 1
    assert [line[:9] for line in trained.stderr.splitlines() if line.startswith("epoch")] == ["epoch 1/2", "epoch 2/2"]
    scores = json.loads(nnctl("eval", json.loads(trained.stdout)["checkpoint"]).stdout)
    assert scores.keys() >= {"split", "rows", "loss", "accuracy", "f1", "per_class", "confusion"}


def test_a_result_that_is_no_number_is_null():
    assert json.loads(nnctl("data", "info", "-", input="a,b\n1,\n2,\n").stdout)["columns"][1]["min"] is None


def test_tables_keep_labels_as_text(config):
    nnctl("train", config)
    table = nnctl("eval", "runs/config", "--format", "table").stdout
    assert "[red]" in table
    assert "\\x1b[2J" in table
    assert "\x1b" not in table
    assert "dense_2.bias" in nnctl("gradcheck", config, "--format", "table").stdout
    assert "67 (67 trainable)" in nnctl("summary", config, "--format", "table").stdout


def test_a_terminal_gets_a_live_display_and_a_table(config):
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "train", config], stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(terminal)
        shown = b""
        while b"seconds" not in shown:
            shown += os.read(screen, 65536)
    os.close(screen)
    assert all(word in shown for word in (b"left", b"val_accuracy", b"lr 0.001", b"runs/config/1/best.safetensors"))


def test_mistakes_exit_2_and_divergence_1(config):
    for arguments in (
        ["train", "none.yaml"],
        ["train", config, "--set", "seed=x"],
        ["eval", config],
        ["eval", "."],
        ["fly"],
    ):
        done = nnctl(*arguments)
        assert (done.returncode, done.stdout) == (2, "")
        assert "Traceback" not in done.stderr
    write_config(layers=[dense()], loss="squared_error", optimizer={"type": "sgd", "lr": 1e9})
    done = nnctl("train", config)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Warning" not in done.stderr


def test_closed_streams_do_not_stop_a_run(config):
    with subprocess.Popen([*COMMAND, "train", config], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert len(Path("runs/config/1/metrics.jsonl").read_text().splitlines()) == 3


def test_help_loads_no_heavy_library():
    assert nnctl("--version").stdout == f"nnctl {__version__}\n"
    done = nnctl("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "Examples" in done.stdout
    assert not [name for name in ("numpy", "pydantic", "rich", "h5py") if name in done.stderr]
    assert "layers" in json.loads(nnctl("schema").stdout)["properties"]
