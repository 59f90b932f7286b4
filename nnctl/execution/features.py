"""Rows through the first layers of a network, whose weights stay as they are."""

import math
from functools import partial

import numpy as np

from nnctl.execution.executor import Executor
from nnctl.execution.function import Function
from nnctl.execution.sizes import repays_compiling
from nnctl.nn.folding import fold_batch_norms
from nnctl.nn.forward import ForwardPass
from nnctl.nn.layers import Node
from nnctl.nn.network import Network
from nnctl.ops.arrays import Array, aligned

BATCH_VALUES = 1 << 24  # in a layer's output, which bounds the memory
FEWEST_ROWS, MOST_ROWS = 4, 64
FETCHING = 0.5  # what it costs to fetch the weights for a batch, in images


def _batch_size(network: Network, rows: int) -> int:
    """The one that wastes least, given that the last batch is padded. Even ones divide better among threads."""
    largest = max(math.prod(node.output_shape) for node in network.nodes)
    most = min(max(BATCH_VALUES // largest, FEWEST_ROWS), MOST_ROWS)
    return min(range(2, most + 1, 2), key=lambda size: math.ceil(rows / size) * (size + FETCHING))


def _extract(nodes: list[Node], arrays: dict[str, Array], features: Array, x: Array) -> None:
    """The weights are constants here, so the compiler does at once all that depends on them alone."""
    features[: len(x)] = ForwardPass(arrays, len(x)).through(nodes, x.reshape(len(x), *nodes[0].input_shape))[0]


class FeatureExtractor:
    """For the first `count` layers of a network, and so many `rows` in all."""

    def __init__(self, network: Network, count: int, rows: int, executor: Executor) -> None:
        arrays = network.named(network.member(0).values)
        nodes = fold_batch_norms(network.stack[:count], arrays)
        self.batch_size = size = _batch_size(network, rows)
        self._compiled = repays_compiling(network, size, rows / size, training=False)
        self._executor = executor
        self._features = aligned((size, *nodes[-1].output_shape), network.dtype)
        self._function = Function(partial(_extract, nodes, arrays), self._features, executor, size)

    def __call__(self, x: Array) -> Array:
        """Up to `batch_size` scaled rows. The result is valid until the next call."""
        spare = self.batch_size - len(x)
        whole = np.pad(x, ((0, spare), (0, 0))) if spare else x  # the compiled code has one batch size
        self._function(whole[None], compiled=self._compiled)
        return self._executor.on_host(self._features, read_only=True)[: len(x)]
