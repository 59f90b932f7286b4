"""Choosing a division. It follows from shapes alone, never from a timing, so runs repeat."""

import math

import numpy as np

from nnctl.core.network import Network
from nnctl.core.planning.division import Division

SLICE_VALUES = 1 << 21  # of activations in a worker's slice, which then mostly stay in the last-level cache
VECTOR_ROWS, VECTOR_VALUES = 16, 1 << 24  # maps need so many rows to fill a vector, which is worth a larger slice
# Forward FLOPs and rows that make a worker worth having. Each keeps a whole gradient, so a dense network,
# whose weights are many for its work, needs more rows than convolutions do.
MAPS_WORTH, DENSE_WORTH = (8e6, 4), (15e6, 32)
SLICE_WORTH = 5e6


def _cores(network: Network, batch_rows: int, threads: int, slice_rows: int) -> tuple[int, int]:
    """The workers, and the BLAS threads of each."""
    if batch_rows > threads * slice_rows:  # several full slices each
        return threads if slice_rows * network.flops > SLICE_WORTH else 1, 1
    flops, rows = MAPS_WORTH if network.has_maps else DENSE_WORTH
    workers = min(threads, int(batch_rows * network.flops / flops), batch_rows // rows)
    return (workers, 1) if workers == threads or (network.has_maps and workers > 1) else (1, threads)


def _slice_rows(network: Network) -> int:
    row_values = math.prod(network.input_shape) + sum(math.prod(node.output_shape) for node in network.nodes)
    fitting = 1 << (SLICE_VALUES // row_values // 2).bit_length()
    if not network.has_maps:
        return min(512, max(fitting, 256))
    return min(64, max(fitting, VECTOR_ROWS if VECTOR_ROWS * row_values <= VECTOR_VALUES else 4))


def divide(network: Network, batch_rows: int, threads: int) -> Division:
    slice_rows = _slice_rows(network)
    workers, blas_threads = _cores(network, batch_rows, threads, slice_rows)
    usual_rows = min(slice_rows, -(-batch_rows // workers)) if network.dtype == np.float32 else 0
    return Division(workers, blas_threads, slice_rows, usual_rows)
