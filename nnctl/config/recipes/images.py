"""Networks for images."""

from typing import Any

from nnctl.config.recipes.base import Section, dense, dropout, layer_section
from nnctl.ops.arrays import Shape, describe_shape


def is_image(shape: Shape) -> bool:
    return len(shape) in (2, 3) and min(shape[:2]) >= 8


def convolutional(shape: Shape) -> Section:
    layers: list[dict[str, Any]] = []
    side, filters = min(shape[:2]), 16 if max(shape[:2]) > 16 else 32
    while side > 4:
        layers += [{"type": "conv2d", "filters": filters, "kernel": 3, "padding": "same"}]
        layers += [{"type": "batch_norm", "activation": "relu"}, {"type": "max_pool", "size": 2}]
        side, filters = side // 2, min(128, 2 * filters)
    why = f"Images of {describe_shape(shape)}: convolve and halve until little is left, then classify."
    return layer_section(why, *layers, dense(128), dropout(0.3), dense())
