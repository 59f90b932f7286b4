"""Check the device cuda on a real card, and time it beside PyTorch: `make test-gpu`.

The data is random bytes in the shapes of the CPU's benchmark, so no network is needed. A ratio above 1 means that
nnctl is ahead. The exit code is 1 if a check fails; no time is a check.
"""

import json
import os
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import h5py
import numpy as np
import yaml
from safetensors.numpy import load_file

from nnctl.api.gradcheck import check_components
from nnctl.api.train import train
from nnctl.errors import NnctlError
from nnctl.events import ignore
from nnctl.execution.executor import require_device

HERE = Path(__file__).resolve().parent
IMAGE = (28, 28, 1)
# Each workload's rows, and their shape.
WORKLOADS = {
    "tabular": (60_000, (32,)),
    "mlp": (60_000, IMAGE),
    "sparse_ae": (60_000, IMAGE),
    "lenet": (12_800, IMAGE),
    "convnet": (12_800, IMAGE),
}
CHECKED_ROWS = 300
TOLERANCE = 1e-9
AUGMENTED = ["data.augment={shift: 2, flip: true}", "layers.1={type: batch_norm}", "data.validation=0.2"]
# The name of each check, its workload, and what it changes in that.
CHECKS = [
    *((name, name, []) for name in WORKLOADS),
    ("augmented", "convnet", AUGMENTED),
    ("ensemble", "tabular", ["train.ensemble=3"]),
    ("streamed", "mlp", ["train.memory=100KB", "data.validation=0.2"]),
]


class Result(NamedTuple):
    check: str
    subject: str
    error: float
    passed: bool


def write_workload(name: str, rows: int) -> Path:
    """Its config and its data, in a new folder."""
    folder = Path(tempfile.mkdtemp(dir="."))
    text = (HERE / "workloads" / f"{name}.yaml").read_text()
    random = np.random.default_rng(0)
    with h5py.File(folder / yaml.safe_load(text)["data"]["path"], "w") as file:
        file["train/x"] = random.integers(256, size=(rows, *WORKLOADS[name][1]), dtype=np.uint8)
        file["train/y"] = np.arange(rows) % 10
    (folder / "config.yaml").write_text(text)
    return folder / "config.yaml"


def run(config: Path, name: str, overrides: Sequence[str], *, resume: bool = False) -> Path:
    return Path(train(config, overrides, config.parent / name, ignore, resume=resume)["run"])


def largest_difference(one: Path, other: Path) -> float:
    """Of two runs' last weights and optimizer states."""
    first, second = (load_file(folder / "last.safetensors") for folder in (one, other))
    return float(np.max([np.abs(first[name] - second[name]).max() for name in first]))


def gradient_checks() -> Iterator[Result]:
    by_part = defaultdict(list)
    for check in check_components("cuda"):
        by_part[check.name.partition("/")[0]].append(check)
    for part, checks in by_part.items():
        error = max(check.error or 0.0 for check in checks)
        yield Result("gradcheck", part, error, all(check.status != "failed" for check in checks))


def training_checks(subject: str, workload: str, changes: Sequence[str]) -> Iterator[Result]:
    config = write_workload(workload, CHECKED_ROWS)
    on_cpu = [*changes, "train.epochs=2"]
    on_cuda = [*on_cpu, "train.device=cuda"]
    exact = ["train.dtype=float64"]
    error = largest_difference(run(config, "cpu", on_cpu + exact), run(config, "cuda", on_cuda + exact))
    yield Result("float64 as on the CPU", subject, error, error <= TOLERANCE)
    run(config, "resumed", [*on_cuda, "train.epochs=1"])
    error = largest_difference(run(config, "whole", on_cuda), run(config, "resumed", on_cuda, resume=True))
    yield Result("float32 resumes exactly", subject, error, error == 0)


def warm_epoch(log: Sequence[dict[str, Any]]) -> float:
    return float(median(line["seconds"] for line in log[1:]))


def print_checks() -> bool:
    print(f"{'check':26}{'of':24}{'error':>9}")
    passed = True
    for results in (gradient_checks(), *(training_checks(*each) for each in CHECKS)):
        for result in results:
            verdict = "passed" if result.passed else "FAILED"
            print(f"{result.check:26}{result.subject:24}{result.error:9.1e}  {verdict}", flush=True)
            passed &= result.passed
    return passed


def print_times() -> None:
    import gpu_peer
    import torch

    if not torch.cuda.is_available():
        raise SystemExit("the benchmark needs PyTorch's build for CUDA, and this one finds no GPU")
    print(f"\nA warm epoch in ms, on {torch.cuda.get_device_name()} with PyTorch {torch.__version__}")
    print(f"{'workload':12}{'precision':10}{'nnctl':>9}{'eager':>9}{'ratio':>7}{'graphs':>9}{'ratio':>7}  objectives")
    for name, (rows, _) in WORKLOADS.items():
        config = write_workload(name, rows)
        for precision, tf32 in (("float32", False), ("TF32", True)):
            folder = run(config, precision, ["train.device=cuda", f"train.tf32={json.dumps(tf32)}"])
            logs = [[json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]]
            keys = yaml.safe_load(config.read_text())
            logs += [gpu_peer.train(keys, config.parent, tf32=tf32, graphed=graphed) for graphed in (False, True)]
            ours, *theirs = (1000 * warm_epoch(log) for log in logs)
            columns = "".join(f"{each:9.1f}{each / ours:7.2f}" for each in theirs)
            objectives = " ".join(f"{log[-1]['objective']:.3f}" for log in logs)
            print(f"{name:12}{precision:10}{ours:9.1f}{columns}  {objectives}", flush=True)


def main() -> None:
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        try:
            require_device("cuda", ignore)
            passed = print_checks()
            print_times()
        except NnctlError as error:
            raise SystemExit(f"error: {error}") from None
    print(f"\n{'Every check passed' if passed else 'A check FAILED'}, in {time.perf_counter() - start:.0f} s.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
