"""How a batch is divided among cores. It follows from shapes alone, never from a timing, so runs repeat."""

import math
import os
from dataclasses import dataclass

from nnctl.core.network import Network
from nnctl.core.workers import Team

SLICE_VALUES = 1 << 21
THREAD_FLOPS = int(os.environ.get("TF", 1 << 60))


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
    row_values = math.prod(network.input_shape) + sum(math.prod(node.output_shape) for node in network.nodes)
    slice_rows = min(1024, max(256, SLICE_VALUES // row_values))
    workers = max(1, min(threads, batch_rows * network.flops // THREAD_FLOPS))
    return Division(workers, threads // workers, slice_rows)
