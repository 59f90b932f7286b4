"""From a config's kernel, stride and padding to the windows of convolution and pooling."""

from typing import Annotated, Literal

from pydantic import Field

from nnctl.ops.arrays import Shape, describe_shape
from nnctl.ops.windows import Window, Windows
from nnctl.settings import Count, Natural, expecting

MOST_PIXELS_A_SIDE = 65_536

Extent = Annotated[
    Count | Annotated[list[Count], Field(min_length=1, max_length=2)],
    expecting("a whole number from 1, or [height, width]"),
]
Padding = Annotated[
    Literal["valid", "same", "causal"] | Natural | Annotated[list[Natural], Field(min_length=1, max_length=2)],
    expecting("valid, same, causal, a whole number, or [height, width]", "valid", "same", "causal"),
]


def per_axis(name: str, value: int | list[int], axes: int) -> list[int]:
    values = value if isinstance(value, list) else [value] * axes
    if len(values) != axes:
        raise ValueError(f"{name} {values} should have {axes} {'number' if axes == 1 else 'numbers'}")
    return values


def spatial_axes(shape: Shape, wanted: int | None = None) -> int:
    """How many axes a row has beside its channels."""
    if len(shape) - 1 not in ((wanted,) if wanted else (1, 2)):
        kinds = {1: "length x channels", 2: "height x width x channels", None: "an image or a sequence"}
        raise ValueError(
            f"it needs {kinds[wanted]}, but its input is {describe_shape(shape)}; "
            "give that a shape with data.shape or a reshape layer"
        )
    return len(shape) - 1


def windows_over(
    shape: Shape,
    size: int | list[int],
    stride: int | list[int],
    padding: str | int | list[int],
    dilation: int | list[int] = 1,
    *,
    masked: bool = False,
) -> Windows:
    """For each spatial axis of one row of `shape`. Over `masked` sequences, their places ignore the padded length."""
    axes = spatial_axes(shape, 1 if padding == "causal" else None)
    dilations = per_axis("dilation", dilation, axes)
    sizes = per_axis("the window", size, axes)
    strides = per_axis("stride", stride, axes)
    pads = per_axis("padding", 0 if isinstance(padding, str) else padding, axes)
    if max(*sizes, *strides, *pads, *dilations) > MOST_PIXELS_A_SIDE:
        raise ValueError(f"its window, stride, padding or dilation is past the limit of {MOST_PIXELS_A_SIDE:,}")
    windows = []
    for length, taps, step, pad, gap in zip(shape, sizes, strides, pads, dilations, strict=False):
        window = Window(length, taps, step, pad, pad, gap)
        if padding == "causal":
            window = window._replace(before=window.span - 1)
        elif padding == "same":  # ⌈length / stride⌉ outputs, with any odd padding at the end
            total = window.span - 1 if masked else max(0, (length - 1) // step * step + window.span - length)
            window = window._replace(before=total // 2, after=total - total // 2)
        windows.append(window)
    if any(window.output_size < 1 for window in windows):
        padded = describe_shape(tuple(window.padded_length for window in windows))
        spans = describe_shape(tuple(window.span for window in windows))
        raise ValueError(
            f"its window of {spans} is larger than its input of {padded}; "
            "use a smaller one, `padding: same`, or fewer layers that shrink the input"
        )
    return windows


def output_size(windows: Windows) -> Shape:
    return tuple(window.output_size for window in windows)


def window_size(windows: Windows) -> Shape:
    return tuple(window.size for window in windows)


def window_axes(windows: Windows) -> Shape:
    """In patches of (batch, *output size, *window size, channels)."""
    return tuple(range(1 + len(windows), 1 + 2 * len(windows)))


def onnx_attributes(windows: Windows) -> dict[str, list[int]]:
    return {
        "kernel_shape": list(window_size(windows)),
        "strides": [window.stride for window in windows],
        "pads": [window.before for window in windows] + [window.after for window in windows],
    }
