"""Choosing a division. It follows from shapes alone, never from a timing, so runs repeat."""

import math

import numpy as np

from nnctl.core.network import Network
from nnctl.core.planning.division import Division

SLICE_VALUES = 1 << 22  # of activations in a worker's slice, which then mostly stay in the last-level cache
# Forward FLOPs and rows that make a worker worth having. Each keeps a whole gradient, so a dense network,
# whose weights are many for its work, needs more rows than convolutions do.
MAPS_WORTH, DENSE_WORTH = (4e6, 4), (8e6, 32)
SLICE_WORTH = 5e6


def _cores(network: Network, batch_rows: int, threads: int, slice_rows: int) -> tuple[int, int]:
    """The workers, and the BLAS threads of each."""
    if batch_rows > threads * slice_rows:  # several full slices each
        return threads if slice_rows * network.flops > SLICE_WORTH else 1, 1
    flops, rows = MAPS_WORTH if network.has_maps else DENSE_WORTH
    workers = min(threads, int(batch_rows * network.flops / flops), batch_rows // rows)
    return (workers, 1) if workers == threads or (network.has_maps and workers > 1) else (1, threads)


def divide(network: Network, batch_rows: int, threads: int) -> Division:
    row_values = math.prod(network.input_shape) + sum(math.prod(node.output_shape) for node in network.nodes)
    fitting = 1 << (SLICE_VALUES // row_values // 2).bit_length()
    slice_rows = min(64, max(fitting, 4)) if network.has_maps else min(512, max(fitting, 256))
    workers, blas_threads = _cores(network, batch_rows, threads, slice_rows)
    usual_rows = min(slice_rows, -(-batch_rows // workers)) if network.dtype == np.float32 else 0
    return Division(workers, blas_threads, slice_rows, usual_rows)
