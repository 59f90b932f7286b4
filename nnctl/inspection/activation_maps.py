"""Class activation maps: where in an image a network found evidence for the label that it predicts.

A map is Σ over channels of activation · gradient of the logit, in the last feature maps (HiResCAM; Draelos and Carin,
2020). Under global average pooling and one dense layer, that is the original CAM (Zhou and others, 2016).
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import numpy as np

from nnctl.model.trained import Model
from nnctl.nn.context import Backward
from nnctl.nn.forward import ForwardPass
from nnctl.nn.layers import Node
from nnctl.nn.network import Network
from nnctl.ops.arrays import Array


class _ReachedError(Exception):
    """Ends the backward pass."""


class _PassBackTo(ForwardPass):
    """Its backward pass stops at the output of one layer, and leaves the `gradient` there."""

    def __init__(self, network: Network, rows: int, node: Node) -> None:
        super().__init__(network.named(network.values), rows)
        self._node = node

    def _stop(self, dy: Array) -> NoReturn:
        self.gradient = dy
        raise _ReachedError

    def _layer(self, node: Node, x: Array) -> tuple[Array, list[Backward]]:
        y, backwards = super()._layer(node, x)
        return y, [self._stop] if node is self._node else backwards


def _last_feature_maps(nodes: Sequence[Node]) -> Node | None:
    for node in reversed(nodes):
        is_spatial = len(node.output_shape) == 3 and max(node.output_shape[:2]) > 1
        if found := node if is_spatial else _last_feature_maps(node.children):
            return found
    return None


def _weights_of_logits(logits: Array, *, compete: bool) -> Array:
    """The likeliest label counts, against the others if they `compete`. A single logit stands for two labels."""
    if logits.shape[1] == 1:
        return np.asarray(np.sign(logits))
    chosen = (logits == logits.max(axis=1, keepdims=True)).astype(logits.dtype)
    return np.asarray(chosen - compete * chosen.mean(axis=1, keepdims=True))


def _evidence(network: Network, node: Node, x: Array, *, compete: bool) -> Array:
    forward = _PassBackTo(network, len(x), node)
    logits, backward = forward.through(network.stack, x.reshape(len(x), *network.input_shape))
    with suppress(_ReachedError):
        backward(_weights_of_logits(logits, compete=compete))
    return np.asarray((forward.outputs[node.name] * forward.gradient).sum(axis=-1))


def activation_maps(model: Model, x: Array) -> Array | None:
    """(rows, height, width) from 0 to 1, for scaled rows. None unless the model gives labels from feature maps."""
    network = model.network.member(0)
    node = _last_feature_maps(network.stack)
    if not (node and model.head.predicts_labels and len(network.output_shape) == 1):
        return None
    # Row by row, since NumPy keeps every layer's patches.
    maps = np.concatenate([_evidence(network, node, row[None], compete=bool(model.head.classes)) for row in x]).clip(0)
    return np.asarray(maps / np.maximum(maps.max(axis=(1, 2), keepdims=True), np.finfo(maps.dtype).tiny))
