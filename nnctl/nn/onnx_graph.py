"""What a component is handed to describe its ONNX form. There, feature maps are (rows, channels, height, width)."""

from typing import Protocol

from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array

INT64 = 7  # ONNX's number for the type


class Graph(Protocol):
    def __call__(
        self, operator: str, *inputs: str | float | list[int] | Array | Parameter, **attributes: object
    ) -> str:
        """Add an operator, and return the name of its output. Inputs other than names become constants."""

    def value(self, parameter: Parameter) -> Array: ...


def reshaped(graph: Graph, x: str, shape: tuple[int, ...], to: tuple[int, ...]) -> str:
    """Between shapes as the user sees them, channels last, keeping the values in that order."""
    if shape == to:
        return x
    if len(shape) > 1:
        x = graph("Transpose", x, perm=[0, *range(2, len(shape) + 1), 1])
    x = graph("Reshape", x, [-1, *to])
    return graph("Transpose", x, perm=[0, len(to), *range(1, len(to))]) if len(to) > 1 else x
