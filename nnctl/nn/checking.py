"""A plug-in layer's passes, held to the shapes that it has declared. NumPy would broadcast a wrong one in silence."""

import numpy as np

from nnctl.errors import InputError
from nnctl.nn.context import Backward, Gradients
from nnctl.nn.layers import Node, ParametricLayer
from nnctl.ops.arrays import Array, Shape


def _check(node: Node, what: str, array: Array | None, expected: Shape) -> None:
    if (shape := getattr(array, "shape", None)) != expected:
        found = "no array" if shape is None else f"the shape {shape}"
        raise InputError(
            f"layer {node.name} gives {found} for {what}, where {expected} is expected; "
            f"correct the plug-in {node.layer.type!r}"
        )


def checked(node: Node, x: Array, y: Array, backward: Backward) -> tuple[Array, Backward]:
    """`y` and `backward` are what the layer's forward pass has returned for `x`."""
    layer = node.layer
    own = len(layer.own_parameters(node)) if isinstance(layer, ParametricLayer) else len(node.parameters)

    def checked_backward(dy: Array) -> tuple[Array, Gradients]:
        dx, gradients = backward(dy)
        _check(node, "the gradient of its input", dx, x.shape)
        for parameter in node.parameters[:own]:
            if parameter.trainable and parameter.role != "embedding":
                _check(node, f"the gradient of {parameter.key!r}", gradients.get(parameter.key), parameter.shape)
        return _as_type(dx, x), {key: _as_type(gradient, x) for key, gradient in gradients.items()}

    _check(node, "its output", y, (len(x), *node.output_shape))
    return _as_type(y, x), checked_backward


def _as_type(array: Array, like: Array) -> Array:
    """One float64 constant would make all that follows float64."""
    is_wider = getattr(array, "dtype", None) == np.float64 and like.dtype == np.float32
    return array.astype(like.dtype) if is_wider else array
