"""How a batch is divided among cores. It follows from shapes alone, never from a timing, so runs repeat."""

import math
from dataclasses import dataclass

from nnctl.core.network import Network
from nnctl.core.workers import Team

SLICE_VALUES = 1 << 22  # of activations in a worker's slice, which then mostly stay in the last-level cache
# Forward FLOPs and rows that make a worker worth waking. Dense products share out well under BLAS's own
# threads, so they need more of both than convolutions, whose many small products and copies do not.
MAPS_WORTH, DENSE_WORTH = (15e6, 4), (50e6, 128)
SLICE_WORTH = 5e6


@dataclass(frozen=True)
class Division:
    workers: int
    blas_threads: int
    slice_rows: int  # the most rows that a worker takes at a time

    @property
    def round_rows(self) -> int:
        return self.workers * self.slice_rows

    def team(self) -> Team:
        return Team(self.workers, self.blas_threads)


def divide(network: Network, batch_rows: int, threads: int) -> Division:
    has_maps = any(len(node.output_shape) > 1 for node in network.nodes)
    row_values = math.prod(network.input_shape) + sum(math.prod(node.output_shape) for node in network.nodes)
    fitting = 1 << (SLICE_VALUES // row_values // 2).bit_length()
    slice_rows = min(64, max(fitting, 4)) if has_maps else min(512, max(fitting, 256))
    if batch_rows > threads * slice_rows:  # several full slices each
        return Division(threads if slice_rows * network.flops > SLICE_WORTH else 1, 1, slice_rows)
    flops, rows = MAPS_WORTH if has_maps else DENSE_WORTH
    workers = min(threads, int(batch_rows * network.flops / flops), batch_rows // rows)
    if workers == threads or (has_maps and workers > 1):
        return Division(workers, 1, slice_rows)
    return Division(1, threads, slice_rows)
