"""What a component is handed to describe its ONNX form. There, feature maps are (rows, channels, height, width)."""

from typing import Protocol

from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array

FLOAT, INT32, INT64 = 1, 6, 7  # ONNX's numbers for the types


class Graph(Protocol):
    mask: str | None  # of the real steps in the input of the layer that is being added

    def __call__(
        self, operator: str, *inputs: str | float | list[int] | Array | Parameter, **attributes: object
    ) -> str:
        """Add an operator, and return the name of its output; of its second for `LSTM:1`.

        Inputs other than names become constants.
        """

    def value(self, parameter: Parameter) -> Array: ...


def channels_last(graph: Graph, x: str, shape: tuple[int, ...]) -> str:
    return graph("Transpose", x, perm=[0, *range(2, len(shape) + 1), 1]) if len(shape) > 1 else x


def channels_first(graph: Graph, x: str, shape: tuple[int, ...]) -> str:
    return graph("Transpose", x, perm=[0, len(shape), *range(1, len(shape))]) if len(shape) > 1 else x


def reshaped(graph: Graph, x: str, shape: tuple[int, ...], to: tuple[int, ...]) -> str:
    """Between shapes as the user sees them, channels last, keeping the values in that order."""
    if shape == to:
        return x
    return channels_first(graph, graph("Reshape", channels_last(graph, x, shape), [-1, *to]), to)
