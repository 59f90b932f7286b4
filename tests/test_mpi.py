"""Real ranks, under mpiexec."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import COMPILING_NNCTL, blobs, dense, fit, log_of, nnctl, same_weights, write_config, write_h5

from nnctl.api.train import train
from nnctl.data.batches import Batches
from nnctl.data.rows import Rows
from nnctl.encoders.array import ArrayEncoder
from nnctl.heads.autoencoder import Autoencoder
from nnctl.runs.checkpoint import load_checkpoint
from nnctl.system.ranks import Alone

MPIEXEC = Path(sys.executable).with_name("mpiexec")
IMAGES, LABELS = np.random.default_rng(0).random((60, 6, 6, 2)), np.arange(60) % 3
SPARSE = dense(5, "sigmoid", sparsity={"target": 0.1, "weight": 1})
CONVOLUTION = {"type": "conv2d", "filters": 3, "kernel": 3}
# 54 training rows in batches of 13 leave 2 for the last, so one of three ranks then has none.
CASES = {
    "sparse": {"task": "autoencoder", "layers": [SPARSE, dense()], "regularization": {"frobenius": 0.1}},
    "batch_norm": {
        "layers": [CONVOLUTION, {"type": "batch_norm", "activation": "relu"}, "max_pool", "dropout", dense()],
        "data": {"augment": {"shift": 1, "flip": True}},
        "optimizer": {"type": "sgd", "momentum": 0.9, "clip_norm": 1},
    },
    "lbfgs": {
        "layers": [CONVOLUTION | {"pretrain": {"method": "kmeans"}}, SPARSE | {"pretrain": {"epochs": 2}}, dense()],
        "optimizer": "lbfgs",
    },
}


def launch(ranks, *arguments, compiled=False):
    program = COMPILING_NNCTL if compiled else [sys.executable, "-m", "nnctl"]
    command = [MPIEXEC, "-n", str(ranks), *program, "train", "config.yaml", *arguments]
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def on_ranks(ranks, *arguments, compiled=False):
    with launch(ranks, *arguments, compiled=compiled) as process:
        printed, said = process.communicate(timeout=120)
    assert process.returncode == 0, said
    return json.loads(printed)


@pytest.mark.parametrize(("ranks", "compiled"), [(2, True), (3, True), (3, False)])
@pytest.mark.parametrize("case", CASES)
def test_ranks_train_as_one_process_does(case, ranks, compiled):
    write_h5(x=IMAGES, y=LABELS)
    alone = fit(**CASES[case], train={"dtype": "float64", "batch_size": 13, "threads": 2})
    together = on_ranks(ranks, compiled=compiled)
    assert same_weights(alone, together, tolerance=1e-9)
    for ours, theirs in zip(log_of(together), log_of(alone), strict=True):
        assert ours | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, abs=1e-9)


def test_each_rank_streams_only_its_own_stretch():
    class Watched:
        shape, dtype, read = (1000, 1), np.dtype(float), ()

        def __getitem__(self, rows):
            self.read = {*self.read, *range(1000)[rows]}
            return np.arange(1000.0)[rows, None]

    raw, seen, read = (ArrayEncoder(shape=(1,)), Autoencoder(shape=(1,))), [], []
    for rank in range(3):
        world, column = Alone(), Watched()
        world.rank, world.size = rank, 3
        batches = Batches(Rows(column, None, np.arange(1000) % 10 > 0, 2000), *raw, 31, "float64", 0, world=world)
        seen.append([x[:, 0].tolist() for x, *_ in batches.epoch(1)])
        read += column.read
    assert [sum(map(len, shares)) for shares in zip(*seen, strict=True)] == [31] * 29 + [1]
    assert sorted(row for shares in seen for share in shares for row in share) == [
        row for row in range(1000) if row % 10
    ]
    assert len(read) == len(set(read))


def ranks_of(launcher):
    processes = [line.split() for line in subprocess.check_output(["ps", "-eo", "pid=,ppid="], text=True).splitlines()]
    proxies = [pid for pid, parent in processes if int(parent) == launcher.pid]
    return [int(pid) for pid, parent in processes if parent in proxies]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_or_stopped_run_resumes_exactly_and_on_other_ranks(number):
    write_h5(x=blobs()[0], y=blobs()[1])
    write_config(
        layers=[dense(8, "relu"), "dropout", dense()],
        train={"epochs": 10**6, "dtype": "float64", "checkpoint_every": 5},
    )
    with launch(2, "--out", "run") as process:
        while not process.stderr.readline().startswith("epoch       3"):
            assert process.poll() is None
        os.kill(max(ranks_of(process)) if number == signal.SIGKILL else process.pid, number)
        said = process.communicate(timeout=60)[1]
    assert ("--resume" in said) == (number == signal.SIGTERM)
    epochs = load_checkpoint(Path("run/last.safetensors")).progress["epoch"] + 2
    resumed = on_ranks(2, "--out", "run", "--resume", "--set", f"train.epochs={epochs}")
    assert same_weights(resumed, on_ranks(2, "--set", f"train.epochs={epochs}"))
    longer = [f"train.epochs={epochs + 1}"]
    assert same_weights(train("config.yaml", longer, "run", resume=True), train("config.yaml", longer), tolerance=1e-9)


def test_a_failure_ends_all_ranks_with_one_message():
    write_config()
    with launch(3) as process:
        said = process.communicate(timeout=60)[1]
    assert process.returncode == 2
    assert said.strip().splitlines() == ["error: config.yaml:2: data.path: data.h5 does not exist"]


def test_without_mpi4py_several_copies_are_refused():
    Path("mpi4py.py").write_text("raise ImportError('it is not installed')")
    done = nnctl("train", write_config(), env=os.environ | {"PMI_SIZE": "2"})
    assert done.returncode == 2
    assert "2 processes were launched" in done.stderr
