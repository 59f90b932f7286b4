"""Places buffers in one block of memory. Those that are never needed at the same time share their place."""

from collections.abc import Iterable

import numpy as np

from nnctl.compiler.graph import Buffer
from nnctl.ops.arrays import CACHE_LINE, Array


def place(uses: Iterable[tuple[int, Buffer]]) -> tuple[dict[Buffer, int], int]:
    """From each (time, buffer) in order of time: the offset of each buffer, and the bytes that all take."""
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    for time, buffer in uses:
        lifetimes[buffer] = lifetimes.get(buffer, (time,))[0], time
    buffers = sorted(lifetimes, key=lambda buffer: -buffer.nbytes)
    first, last = np.reshape([lifetimes[buffer] for buffer in buffers], (-1, 2)).T
    starts, stops = np.zeros((2, len(buffers)), np.int64)
    for index, buffer in enumerate(buffers):
        size = buffer.nbytes + -buffer.nbytes % CACHE_LINE
        in_the_way = (first[:index] <= last[index]) & (first[index] <= last[:index])
        starts[index] = _first_gap(starts[:index][in_the_way], stops[:index][in_the_way], size)
        stops[index] = starts[index] + size
    return dict(zip(buffers, starts.tolist(), strict=True)), int(stops.max(initial=0))


def _first_gap(starts: Array, stops: Array, size: int) -> int:
    """Between ranges that may overlap. A place is free where as many of them have stopped as have started."""
    gap_starts = np.append(0, np.sort(stops))
    gap_stops = np.append(np.sort(starts), np.inf)
    return int(gap_starts[np.argmax(gap_stops - gap_starts >= size)])
