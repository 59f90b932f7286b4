"""Rows through the first layers of a network, whose weights stay as they are."""

import math
from collections.abc import Collection
from functools import partial
from itertools import takewhile

import numpy as np

from nnctl.execution.executor import Executor
from nnctl.execution.function import Function
from nnctl.execution.sizes import micro_batch_size
from nnctl.nn.folding import fold_batch_norms
from nnctl.nn.forward import ForwardPass
from nnctl.nn.layers import Node
from nnctl.nn.layers.backbone import backbone_size
from nnctl.nn.network import Network
from nnctl.ops.arrays import Array, aligned

BATCH_VALUES = 1 << 24  # in a layer's output, which bounds the memory
FEWEST_ROWS, MOST_ROWS = 4, 64
FETCHING = 0.5  # what it costs to fetch the weights for a batch, in images


def frozen_front(network: Network, watched: Collection[str] = ()) -> int:
    """How many layers lead up to a frozen backbone's features. 0 without one, or if any of them is `watched`."""
    frozen = list(takewhile(lambda node: not node.learns, network.stack))
    count = next((index + 1 for index, node in enumerate(frozen) if backbone_size([node.layer])), 0)
    if not count or network.members > 1:
        return 0
    inner = network.nodes.index(network.stack[count]) if network.stack[count:] else len(network.nodes)
    hidden = {node.name for node in network.nodes[:inner]} - {network.stack[count - 1].name}
    return 0 if hidden.intersection(watched) else count


def most_extracted_rows(network: Network) -> int:
    largest = max(math.prod(node.output_shape) for node in network.nodes)
    return min(max(BATCH_VALUES // largest, FEWEST_ROWS), MOST_ROWS) // 2 * 2


def extraction_batch_size(network: Network, rows: int) -> int:
    """The one that wastes least, given that the last batch is padded. Even ones divide better among threads."""
    sizes = range(2, most_extracted_rows(network) + 1, 2)
    return min(sizes, key=lambda size: math.ceil(rows / size) * (size + FETCHING))


def _extract(nodes: list[Node], arrays: dict[str, Array], features: Array, x: Array) -> None:
    """The weights are constants here, so the compiler does at once all that depends on them alone."""
    features[: len(x)] = ForwardPass(arrays, len(x)).through(nodes, x.reshape(len(x), *nodes[0].input_shape))[0]


class FeatureExtractor:
    """For the first `count` layers of a network, with the weights that those have now."""

    def __init__(self, network: Network, count: int, batch_size: int, executor: Executor) -> None:
        arrays = network.named(network.member(0).values)
        nodes = fold_batch_norms(network.stack[:count], arrays)
        self._numpy_rows = micro_batch_size(network)  # since NumPy keeps every layer's output
        self._executor = executor
        self._features = aligned((batch_size, *nodes[-1].output_shape), network.dtype)
        self._function = Function(partial(_extract, nodes, arrays), self._features, executor, batch_size)

    def __call__(self, x: Array, *, compiled: bool) -> Array:
        """Up to `batch_size` scaled rows. The result is valid until the next call."""
        executor, rows = self._executor, len(x)
        if (compiled and executor.compiles) or executor.gpu:
            spare = len(self._features) - rows  # the compiled code has one batch size
            self._function((np.pad(x, ((0, spare), (0, 0))) if spare else x)[None], compiled=True)
            return executor.on_host(self._features, read_only=True)[:rows]
        features = np.empty_like(self._features[:rows])
        for start in range(0, rows, self._numpy_rows):
            part = x[start : start + self._numpy_rows]
            self._function(part[None], compiled=False)
            features[start : start + len(part)] = self._features[: len(part)]
        return features
