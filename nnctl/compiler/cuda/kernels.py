"""Fused loops as CUDA C. A thread computes one result, or shares a reduction with others of its block.

Every sum has a fixed order, so a step repeats bit for bit.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nnctl.compiler.cuda.driver import THREADS
from nnctl.compiler.cuda.elementwise import c_type, expression, literal
from nnctl.compiler.graph import REDUCTIONS, Kernel, Operand, Operation, View, identity

WARP = 32
TERMS_OF_A_THREAD = 8  # fewer would not repay sharing a reduction
BUSY_THREADS = 1 << 16  # so many fill a card
NARROW_INDEX = 1 << 30  # values; fewer are counted in 32 bits, which is quicker


class Launch(NamedTuple):
    """A function of CUDA C without its name. It takes the address of each view's first value."""

    source: str
    blocks: int
    views: list[View]


class _Loop:
    def __init__(self, kernel: Kernel, pointers: dict[View, str]) -> None:
        self._kernel = kernel
        self._pointers = pointers
        self._values: dict[View, str] = {}
        self._reductions = [operation for operation in kernel.operations if operation.name in REDUCTIONS]
        self._reduced = kernel.reduced_axes
        self._kept = [axis for axis in range(len(kernel.shape)) if axis not in self._reduced]
        self._results, self._terms = self._size(self._kept), self._size(self._reduced)
        largest = max(self._results, self._terms, *(view.buffer.size for view in kernel.views))
        self._index = "int" if largest < NARROW_INDEX else "long long"
        # Neighbouring threads read neighbouring values: of one result if the last axis is reduced, else of several.
        self._is_along_rows = len(kernel.shape) - 1 in self._reduced
        self._lanes = self._count_lanes()
        self._width = THREADS // self._lanes  # results of a block
        self.blocks = math.ceil(self._results / self._width)

    def _size(self, axes: Sequence[int]) -> int:
        return math.prod(self._kernel.shape[axis] for axis in axes)

    def _count_lanes(self) -> int:
        """The threads that share one result: a power of 2."""
        filling = BUSY_THREADS // self._results
        room = THREADS if self._is_along_rows else THREADS // min(self._results, WARP)
        most = min(room, self._terms // TERMS_OF_A_THREAD, max(filling, WARP) if self._is_along_rows else filling)
        return 1 << max(most, 1).bit_length() - 1

    def _indices(self, axes: Sequence[int], flat: str) -> Iterator[str]:
        for place, axis in enumerate(axes):
            inner = self._size(axes[place + 1 :])
            yield f"const {self._index} i{axis} = {flat} / {inner} % {self._kernel.shape[axis]};"

    def _place(self, view: View, *moves: str) -> str:
        terms = [f"i{axis} * {stride}" for axis, stride in enumerate(view.strides) if stride]
        return f"{self._pointers[view]}[{' + '.join([*terms, *moves]) or 0}]"

    def _read(self, operand: Operand) -> str:
        return self._values.get(operand) or self._place(operand) if isinstance(operand, View) else literal(operand)

    def _value(self, operation: Operation) -> str:
        assert not operation.accumulates  # threads would race; the rules make a gather or a `put` of it
        if operation.name == "take":
            _, index, stride = operation.inputs
            return self._place(operation.reads[0], f"{self._read(index)} * {self._read(stride)}")
        return expression(operation.name, operation.out.dtype, [self._read(each) for each in operation.inputs])

    def _join(self, number: int, term: str) -> str:
        reduction = self._reductions[number]
        return (
            f"total{number} = {expression(REDUCTIONS[reduction.name], reduction.out.dtype, [f'total{number}', term])};"
        )

    def _body(self) -> Iterator[str]:
        for number, operation in enumerate(self._kernel.operations):
            out = operation.out
            if operation.name in REDUCTIONS:
                yield self._join(self._reductions.index(operation), self._read(operation.inputs[0]))
                continue
            if operation.name == "put":
                value, index, stride = map(self._read, operation.inputs)
                place = self._place(out, f"{index} * {stride}")
                add = f"atomicAdd((unsigned long long*)&{place}, (unsigned long long){value});"  # of int64 only
                yield add if operation.accumulates else f"{place} = {value};"
                continue
            yield f"const {c_type(out.dtype)} v{number} = {self._value(operation)};"
            self._values[out] = f"v{number}"
            if out.buffer not in self._kernel.in_registers:
                yield f"{self._place(out)} = v{number};"

    def lines(self, block: str) -> Iterator[str]:
        """`block` counts this loop's blocks from 0."""
        lanes, width, index = self._lanes, self._width, self._index
        lane, column = (f"% {lanes}", f"/ {lanes}") if self._is_along_rows else (f"/ {width}", f"% {width}")
        yield f"const {index} result = ({index})({block}) * {width} + threadIdx.x {column};"
        yield from self._indices(self._kept, "result")
        if not self._reductions:
            yield from (f"if (result < {self._results}) {{", *self._body(), "}")
            return
        yield f"const int lane = threadIdx.x {lane};"
        for number, reduction in enumerate(self._reductions):
            yield f"{c_type(reduction.out.dtype)} total{number} = {literal(identity(reduction))};"
        yield f"if (result < {self._results}) for ({index} term = lane; term < {self._terms}; term += {lanes}) {{"
        yield from (*self._indices(self._reduced, "term"), *self._body(), "}")
        yield from self._across_lanes()

    def _across_lanes(self) -> Iterator[str]:
        """The first lane joins the totals of the others to its own, and stores the result."""
        is_shared = self._lanes > 1
        if is_shared:
            for number, reduction in enumerate(self._reductions):
                yield f"__shared__ {c_type(reduction.out.dtype)} totals{number}[{THREADS}];"
                yield f"totals{number}[threadIdx.x] = total{number};"
            yield "__syncthreads();"
        yield f"if (result < {self._results} && lane == 0) {{"
        for number, reduction in enumerate(self._reductions):
            if is_shared:
                other = f"totals{number}[threadIdx.x + other * {1 if self._is_along_rows else self._width}]"
                yield f"for (int other = 1; other < {self._lanes}; other++) {self._join(number, other)}"
            if reduction.out.buffer not in self._kernel.in_registers:
                yield f"{self._place(reduction.out)} = total{number};"
        yield "}"


def loops(kernels: Sequence[Kernel]) -> Launch:
    """Kernels that do not depend on each other, as one launch in which each has its own blocks."""
    kernels = [kernel.coalesced() for kernel in kernels]
    views = list(dict.fromkeys(view for kernel in kernels for view in kernel.views))
    pointers = {view: f"p{number}" for number, view in enumerate(views)}
    branches, blocks = [], 0
    for kernel in kernels:
        loop = _Loop(kernel, pointers)
        body = "\n".join(loop.lines(f"blockIdx.x - {blocks}"))
        blocks += loop.blocks
        branches.append(f"if (blockIdx.x < {blocks}) {{\n{body}\n}}")
    parameters = ", ".join(f"{c_type(view.dtype)}* __restrict__ {name}" for view, name in pointers.items())
    return Launch(f"({parameters}) {{\n{' else '.join(branches)}\n}}", blocks, views)
