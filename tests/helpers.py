"""Small data sets, configs and networks for the tests."""

import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import yaml
from safetensors.numpy import load_file

from nnctl.api.train import train
from nnctl.compiler.cpu import schedule
from nnctl.execution import sizes
from nnctl.execution.executor import Executor
from nnctl.execution.inference import Inference
from nnctl.execution.objective import Objective
from nnctl.nn.layers import LAYERS
from nnctl.nn.losses import LOSSES
from nnctl.nn.network import Network
from nnctl.nn.optimizers import OPTIMIZERS
from nnctl.ops.arrays import Batch

ROOT = Path(__file__).parent.parent
SMALL = [{"type": "dense", "units": 8, "activation": "tanh"}, {"type": "dense"}]
PLAIN_LOSSES = [name for name in LOSSES if name != "per_target"]


def dense(units=None, activation="linear", **keys):
    return {"type": "dense", "activation": activation, **({"units": units} if units else {}), **keys}


def blobs(rows=120, classes=3, features=4, seed=0):
    """Well-separated classes, sorted by class."""
    y = np.arange(rows) * classes // rows
    centres = 4 * np.random.default_rng(99).normal(size=(classes, features))
    return (centres[y] + np.random.default_rng(seed).normal(size=(rows, features))).astype("float32"), y


def write_h5(path="data.h5", arrays=None, options=None, **native):
    with h5py.File(path, "w") as file:
        for key, values in ((arrays or {}) | {f"train/{key}": values for key, values in native.items()}).items():
            file.create_dataset(key, data=values, **(options or {}) if np.ndim(values) > 1 else {})
    return str(path)


def write_config(path="config.yaml", data=None, **keys):
    config = {"data": {"path": "data.h5", **(data or {})}, "layers": SMALL, **keys}
    config["train"] = {"epochs": 3, "batch_size": 16, **keys.get("train", {})}
    Path(path).write_text(yaml.safe_dump(config, sort_keys=False))
    return path


def fit(**keys):
    """Train on data.h5, which by default holds blobs."""
    if not Path("data.h5").exists():
        x, y = blobs()
        write_h5(x=x, y=y)
    return train(write_config(**keys))


_X, _Y = blobs()
TABLE = {
    "id": list(range(1000, 1120)),
    "size": _X[:, 1].astype(float).round(2).tolist(),
    "weight": [None if row % 10 == 0 else round(float(value), 1) for row, value in enumerate(_X[:, 0] + 3 * _X[:, 1])],
    "town": ["Zürich", "Oslo", "no"] * 40,
    "kind": np.array(["ant", "bee", "cow"])[_Y].tolist(),
}


def table_text(table=TABLE):
    rows = [table, *zip(*table.values(), strict=True)]
    return "".join(",".join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows)


def fit_table(data=None, **keys):
    """Train on table.csv, which by default holds TABLE."""
    if not Path("table.csv").exists():
        Path("table.csv").write_text(table_text())
    return train(write_config(data={"path": "table.csv", "y": "kind", **(data or {})}, **keys))


def compile_everything(assign=setattr):
    """However small the work, it is compiled, and divided among the threads and into blocks of rows."""
    for name in ("COMPILE_START", "COMPILE_LAYER", "COMPILE_FEATURE_MAPS"):
        assign(sizes, name, 0)
    assign(schedule, "TASK_CYCLES", 1)
    assign(schedule, "BLOCK_BYTES", 2000)


def log_of(result):
    return [json.loads(line) for line in Path(result["run"], "metrics.jsonl").read_text().splitlines()]


def weights_of(result, which="last"):
    return load_file(Path(result["run"], f"{which}.safetensors"))


def same_weights(one, other, tolerance=0.0):
    first, second = weights_of(one), weights_of(other)
    return first.keys() == second.keys() and all(
        np.allclose(first[name], second[name], rtol=0, atol=tolerance) for name in first
    )


def nnctl(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "nnctl", *map(str, arguments)], capture_output=True, text=True, **options
    )


# The command, in a process that compiles everything.
COMPILING_NNCTL = [sys.executable, str(ROOT / "tests/compiling_nnctl.py")]


def network_of(layers, shape, dtype="float64", **options):
    network = Network([LAYERS.read(layer) for layer in layers], shape, dtype, **options)
    network.initialize(0)
    return network


def flat(values, network):
    return None if values is None else values.reshape(len(values), -1).astype(network.dtype)


def objective_of(network, loss, x, y, threads=1, step=0, compiled=True, options=None):
    """The batch's loss, weight penalty and sparsity penalty, and its gradient by parameter."""
    with Executor(threads, options=options) as executor:
        objective = Objective(network, LOSSES.read(loss), executor)
        terms = objective.batch(Batch(flat(x, network), flat(y, network)), step, compiled=compiled)
    return (terms / len(x)).tolist(), network.named(objective.gradient, network.trainable)


def outputs_of(network, x, compiled=True, device="cpu"):
    with Executor(compiles=compiled, device=device) as executor:
        inference = Inference(network, executor, batch_size=len(x))
        inference.expect(10**12)
        return inference.run(flat(x, network)).predictions.reshape(len(x), *network.output_shape)


def descend(network, loss, optimizer, batches, threads=1, compiled=True, options=None, device="cpu"):
    """Returns the optimizer's state."""
    optimizer = OPTIMIZERS.read(optimizer)
    with Executor(threads, options=options, device=device) as executor:
        objective = Objective(network, LOSSES.read(loss), executor, optimizer=optimizer)
        for step, (x, y, *_) in enumerate(batches, 1):
            objective.batch(Batch(flat(x, network), flat(y, network)), step, optimizer.lr, compiled=compiled)
    return objective.optimizer_state
