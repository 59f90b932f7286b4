"""How the mask of padded sequences passes through a window, and its form in ONNX: (rows, 1, length)."""

from nnctl.errors import InputError
from nnctl.nn.onnx_graph import Graph
from nnctl.ops.arrays import Array
from nnctl.ops.windows import Window


def export_filled(graph: Graph, x: str, mask: str | None, fill: float = 0.0) -> str:
    return graph("Where", mask, x, fill) if mask else x


def _ends(window: Window) -> list[slice]:
    """For each output, the first and the last of the steps without which a sequence would not have it."""
    needed = window.span - window.before - window.after
    if needed < 1:
        raise InputError(
            f"a padding of {window.before} would lengthen sequences that are padded already; use `padding: same`"
        )
    reach = (window.output_size - 1) * window.stride + 1
    return [slice(start, start + reach, window.stride) for start in (0, needed - 1)]


def mask_after(window: Window, mask: Array) -> Array:
    first, last = (mask[:, steps] for steps in _ends(window))
    return first & last


def export_mask_after(graph: Graph, window: Window, mask: str) -> str:
    return graph("And", *(graph("Slice", mask, [each.start], [each.stop], [2], [each.step]) for each in _ends(window)))
