"""The geometry of a window that slides over maps, shared by convolution, pooling and upsampling."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from nnctl.core.arrays import Array, Shape, describe_shape
from nnctl.settings import Count, Natural, expecting

MOST_PIXELS_A_SIDE = 65_536
HEIGHT, WIDTH = 0, 2  # the axes of (height, channels, width, rows)

Extent = Annotated[
    Count | Annotated[list[Count], Field(min_length=1, max_length=2)],
    expecting("a whole number from 1, or [height, width]"),
]
Padding = Annotated[
    Literal["valid", "same"] | Natural | Annotated[list[Natural], Field(min_length=1, max_length=2)],
    expecting("valid, same, a whole number, or [height, width]", "valid", "same"),
]


@dataclass(frozen=True)
class Slide:
    """A window's way along one axis of `length` values, with padding before and after."""

    length: int
    window: int = 1
    stride: int = 1
    before: int = 0
    after: int = 0

    @property
    def padded(self) -> int:
        return self.before + self.length + self.after

    @property
    def stops(self) -> int:
        return (self.padded - self.window) // self.stride + 1

    def tap(self, offset: int) -> tuple[slice, slice]:
        """The stops at which the window's value at `offset` is not padding, and where in the input it is then."""
        first = max(0, -((offset - self.before) // self.stride))
        count = max(0, min(self.stops, (self.before + self.length - 1 - offset) // self.stride + 1) - first)
        start = first * self.stride + offset - self.before
        return slice(first, first + count), slice(start, start + count * self.stride, self.stride)


def along(array: Array, axis: int, part: slice) -> Array:
    return array[(slice(None),) * axis + (part,)]


def per_axis(name: str, value: int | list[int], axes: int) -> list[int]:
    values = value if isinstance(value, list) else [value] * axes
    if len(values) != axes:
        raise ValueError(f"{name} {values} should have {axes} {'number' if axes == 1 else 'numbers'}")
    return values


def map_axes(shape: Shape, wanted: int | None = None) -> int:
    """How many axes a row has beside its channels."""
    if len(shape) - 1 not in ((wanted,) if wanted else (1, 2)):
        kinds = {1: "length x channels", 2: "height x width x channels", None: "an image or a signal"}
        raise ValueError(
            f"it needs {kinds[wanted]}, but its input is {describe_shape(shape)}; "
            "give that a shape with data.shape or a reshape layer"
        )
    return len(shape) - 1


def slides(
    shape: Shape, window: int | list[int], stride: int | list[int], padding: str | int | list[int]
) -> tuple[Slide, Slide]:
    """Down and across one row of `shape`. A signal is an image of height 1."""
    axes = map_axes(shape)
    windows, strides = per_axis("the window", window, axes), per_axis("stride", stride, axes)
    pads = per_axis("padding", 0 if isinstance(padding, str) else padding, axes)
    if max(*windows, *strides, *pads) > MOST_PIXELS_A_SIDE:
        raise ValueError(f"its window, stride or padding is past the limit of {MOST_PIXELS_A_SIDE:,}")
    found = [Slide(1)]
    for length, size, step, pad in zip(shape, windows, strides, pads, strict=False):
        # `same` gives ⌈length / stride⌉ outputs, with any odd padding at the end.
        total = max(0, (length - 1) // step * step + size - length) if padding == "same" else 2 * pad
        found.append(Slide(length, size, step, total // 2, total - total // 2))
    if any(slide.stops < 1 for slide in found):
        padded = describe_shape(tuple(slide.padded for slide in found[1:]))
        raise ValueError(
            f"its window of {describe_shape(tuple(windows))} is larger than its input of {padded}; "
            "use a smaller one, `padding: same`, or fewer layers that shrink the input"
        )
    return found[-2], found[-1]


def slid_shape(shape: Shape, down: Slide, across: Slide, channels: int) -> Shape:
    return (down.stops, across.stops, channels)[-len(shape) :]


def onnx_window(moves: tuple[Slide, Slide], axes: int) -> dict[str, list[int]]:
    used = moves[-axes:]
    pads = [slide.before for slide in used] + [slide.after for slide in used]
    return {"kernel_shape": [slide.window for slide in used], "strides": [slide.stride for slide in used], "pads": pads}
