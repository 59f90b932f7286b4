"""The compiled training step of a network, without its data: its memory, its kernels, and where its time goes."""

import math
import time
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from nnctl.compiler.graph import Kernel
from nnctl.compiler.options import Options
from nnctl.config.resolved import ResolvedExperiment
from nnctl.execution.executor import Executor
from nnctl.execution.objective import Objective
from nnctl.execution.sizes import micro_batch_size
from nnctl.heads import HEADS
from nnctl.nn.network import Network
from nnctl.nn.optimizers import Descent, Sgd
from nnctl.ops.arrays import Array, Batch

TIMING_SECONDS = 1.0


class ProfiledStep:
    """Its buffers take no memory until it is timed."""

    def __init__(self, experiment: ResolvedExperiment, network: Network, batch_size: int) -> None:
        self._members = network.members
        self._network = network = network.member(0)
        self._executor = Executor(experiment.train.threads, options=Options(timed=True))
        optimizer = experiment.optimizer if isinstance(experiment.optimizer, Descent) else Sgd()
        self._objective = Objective(network, experiment.loss, self._executor, optimizer=optimizer)
        is_full = experiment.train.batch_size == "full"
        self._rows = min(batch_size, micro_batch_size(network)) if is_full else self._objective.rows_at_once(batch_size)
        x, y = (
            np.zeros((1, self._rows, math.prod(shape)), network.dtype)
            for shape in (network.input_shape, network.output_shape)
        )
        self._inputs = [x, y]
        targets = None if HEADS[experiment.task].reconstructs else y
        self._function, self._arguments = self._objective.whole_steps(Batch(x, targets), 1, [0.0])
        self._program = self._function.program(self._arguments)

    @property
    def nbytes(self) -> int:
        arrays = (self._network.values, *self._objective.optimizer_state.values(), *self._inputs)
        return self._members * (sum(array.nbytes for array in arrays) + self._program.memory.arena_bytes)

    @cached_property
    def _seconds(self) -> dict[Kernel, float]:
        """The median time of the first worker in each kernel, on random rows, while the others work too."""
        self._network.initialize(0)
        for values in self._inputs:
            values[...] = np.random.default_rng(0).random(values.shape)
        samples: list[Array] = []
        with self._executor:
            self._function(*self._arguments, compiled=True)
            end = time.perf_counter() + TIMING_SECONDS
            while len(samples) < 3 or time.perf_counter() < end:
                self._program.nanoseconds.fill(0)
                self._function(*self._arguments, compiled=True)
                samples.append(self._program.nanoseconds / 1e9)
        return dict(zip(self._program.kernels, np.median(samples, axis=0).tolist(), strict=True))

    def timing(self) -> dict[str, Any]:
        """By layer. A kernel that several have a part in counts for the one that began it."""
        seconds: Counter[str] = Counter()
        for kernel, spent in self._seconds.items():
            seconds[kernel.operations[0].scope] += spent  # type: ignore[assignment]
        flops = {node.name: node.layer.training_flops(node) for node in self._network.nodes}
        total = sum(seconds.values())
        parts = [
            {
                "name": name,
                "seconds": seconds[name],
                "share": seconds[name] / total,
                "gflops": flops[name] * self._rows / seconds[name] / 1e9 if flops.get(name) else None,
            }
            for name in dict.fromkeys(("input", *flops, "loss", "update"))
            if seconds[name]
        ]
        gflops = sum(flops.values()) * self._rows / total / 1e9
        return {"rows": self._rows, "seconds": total, "gflops": gflops, "parts": parts}

    def kernels(self) -> list[dict[str, Any]]:
        return [
            {
                "stage": number,
                "tasks": tasks,
                "block_size": stage.block_size or None,
                "layer": kernel.operations[0].scope,
                "operations": [operation.name for operation in kernel.operations],
                "shape": list(kernel.shape),
                "seconds": self._seconds[kernel],
            }
            for number, stage in enumerate(self._program.stages, 1)
            for kernel, tasks in stage.kernels.items()
        ]
