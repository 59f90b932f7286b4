"""A network's layers, sizes and costs, and where the time of a step goes."""

import math
import sys
import time
from collections import Counter
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from nnctl.config.resolved import ResolvedExperiment
from nnctl.core.layers import Learning, flattened
from nnctl.core.network import Network
from nnctl.core.optimizers import Descent, Sgd
from nnctl.core.planning.plan import Operation
from nnctl.core.planning.processes import lasting_team
from nnctl.core.planning.workers import Program
from nnctl.core.step.dividing import divide
from nnctl.core.step.objective import Objective
from nnctl.heads import HEADS

TIMING_SECONDS = 1.0


class _Step:
    """A training step of one round, planned without data. Its buffers take no memory until it runs."""

    def __init__(self, experiment: ResolvedExperiment, network: Network, rows: int | None) -> None:
        rows = experiment.train.rows_in_a_batch(rows or sys.maxsize)
        self._network, self._team = network, lasting_team(divide(network, rows, experiment.train.threads))
        optimizer = experiment.optimizer if isinstance(experiment.optimizer, Descent) else Sgd()
        reconstructs = HEADS[experiment.task].reconstructs
        self._objective = Objective(
            network, experiment.loss, self._team, reconstructs=reconstructs, optimizer=optimizer
        )
        assert self._objective.update
        self._update = self._objective.update
        self.rows = rows if network.measures_batches else min(rows, self._team.division.round_rows)

    def size(self) -> int:
        flat = [self._network.values, *self._update.state.values(), *[self._objective.gradient] * self._team.size]
        buffers = (buffer for plan in self._objective.plans(self.rows) for buffer in plan.buffers)
        return sum(array.nbytes for array in (*flat, *buffers))

    def seconds_by_owner(self) -> dict[str, float]:
        """The median time of the first worker's operations, on random rows, while the others work too."""
        network, random, spent = self._network, np.random.default_rng(0), Counter[str]()

        def timed(operation: Operation, owner: str) -> None:
            start = time.perf_counter_ns()
            operation()
            spent[owner] += time.perf_counter_ns() - start

        network.initialize(0)
        self._update.prepare(0.0, 1)
        x, y = (
            random.random((self.rows, math.prod(shape)), network.dtype)
            for shape in (network.input_shape, network.output_shape)
        )
        samples: list[Counter[str]] = []
        programs = []
        with self._team:
            self._objective.batch(x, y)
            for program in self._objective.programs(self.rows):
                first = program.plans[0]
                first.phases = [[partial(timed, each, first.owners[each]) for each in phase] for phase in first.phases]
                programs.append(Program(self._team, program.plans))
            end = time.perf_counter() + TIMING_SECONDS
            while len(samples) < 3 or time.perf_counter() < end:
                spent.clear()
                for program in programs:
                    program.run(self._objective.totals)
                samples.append(spent.copy())
        return {owner: median(sample[owner] for sample in samples) / 1e9 for owner in spent}


def _timing(step: _Step, network: Network) -> dict[str, Any]:
    seconds = step.seconds_by_owner()
    # A layer's product is done again for the weights' gradient, and again for the input's.
    flops = {node.name: node.layer.flops(node) * (1 + node.learns + node.propagates) for node in network.nodes}
    total = sum(seconds.values())
    parts = [
        {
            "name": name,
            "seconds": seconds[name],
            "share": seconds[name] / total,
            "gflops": flops[name] * step.rows / seconds[name] / 1e9 if flops.get(name) else None,
        }
        for name in dict.fromkeys(("input", *flops, "loss", "update"))
        if name in seconds
    ]
    return {
        "rows": step.rows,
        "seconds": total,
        "gflops": sum(flops.values()) * step.rows / total / 1e9,
        "parts": parts,
    }


def summarise(experiment: ResolvedExperiment, network: Network, rows: int | None, *, timed: bool) -> dict[str, Any]:
    step = _Step(experiment, network, rows)
    layers = [
        {
            "name": node.name,
            "type": node.layer.type,
            "activation": layer.activation.type if isinstance(layer, Learning) else None,
            "output_shape": list(node.output_shape),
            "parameters": sum(tensor.size for tensor in node.tensors if tensor.role != "statistic"),
            "flops": node.layer.flops(node),
        }
        for layer, node in zip(flattened(experiment.layers), network.nodes, strict=True)
    ]
    return {
        "task": experiment.task,
        "loss": experiment.loss.type,
        "input_shape": list(network.input_shape),
        "layers": layers,
        "parameters": sum(tensor.size for tensor in network.tensors if tensor.role != "statistic"),
        "trainable_parameters": sum(tensor.size for tensor in network.trainable),
        "flops": network.flops,
        "weight_bytes": sum(tensor.size for tensor in network.tensors) * network.dtype.itemsize,
        "training_bytes": step.size(),
        **({"timing": _timing(step, network)} if timed else {}),
    }
