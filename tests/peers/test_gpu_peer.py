"""The PyTorch side of `make test-gpu`, as far as a CPU can run it."""

import importlib
import json

import pytest
import yaml
from helpers import ROOT


@pytest.mark.parametrize("workload", ["tabular", "sparse_ae", "lenet"])
def test_the_peer_trains_the_same_objective(workload, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    gpu, gpu_peer = map(importlib.import_module, ("gpu", "gpu_peer"))
    config = gpu.write_workload(workload, 300)
    log = gpu_peer.train(yaml.safe_load(config.read_text()), config.parent, tf32=False, graphed=False, device="cpu")
    ours = (gpu.run(config, "ours", []) / "metrics.jsonl").read_text().splitlines()
    assert len(log) == len(ours)
    assert log[0]["objective"] == pytest.approx(json.loads(ours[0])["objective"], rel=0.3)  # from other initial weights
