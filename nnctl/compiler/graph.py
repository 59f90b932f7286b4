"""What tracing records: operations that read and write strided views of buffers."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nnctl.ops.arrays import Array, Shape

DType = np.dtype[Any]

REDUCTIONS = {"sum": "add", "max": "maximum", "min": "minimum"}  # and the operation that joins two values
COMPARISONS = ("greater", "greater_equal", "less", "less_equal", "equal", "not_equal")
UNFUSED = ("transpose", "blas", "call")  # each is a kernel by itself

_ONE_BYTE = np.zeros(1, np.uint8)


@dataclass(eq=False)
class Buffer:
    size: int
    dtype: DType
    array: Array | None = None  # for an argument or a constant; the compiler places all others

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class View(NamedTuple):
    """Strides and offset count values, not bytes. An axis of length 1 has the stride 0."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    time_stride: int = 0  # by which the offset grows with each step of a loop over time

    @classmethod
    def new(cls, shape: Shape, dtype: DType, array: Array | None = None) -> "View":
        strides = tuple(math.prod(shape[axis + 1 :]) if length > 1 else 0 for axis, length in enumerate(shape))
        return cls(Buffer(math.prod(shape), dtype, array), shape, strides)

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def span(self) -> range:
        """From the first to the last position that it reaches in the buffer."""
        reaches = [stride * (length - 1) for stride, length in zip(self.strides, self.shape, strict=True)]
        first = self.offset + sum(reach for reach in reaches if reach < 0)
        return range(first, first + sum(map(abs, reaches)) + 1)

    @property
    def nbytes(self) -> int:
        """Of the distinct values that it reaches."""
        places = math.prod(length for length, stride in zip(self.shape, self.strides, strict=True) if stride)
        return min(places, len(self.span)) * self.dtype.itemsize

    def broadcast_to(self, shape: Shape) -> "View":
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + self.strides)

    def rearranged(self, function: Callable[[Array], Array]) -> "View":
        """NumPy works out the strides, on a stand-in whose values are never read. `function` must not copy."""
        result = function(as_strided(_ONE_BYTE, self.shape, self.strides))
        strides = tuple(stride * (length > 1) for stride, length in zip(result.strides, result.shape, strict=True))
        moved = result.__array_interface__["data"][0] - _ONE_BYTE.__array_interface__["data"][0]
        return View(self.buffer, result.shape, strides, self.offset + moved, self.time_stride)


Operand = View | np.generic


@dataclass(frozen=True, eq=False)
class TimeLoop:
    """The operations that name it lie next to each other, and run together so many times."""

    steps: int


@dataclass(frozen=True, eq=False)
class Operation:
    """out = name(*inputs). All its views have one shape; a reduced axis has the stride 0 in `out`."""

    name: str
    out: View
    inputs: tuple[Operand, ...]
    scope: str
    accumulates: bool = False  # adds to `out`, whose places may overlap
    function: Callable[[Array], None] | None = None  # of a `call`
    loop: TimeLoop | None = None

    @property
    def reads(self) -> list[View]:
        views = [each for each in self.inputs if isinstance(each, View)]
        return [*views, self.out] if self.accumulates else views

    @property
    def reduced_axes(self) -> tuple[int, ...]:
        if self.name == "put":  # whose indices move `out`
            return ()
        return tuple(axis for axis, length in enumerate(self.out.shape) if length > 1 and not self.out.strides[axis])

    def with_views(self, change: Callable[[View], View]) -> "Operation":
        inputs = tuple(change(each) if isinstance(each, View) else each for each in self.inputs)
        return replace(self, out=change(self.out), inputs=inputs)


def downstream(operations: Sequence[Operation], buffers: set[Buffer]) -> set[Buffer]:
    """These buffers, and all that the operations fill from them."""
    found = set(buffers)
    while True:
        count = len(found)
        for operation in operations:
            if any(view.buffer in found for view in operation.reads):
                found.add(operation.out.buffer)
        if len(found) == count:
            return found


def identity(reduction: Operation) -> np.generic:
    """The value from which a reduction starts."""
    dtype = reduction.out.dtype
    if dtype.kind in "iu":
        extremes: tuple[float, float] = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        extremes = (-math.inf, math.inf) if dtype.kind == "f" else (0, 1)
    value: np.generic = dtype.type({"sum": 0, "max": extremes[0], "min": extremes[1]}[reduction.name])
    return value


@dataclass(eq=False)
class Kernel:
    """Operations that share one loop nest. A product comes first, and the others are its epilogue."""

    operations: list[Operation]
    in_registers: set[Buffer] = field(default_factory=set)  # which no other kernel uses

    @property
    def shape(self) -> Shape:
        return self.operations[0].out.shape

    @property
    def loop(self) -> TimeLoop | None:
        return self.operations[0].loop

    @property
    def kind(self) -> str:
        name = self.operations[0].name
        return name if name == "product" or name in UNFUSED else "loop"

    @property
    def reduced_axes(self) -> tuple[int, ...]:
        return max((operation.reduced_axes for operation in self.operations), key=len)

    def accesses(self) -> Iterator[tuple[View, bool]]:
        """Each use of memory, and whether it writes."""
        for operation in self.operations:
            for view, writes in (*((view, False) for view in operation.reads), (operation.out, True)):
                if view.buffer not in self.in_registers:
                    yield view, writes

    @property
    def views(self) -> list[View]:
        return list(dict.fromkeys(view for view, _ in self.accesses()))

    def with_views(self, change: Callable[[View], View]) -> "Kernel":
        return Kernel([operation.with_views(change) for operation in self.operations], self.in_registers)

    def coalesced(self) -> "Kernel":
        """With the fewest and longest axes: neighbours that lie back to back in every view become one."""
        views = [*self.views, *(operation.out for operation in self.operations)]
        lengths: dict[int, int] = {}  # by the innermost of the axes that were joined
        outer = None
        for axis in (axis for axis, length in enumerate(self.shape) if length > 1):
            length = self.shape[axis]
            if outer is not None and all(view.strides[outer] == view.strides[axis] * length for view in views):
                length *= lengths.pop(outer)
            lengths[axis] = length
            outer = axis

        def coalesce(view: View) -> View:
            strides = tuple(view.strides[axis] for axis in lengths)
            return view._replace(shape=tuple(lengths.values()) or (1,), strides=strides or (0,))

        return self.with_views(coalesce)
