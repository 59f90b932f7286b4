"""Backpropagation against finite differences, in float64, on the very code that trains."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnctl.core.arrays import Array
from nnctl.core.losses import Loss
from nnctl.core.network import Network
from nnctl.core.parameters import Tensor
from nnctl.core.planning.division import Division
from nnctl.core.planning.workers import Team, Threads
from nnctl.core.step.objective import Objective
from nnctl.core.step.rounds import Batch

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
class TensorCheck:
    name: str
    status: str  # passed, failed, or unchecked for a frozen tensor
    error: float | None = None
    checked: int = 0
    skipped: int = 0  # coordinates that cross a kink


class Estimate(NamedTuple):
    slope: float
    step: float


class _Probe:
    """The objective of one batch as a function of single weights, with random masks held fixed."""

    def __init__(self, network: Network, loss: Loss, batch: Batch, team: Team) -> None:
        self._values, self._batch, self._rows = network.values, batch, len(batch[0])
        self._objective = Objective(network, loss, team, reconstructs=batch[1] is None)
        self._kinks = [kink for plan in self._objective.plans(self._rows) for kink in plan.kinks]
        self.value = self._evaluate()
        self.gradient = self._objective.gradient.copy()
        self._sides = [kink.copy() for kink in self._kinks]
        # Rounding in one finite difference, times its step.
        self.noise = 4 * EPSILON * max(1, abs(self.value))

    def _evaluate(self) -> float:
        self._objective.batch(*self._batch)
        return sum(self._objective.take_totals()) / self._rows

    def _difference(self, index: int, offset: float) -> float | None:
        """f(w + offset) − f(w − offset), or None across a kink."""
        centre, ends = self._values[index], []
        for end in (centre + offset, centre - offset):
            self._values[index] = end
            ends.append(self._evaluate())
            self._values[index] = centre
            if not all(map(np.array_equal, self._kinks, self._sides)):
                return None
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


def _check_tensor(probe: _Probe, tensor: Tensor, random: np.random.Generator) -> TensorCheck:
    gradient = probe.gradient[tensor.span]
    largest = np.argsort(-np.abs(gradient))[:LARGEST_COORDINATES]
    sampled = random.choice(tensor.size, min(tensor.size, RANDOM_COORDINATES), replace=False)
    estimates = {index: probe.slope(tensor.start + index) for index in np.union1d(largest, sampled).tolist()}
    smooth = {index: estimate for index, estimate in estimates.items() if estimate}
    if not smooth:
        return TensorCheck(tensor.name, "failed", None, 0, len(estimates))
    numeric, steps = np.array(list(smooth.values())).T
    analytic: Array = gradient[list(smooth)]
    gap, scale = math.hypot(*(numeric - analytic)), math.hypot(*numeric) + math.hypot(*analytic)
    error = gap / max(1, scale)
    # The second test sees a wrong gradient that is too small for the first.
    passed = error <= TOLERANCE and gap <= RELATIVE_TOLERANCE * scale + probe.noise * math.hypot(*(1 / steps))
    status = "passed" if passed else "failed"
    return TensorCheck(
        tensor.name, status, error if math.isfinite(error) else None, len(smooth), len(estimates) - len(smooth)
    )


def check_gradients(network: Network, loss: Loss, batch: Batch, seed: int, usual_rows: int = 0) -> list[TensorCheck]:
    """Check a float64 network near its present weights, which this disturbs.

    `usual_rows` is that of its training, so that each convolution takes the way that it takes there.
    """
    random = np.random.default_rng(seed)
    for tensor in network.trainable:
        # Zero biases on blank inputs would put every unit exactly on ReLU's kink.
        values = tensor.of(network.values)
        if not values.std():
            values += random.normal(0, JITTER, tensor.shape)
    with Threads(Division(usual_rows=usual_rows, is_checked=True)) as team:
        probe = _Probe(network, loss, batch, team)
        return [
            _check_tensor(probe, tensor, random) if tensor.trainable else TensorCheck(tensor.name, "unchecked")
            for tensor in network.tensors
            if tensor.role != "statistic"
        ]
