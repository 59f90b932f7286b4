"""Batch norm folded into the convolution before it, for layers that no longer learn."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnctl.nn.activations import Linear
from nnctl.nn.layers import Node
from nnctl.nn.layers.batch_norm import BatchNorm
from nnctl.nn.layers.convolution import Convolution
from nnctl.ops.arrays import Array


def _merged(first: Node, second: Node, arrays: dict[str, Array]) -> Node | None:
    """gain · (x ∗ W + b − mean) + shift = x ∗ (gain · W) + gain · (b − mean) + shift."""
    convolution, norm = first.layer, second.layer
    if not (isinstance(convolution, Convolution) and isinstance(norm, BatchNorm)):
        return None
    if not isinstance(convolution.activation, Linear):
        return None
    weight, bias = (parameter.name for parameter in first.parameters)
    scale, shift, mean, variance = (arrays[parameter.name] for parameter in second.parameters[:4])
    gain = scale / np.sqrt(variance + norm.eps)
    arrays[weight] = gain * arrays[weight]
    arrays[bias] = gain * (arrays[bias] - mean) + shift
    parameters = first.parameters + norm.activation_parameters(second)
    return replace(first, layer=convolution.replace(activation=norm.activation), parameters=parameters)


def fold_batch_norms(nodes: Sequence[Node], arrays: dict[str, Array]) -> list[Node]:
    """Fewer layers with the same output. Their weights replace entries of `arrays`, and overwrite no array."""
    folded: list[Node] = []
    for node in nodes:
        if folded and (merged := _merged(folded[-1], node, arrays)):
            folded[-1] = merged
        else:
            branches = {key: fold_batch_norms(branch, arrays) for key, branch in node.branches.items()}
            folded.append(replace(node, branches=branches))
    return folded
