"""A layer's filters, and other small images, as one mosaic."""

import math

import numpy as np

from nnctl.errors import InputError
from nnctl.model.trained import Model
from nnctl.nn.layers import Node
from nnctl.nn.layers.convolution import Convolution
from nnctl.nn.layers.dense import Dense
from nnctl.ops.arrays import Array, Shape

MOST_TILES = 400


def as_images(values: Array, shape: Shape) -> Array:
    """(count, values) as (count, height, width, 1 or 3). Other channels are laid side by side."""
    if len(shape) == 1:
        side = math.isqrt(shape[0])
        shape = (side, side, 1) if side > 4 and side * side == shape[0] else (1, shape[0], 1)
    images = values.reshape(-1, *shape)
    if len(shape) == 2:
        return images.swapaxes(1, 2)[..., None]  # a sequence: one line for each channel
    if shape[-1] in (1, 3):
        return images
    channels = images[..., :16].transpose(0, 3, 1, 2)[..., None]
    return np.array([mosaic(each, gap=0) for each in channels])


def mosaic(images: Array, columns: int | None = None, gap: int = 1) -> Array:
    """(count, height, width, channels) in a grid, with NaN between them."""
    count, height, width, channels = images.shape
    columns = columns or max(1, min(count, round(math.sqrt(count * (height + gap) / (width + gap)))))
    padding = [(0, -count % columns), (0, gap), (0, gap), (0, 0)]
    cells = np.pad(images.astype(float), padding, constant_values=np.nan)
    grid = cells.reshape(-1, columns, height + gap, width + gap, channels).swapaxes(1, 2)
    return np.pad(
        grid.reshape(-1, columns * (width + gap), channels), [(gap, 0), (gap, 0), (0, 0)], constant_values=np.nan
    )


def layers_with_filters(model: Model) -> list[Node]:
    return [node for node in model.network.nodes if isinstance(node.layer, Dense | Convolution)]


def layer_with_filters(model: Model, name: str | None) -> Node:
    nodes = layers_with_filters(model)
    node = model.network.node(name) if name else next(iter(nodes), None)
    if node is None or node not in nodes:
        raise InputError(
            f"{name or 'this network'} has no filters; these layers do: {', '.join(each.name for each in nodes)}"
        )
    return node


def filter_images(model: Model, node: Node) -> Array:
    """One image for each unit, in [0, 1] with 0.5 for a weight of zero.

    A dense layer after other dense layers is shown through their weights, in terms of the input.
    """
    network = model.network.member(0)
    weight = node.parameters[0].of(network.values)[..., :MOST_TILES]
    shape = weight.shape[:-1]
    weight = weight.reshape(-1, weight.shape[-1])
    before = [
        each for each in network.nodes[: network.nodes.index(node)] if each.parameters or each.layer.reads_feature_maps
    ]
    if isinstance(node.layer, Dense) and all(isinstance(each.layer, Dense) for each in before):
        shape = model.encoder.shape
        for each in reversed(before):
            weight = each.parameters[0].of(network.values) @ weight
    elif isinstance(node.layer, Dense):
        shape = node.input_shape
    # Each filter fills the range, unless it is so faint beside the others that this would only show noise.
    peaks = np.abs(weight).max(axis=0)
    return as_images((0.5 + 0.5 * weight / np.maximum(peaks, 0.25 * peaks.max() or 1)).T, shape)
