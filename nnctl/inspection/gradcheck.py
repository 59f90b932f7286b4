"""Backpropagation against finite differences, in float64, on the very code that trains."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nnctl.compiler.options import Options
from nnctl.execution.executor import Executor
from nnctl.execution.function import Function
from nnctl.execution.objective import Objective
from nnctl.inspection.branches import BranchRecorder
from nnctl.nn.losses import Loss
from nnctl.nn.network import Network
from nnctl.nn.parameters import Parameter
from nnctl.nn.randomness import counters
from nnctl.nn.step import Term, TrainingStep
from nnctl.ops.arrays import Array, Batch

TOLERANCE = 1e-9
RELATIVE_TOLERANCE = 1e-7
EPSILON = float(np.finfo(np.float64).eps)

RANDOM_COORDINATES, LARGEST_COORDINATES = 8, 4
JITTER = 0.05
# Offsets double from rung to rung. The stencil of step h uses the rungs h and 2h, for h from 1e-4 to 1e-2;
# the lower rungs serve only where a kink lies closer than that.
OFFSETS = [1.5e-4 * 2.0**rung for rung in range(-6, 8)]
USUAL_RUNG = 6


@dataclass(frozen=True)
class ParameterCheck:
    name: str
    status: str  # passed, failed, or unchecked for a frozen parameter
    error: float | None = None
    checked: int = 0
    skipped: int = 0  # coordinates that cross a kink


class Estimate(NamedTuple):
    slope: float
    step: float


def _objective_and_branches(
    step: TrainingStep, parameters: Any, terms: Array, branches: Array, counter: Array, *arrays: Any
) -> None:
    recorder = BranchRecorder()
    watched = {name: recorder.watch(values) for name, values in parameters.items()}
    results = recorder.watch(terms)
    step.penalize_weights(
        watched, results, step.backpropagate(watched, results, counter, Batch(*arrays).map(recorder.watch))
    )
    branches[...] = recorder.checksum


class _Probe:
    """The objective of one batch as a function of single weights, with random masks held fixed."""

    def __init__(self, network: Network, loss: Loss, batch: Batch, executor: Executor) -> None:
        self._values = partial(executor.on_host, network.values)
        self._rows = len(batch[0])
        function = partial(_objective_and_branches, TrainingStep(network, loss, self._rows))
        self._function = Function(function, network.named(network.values), executor, self._rows)
        self._arguments = [counters(0, [1], network.random_layers), *batch.at(None)]
        self.value, self._branches = self._evaluate()
        # Rounding in one finite difference, times its step.
        self.noise = 4 * EPSILON * max(1, abs(self.value))

    def _evaluate(self) -> tuple[float, float]:
        terms, branches = np.zeros((1, len(Term))), np.zeros((1, 1))
        self._function(terms, branches, *self._arguments, compiled=True)
        return terms.sum() / self._rows, branches.item()

    def _difference(self, index: int, offset: float) -> float | None:
        """f(w + offset) − f(w − offset), or None across a kink."""
        centre, ends = self._values()[index], []
        for end in (centre + offset, centre - offset):
            self._values()[index] = end
            value, branches = self._evaluate()
            self._values()[index] = centre
            if branches != self._branches:
                return None
            ends.append(value)
        return ends[0] - ends[1]

    def slope(self, index: int) -> Estimate | None:
        """The four-point difference, at the step that agrees best with its neighbour."""
        differences: dict[float, float] = {}
        for offset in OFFSETS[USUAL_RUNG:]:
            if (difference := self._difference(index, offset)) is None:
                break
            differences[offset] = difference
        for offset in OFFSETS[USUAL_RUNG - 1 :: -1]:
            if len(differences) < 3 and (difference := self._difference(index, offset)) is not None:
                differences[offset] = difference
        slopes = {
            h: (8 * near - differences[2 * h]) / (12 * h) for h, near in differences.items() if 2 * h in differences
        }
        doubts = {h: abs(slope - slopes[2 * h]) + self.noise / h for h, slope in slopes.items() if 2 * h in slopes}
        step = min(doubts, key=doubts.__getitem__, default=None)
        return None if step is None else Estimate(slopes[step], step)


def _check_parameter(
    probe: _Probe, parameter: Parameter, gradient: Array, random: np.random.Generator
) -> ParameterCheck:
    largest = np.argsort(-np.abs(gradient))[:LARGEST_COORDINATES]
    sampled = random.choice(parameter.size, min(parameter.size, RANDOM_COORDINATES), replace=False)
    estimates = {index: probe.slope(parameter.start + index) for index in np.union1d(largest, sampled).tolist()}
    smooth = {index: estimate for index, estimate in estimates.items() if estimate}
    if not smooth:
        return ParameterCheck(parameter.name, "failed", None, 0, len(estimates))
    numeric, steps = np.array(list(smooth.values())).T
    analytic: Array = gradient[list(smooth)]
    gap, scale = math.hypot(*(numeric - analytic)), math.hypot(*numeric) + math.hypot(*analytic)
    error = gap / max(1, scale)
    # The second test sees a wrong gradient that is too small for the first.
    passed = error <= TOLERANCE and gap <= RELATIVE_TOLERANCE * scale + probe.noise * math.hypot(*(1 / steps))
    status = "passed" if passed else "failed"
    return ParameterCheck(
        parameter.name, status, error if math.isfinite(error) else None, len(smooth), len(estimates) - len(smooth)
    )


def check_gradients(
    network: Network,
    loss: Loss,
    batch: Batch,
    seed: int,
    *,
    compiles: bool = True,
    winograd: bool = True,
    device: str = "cpu",
) -> list[ParameterCheck]:
    """Check a float64 network near its present weights, which this disturbs.

    With `winograd`, the gradient comes from the convolutions that train in float32. The finite differences never do,
    since their rounding would break the ties of a pooling layer at random.
    """
    random = np.random.default_rng(seed)
    for parameter in network.trainable:
        # Zero biases on blank inputs would put every unit exactly on ReLU's kink.
        values = parameter.of(network.values)
        if not values.std():
            values += random.normal(0, JITTER, parameter.shape)
    with Executor(compiles=compiles, options=Options(winograd_in_float64=winograd), device=device) as executor:
        objective = Objective(network, loss, executor)
        objective.batch(batch, compiled=True)
    with Executor(compiles=compiles, device=device) as executor:
        probe = _Probe(network, loss, batch, executor)
        return [
            _check_parameter(probe, parameter, parameter.of(objective.gradient).ravel(), random)
            if parameter.trainable
            else ParameterCheck(parameter.name, "unchecked")
            for parameter in network.parameters
            if parameter.role != "statistic"
        ]
