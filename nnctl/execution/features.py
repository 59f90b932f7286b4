"""Rows through the first layers of a network, whose weights stay as they are."""

from functools import partial

import numpy as np

from nnctl.execution.executor import Executor
from nnctl.execution.function import Function
from nnctl.execution.sizes import even_size, repays_compiling
from nnctl.nn.folding import fold_batch_norms
from nnctl.nn.forward import ForwardPass
from nnctl.nn.layers import Node
from nnctl.nn.network import Network
from nnctl.ops.arrays import Array, aligned

BATCH_SIZE = 32  # images, which repay fetching the large weights of the last layers


def _extract(nodes: list[Node], arrays: dict[str, Array], features: Array, x: Array) -> None:
    """The weights are constants here, so the compiler does at once all that depends on them alone."""
    features[: len(x)] = ForwardPass(arrays, len(x)).through(nodes, x.reshape(len(x), *nodes[0].input_shape))[0]


class FeatureExtractor:
    """For the first `count` layers of a network, and so many `rows` in all."""

    def __init__(self, network: Network, count: int, rows: int, executor: Executor) -> None:
        arrays = network.named(network.member(0).values)
        nodes = fold_batch_norms(network.stack[:count], arrays)
        self.batch_size = size = even_size(rows, BATCH_SIZE)
        self._compiled = repays_compiling(network, size, rows / size, training=False)
        self._executor = executor
        self._features = aligned((size, *nodes[-1].output_shape), network.dtype)
        self._function = Function(partial(_extract, nodes, arrays), self._features, executor, size)

    def __call__(self, x: Array) -> Array:
        """Up to `batch_size` scaled rows. The result is valid until the next call."""
        whole = np.pad(x, ((0, self.batch_size - len(x)), (0, 0)))  # the compiled code has one batch size
        self._function(whole[None], compiled=self._compiled)
        return self._executor.on_host(self._features, read_only=True)[: len(x)]
