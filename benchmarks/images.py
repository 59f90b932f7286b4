"""Time a frozen backbone beside timm: the whole command on a folder of photographs, and the features alone.

    python benchmarks/images.py FOLDER [--threads N] [--rounds 3]

FOLDER has a subfolder for each class. Prints medians of wall-clock and CPU seconds, as Markdown.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import yaml
from images_peer import BATCH_SIZE, timm, torch
from race import HERE, NNCTL

from nnctl.api.init import init
from nnctl.execution.executor import Executor
from nnctl.execution.features import FeatureExtractor
from nnctl.nn.layers.backbone import Backbone
from nnctl.nn.network import Network
from nnctl.system.machine import usable_cores
from nnctl.training.setup.backbones import load_backbones


def clocks() -> np.ndarray:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return np.array([time.perf_counter(), sum(usage.ru_utime + usage.ru_stime for usage in usages)])


def compare(title: str, rounds: int, *jobs: Callable[[], object]) -> None:
    """Ours and the peer's, in turns."""
    seconds = np.empty((rounds, len(jobs), 2))
    for turn, index in np.ndindex(rounds, len(jobs)):
        start = clocks()
        jobs[index]()
        seconds[turn, index] = clocks() - start
    cells = [f"{ours:.3g} | {theirs:.3g} | {theirs / ours:.2f}x" for ours, theirs in np.median(seconds, axis=0).T]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def compare_features(name: str, size: int, threads: int, rounds: int) -> None:
    network = Network([Backbone(name=name, size=size)], (size, size, 3), "float32")
    load_backbones(network, print)
    peer = timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).eval()
    peer = peer.to(memory_format=torch.channels_last)
    x = np.random.default_rng(0).random((BATCH_SIZE, size, size, 3), np.float32)
    with Executor(threads) as executor, torch.inference_mode():
        ours = partial(FeatureExtractor(network, 1, BATCH_SIZE, executor), x.reshape(BATCH_SIZE, -1), compiled=True)
        theirs = partial(peer, torch.from_numpy(x).permute(0, 3, 1, 2))
        for warm_up in (ours, theirs):
            warm_up()
        compare(f"{name}, {BATCH_SIZE} images of {size} pixels", rounds, ours, theirs)


def compare_commands(folder: Path, threads: int, rounds: int) -> None:
    config = yaml.safe_load(init([str(folder)]))
    config["train"]["threads"] = threads
    backbone = config["layers"][0]
    peer = [HERE / "images_peer.py", folder, backbone["name"], backbone["size"], config["train"]["epochs"]]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "HF_HUB_OFFLINE": "1"}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.yaml").write_text(yaml.safe_dump(config))
        run = partial(subprocess.run, cwd=scratch, env=environment, check=True, capture_output=True)
        commands = [*NNCTL, "train", "config.yaml"], [sys.executable, *map(str, peer)]
        compare("the whole command", rounds, *(partial(run, command) for command in commands))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    print("| Job | nnctl, s | timm, s | Speed | nnctl, CPU s | timm, CPU s | Speed |\n" + "|---" * 7 + "|")
    for name, size in [("resnet18", 128), ("resnet18", 224), ("resnet50", 128), ("resnet50", 224)]:
        compare_features(name, size, arguments.threads, 3 * arguments.rounds)
    compare_commands(arguments.folder.absolute(), arguments.threads, arguments.rounds)


if __name__ == "__main__":
    main()
