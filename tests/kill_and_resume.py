"""Kill `nnctl train` with SIGKILL at random moments, resume it each time, and compare with an uninterrupted run.

python tests/kill_and_resume.py [KILLS] [SEED]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from itertools import count, cycle
from pathlib import Path

import numpy as np
import yaml

from nnctl.runs.checkpoint import load_checkpoint

DIGITS = {"path": str(Path(__file__).parent.parent / "datasets/digits.h5")}
HIDDEN = {"type": "dense", "units": 48, "activation": "sigmoid"}
DROPOUT, OUTPUT = {"type": "dropout", "rate": 0.2}, {"type": "dense"}
CONFIGS = {
    "dense": {
        "layers": [HIDDEN, DROPOUT, OUTPUT],
        "optimizer": {"lr": 0.05},
        "schedule": {"type": "plateau", "gamma": 0.8, "warmup": {"steps": 50}},
        "train": {"epochs": 60, "batch_size": 16, "checkpoint_every": 47},
    },
    "convolutional": {
        "data": DIGITS | {"augment": {"shift": 1}},
        "layers": [
            {"type": "conv2d", "filters": 32, "kernel": 3, "padding": "same"},
            {"type": "conv2d", "filters": 32, "kernel": 3, "padding": "same"},  # worth Winograd's method, and workers
            {"type": "batch_norm", "activation": "relu"},
            "max_pool",
            DROPOUT,
            OUTPUT,
        ],
        "schedule": "cosine",
        "train": {"epochs": 20, "batch_size": 64, "checkpoint_every": 9},
    },
    "compiled": {  # in NumPy at first, and then compiled for two threads, but for the shorter last batch
        "layers": [HIDDEN | {"units": 384}, {"type": "batch_norm"}, DROPOUT, HIDDEN | {"units": 384}, OUTPUT],
        "train": {"epochs": 16, "batch_size": 96, "checkpoint_every": 11, "threads": 2},
    },
    "streamed": {
        "layers": [HIDDEN, DROPOUT, OUTPUT],
        "optimizer": {"type": "sgd", "momentum": 0.9},
        "train": {"epochs": 12, "batch_size": 16, "memory": "30KB", "checkpoint_every": 23},
    },
    "pretraining": {
        "layers": [HIDDEN | {"pretrain": {"noise": 0.2, "epochs": 150}}] * 2 + [OUTPUT],
        "train": {"epochs": 40, "batch_size": 32},
    },
    "lbfgs": {
        "layers": [HIDDEN, OUTPUT],
        "regularization": {"l2": 0.01},
        "optimizer": "lbfgs",
        "train": {"epochs": 300},
    },
}


def start(config, run):
    """Returns once the process has its run folder, which a resume needs."""
    resume = ["--resume"] * (run / "metrics.jsonl").exists()
    command = [sys.executable, "-m", "nnctl", "train", config, "--out", run, *resume]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    said = []
    for line in process.stderr:
        if line.startswith("run "):
            return process
        said.append(line)
    raise AssertionError("".join(said))


def survives(process, seconds):
    """Whether the run ended by itself before it was to be killed."""
    with process:
        try:
            said = process.communicate(timeout=seconds)[1]
        except subprocess.TimeoutExpired:
            process.kill()
            return False
    assert process.returncode == 0, said
    return True


def log_of(path):
    return [json.loads(line) | {"seconds": 0} for line in path.read_text().splitlines()]


def assert_same(run, reference, kind):
    assert sorted(path.name for path in run.iterdir()) == sorted(path.name for path in reference.iterdir())
    ours, theirs = log_of(run / "metrics.jsonl"), log_of(reference / "metrics.jsonl")
    assert [line["epoch"] for line in ours] == list(range(1, len(ours) + 1))
    if kind == "lbfgs":  # its history starts anew
        assert abs(ours[-1]["objective"] / theirs[-1]["objective"] - 1) < 0.01
        return
    for log in reference.glob("**/*.jsonl"):
        assert log_of(run / log.relative_to(reference)) == log_of(log)
    for name in ("last.safetensors", "best.safetensors"):
        ours, theirs = load_checkpoint(run / name).tensors, load_checkpoint(reference / name).tensors
        assert ours.keys() == theirs.keys()
        assert all(np.array_equal(ours[key], theirs[key]) for key in ours), f"{run / name} differs"


def kill_and_resume(folder, kills, seed, kinds=tuple(CONFIGS)):
    """Returns how many runs were completed and compared."""
    chance, durations = random.Random(seed), {}
    for number, kind in zip(count(1), cycle(kinds)):
        config, reference, run = folder / f"{kind}.yaml", folder / kind, folder / f"run{number}"
        if kind not in durations:
            config.write_text(yaml.safe_dump({"data": DIGITS} | CONFIGS[kind]))
            process, began = start(config, reference), time.monotonic()
            survives(process, None)
            durations[kind] = time.monotonic() - began
        for attempt in count():
            if survives(
                start(config, run), chance.uniform(0, 0.6 * durations[kind]) if kills and attempt < 6 else None
            ):
                break
            kills -= 1
            for checkpoint in run.glob("*.safetensors"):
                load_checkpoint(checkpoint)
        assert_same(run, reference, kind)
        if not kills:
            return number
    raise AssertionError


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kills", type=int, nargs="?", default=200)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    kills, seed = vars(parser.parse_args()).values()
    with tempfile.TemporaryDirectory() as scratch:
        runs = kill_and_resume(Path(scratch), kills, seed)
    print(f"{kills} kills in {runs} runs: every model and log equals that of the uninterrupted run")
