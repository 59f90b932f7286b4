"""Small series, and models of them."""

from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import nnctl
from nnctl.api.init import init
from nnctl.config.loading import load_config
from nnctl.data.batches import Batches
from nnctl.events import Notice
from nnctl.training.setup.assembly import set_up

LINEAR = [{"type": "reversible_norm", "layers": [{"type": "time_dense", "init": "zeros"}]}]
POOLING = [
    {"type": "conv1d", "filters": 8, "kernel": 3, "padding": "same", "activation": "relu"},
    "global_avg_pool",
    "dense",
]


def hourly(steps=400, seed=0):
    """A daily wave with noise, and a second column."""
    random = np.random.default_rng(seed)
    load = 50 + 10 * np.sin(2 * np.pi * np.arange(steps) / 24) + random.normal(size=steps)
    times = pd.date_range("2024-01-01", periods=steps, freq="h")
    return pd.DataFrame({"when": times, "heat": random.normal(size=steps), "load": load})


def utterances(count=60, longest=12, seed=0):
    """Series of different lengths. Those of the class `up` rise."""
    random = np.random.default_rng(seed)
    frames = []
    for index in range(count):
        steps = np.arange(random.integers(4, longest + 1))
        level = (index % 2 * 2 - 1) * steps + random.normal(0, 0.2, len(steps))
        kind = ["down", "up"][index % 2]
        frames.append(pd.DataFrame({"take": f"Take{index}", "frame": steps, "level": level, "kind": kind}))
    return pd.concat(frames, ignore_index=True)


def config_of(frame, data=None, **keys):
    if frame is not None:
        frame.to_csv("series.csv", index=False)
    data = {"path": "series.csv", "time": "when", "y": "load", "window": {"length": 24, "horizon": 3}} | (data or {})
    keys["train"] = {"epochs": 2, "batch_size": 32} | keys.get("train", {})
    data = {key: value for key, value in data.items() if value is not None}
    return {"data": data, "layers": LINEAR, "optimizer": {"type": "adam", "lr": 0.01}} | keys


def config_for(frame, *arguments, **choices):
    frame.to_csv("series.csv", index=False)
    return yaml.safe_load(init(["series.csv"], *arguments, **choices))


def whole_series_config(frame, data=None, **keys):
    data = {"series": "take", "time": "frame", "y": "kind", "window": None, "validation": 0.2} | (data or {})
    return config_of(frame, data, **{"layers": POOLING} | keys)


class Heard(list):
    """A listener that keeps the notices."""

    def __call__(self, event):
        if isinstance(event, Notice):
            self.append(event.text)

    def __str__(self):
        return "\n".join(self)


def trained(config, heard=None, **options):
    listener = Heard() if heard is None else heard
    result = nnctl.train(config, listener=listener, **options)
    return nnctl.load(Path(result["checkpoint"]), listener), result


def windows_of(config, heard=None):
    """The model, and each split's inputs and targets as they are stored."""
    model, dataset = set_up(load_config(config, ())[0], Heard() if heard is None else heard)
    return model, {
        name: [np.concatenate(part) for part in zip(*rows.blocks(), strict=True) if part[0] is not None]
        for name, rows in dataset.splits.items()
    }


def training_batches(config):
    model, dataset = set_up(load_config(config, ())[0], Heard())
    batches = Batches(dataset.splits["train"], model.encoder, model.head, 50, "float64", seed=0)
    return model, dataset, [batch.map(np.copy) for batch in batches.epoch()]
