"""Places buffers in one block of memory. Those that are never needed at the same time share their place."""

from collections.abc import Iterable

from nnctl.compiler.graph import Buffer
from nnctl.ops.arrays import CACHE_LINE


def place(uses: Iterable[tuple[int, Buffer]]) -> tuple[dict[Buffer, int], int]:
    """From each (time, buffer) in order of time: the offset of each buffer, and the bytes that all take."""
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    for time, buffer in uses:
        lifetimes[buffer] = lifetimes.get(buffer, (time,))[0], time
    extents: dict[Buffer, tuple[int, int]] = {}
    for buffer in sorted(lifetimes, key=lambda buffer: -buffer.nbytes):
        first, last = lifetimes[buffer]
        size = buffer.nbytes + -buffer.nbytes % CACHE_LINE
        taken = [extents[other] for other in extents if lifetimes[other][0] <= last and first <= lifetimes[other][1]]
        offset = 0
        for start, stop in sorted(taken):
            if offset + size <= start:
                break
            offset = max(offset, stop)
        extents[buffer] = offset, offset + size
    offsets = {buffer: start for buffer, (start, _) in extents.items()}
    return offsets, max((stop for _, stop in extents.values()), default=0)
