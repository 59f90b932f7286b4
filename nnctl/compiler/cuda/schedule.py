"""Puts loops that do not depend on each other into one launch, since a small step's time goes mostly to launches."""

import math
from collections import defaultdict
from collections.abc import Sequence

from nnctl.compiler.fusion import hazards, sections
from nnctl.compiler.graph import Kernel

MOST_POINTERS = 128  # of a launch, whose arguments may take 4 KB
SMALL = 1 << 16  # values


def schedule(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    """Stages that run one after another. Each is some loops, a product or a call."""
    return [stage for _, section in sections(kernels) for stage in _stages(section)]


def _stages(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    before = defaultdict(list)
    for earlier, later in hazards(kernels):
        before[later].append(earlier)
    stages: list[list[Kernel]] = []
    pointers: dict[int, int] = {}  # of each stage of loops
    numbers: list[int] = []  # of each kernel's stage
    for position, kernel in enumerate(kernels):
        ready = max((numbers[earlier] + 1 for earlier in before[position]), default=0)
        own = len(kernel.views)
        joinable = [number for number, count in pointers.items() if number >= ready and count + own <= MOST_POINTERS]
        if kernel.kind == "loop" and joinable:
            number = joinable[0 if math.prod(kernel.shape) <= SMALL else -1]  # a large result should not wait long
        else:
            number = len(stages)
            stages.append([])
        if kernel.kind == "loop":
            pointers[number] = pointers.get(number, 0) + own
        stages[number].append(kernel)
        numbers.append(number)
    return stages
