"""What all kernels are made of: nested loops that tasks divide among them, and operations on one vector."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nnctl.compiler.cpu.builder import INDEX, Index, IrBuilder, Value
from nnctl.compiler.cpu.elementwise import EMITTERS, cast, minimum
from nnctl.compiler.graph import Kernel, Operand, Operation, View

Pointers = dict[View, str]  # where each view stands in the loops so far


class Loop(NamedTuple):
    axis: int
    length: int
    step: int = 1
    unroll: bool = False
    parts: int = 1  # into which tasks divide it
    part: Index = 0  # this task's

    @property
    def trips(self) -> int:
        return math.ceil(self.length / self.step)


def _best_parts(loops: Sequence[Loop], tasks: int) -> tuple[float, list[int]]:
    """The share of the work that falls to the busiest task, and how many parts each loop then has."""
    if not loops:
        return 1.0, []
    loop, options = loops[0], []
    for parts in (parts for parts in range(tasks, 0, -1) if tasks % parts == 0):
        share = min(1, math.ceil(loop.trips / parts) * loop.step / loop.length)
        inner_share, inner_parts = _best_parts(loops[1:], tasks // parts)
        repeated_work = 1.04 if parts < tasks else 1  # tasks that share an outer loop each fetch its operands
        options.append((share * inner_share * repeated_work, [parts, *inner_parts]))
    return min(options, key=lambda option: option[0])


def divided(builder: IrBuilder, loops: Sequence[Loop], tasks: int) -> list[Loop]:
    """The loops as the task `%task` has them. The last takes any tasks that the others cannot use."""
    all_parts = _best_parts(loops, tasks)[1]
    all_parts[-1] *= tasks // math.prod(all_parts)
    task, result = Value(builder, "%task", INDEX), []
    for loop, parts in zip(loops, all_parts, strict=True):
        result.append(loop._replace(parts=parts, part=task % parts) if parts > 1 else loop)
        task = task // parts if parts > 1 else task
    return result


def chunks(builder: IrBuilder, loop: Loop) -> Iterator[tuple[Index, int]]:
    """The start and the length of each step. A last step that is shorter gets code of its own."""
    whole, rest = divmod(loop.length, loop.step)
    start, stop = ((loop.part + end) * loop.trips // loop.parts for end in (0, 1))
    if whole:
        whole_stop = minimum(stop, whole) if isinstance(stop, Value) else whole
        for index in builder.loop(start, whole_stop, unroll=loop.unroll):
            yield index * loop.step, loop.step
    if rest:
        for _ in builder.when(stop > whole) if isinstance(stop, Value) else [None]:
            yield whole * loop.step, rest


def moved(builder: IrBuilder, pointers: Pointers, axis: int, index: Index) -> Pointers:
    return {view: builder.offset(at, index, view.strides[axis] * view.dtype.itemsize) for view, at in pointers.items()}


def nest(builder: IrBuilder, loops: Sequence[Loop], pointers: Pointers) -> Iterator[tuple[Pointers, dict[int, int]]]:
    """The innermost body's pointers, and the length of its step along each axis."""
    if not loops:
        yield pointers, {}
        return
    for start, length in chunks(builder, loops[0]):
        for inner, lengths in nest(builder, loops[1:], moved(builder, pointers, loops[0].axis, start)):
            yield inner, {loops[0].axis: length} | lengths


def vector_lanes(builder: IrBuilder, kernel: Kernel) -> int:
    """As many as a register holds of the widest type, or fewer for a short axis."""
    dtypes = [view.dtype for operation in kernel.operations for view in (operation.out, *operation.reads)]
    return min(*map(builder.target.lanes, dtypes), 1 << (kernel.shape[-1] - 1).bit_length())


def vectors_of(length: int, lanes: int) -> list[tuple[int, int]]:
    """The start of each vector, and how many of its lanes are in use."""
    return [(start, min(lanes, length - start)) for start in range(0, length, lanes)]


class Body:
    """A kernel's operations on one vector, which begins `start` values along the last axis from the pointers."""

    def __init__(self, builder: IrBuilder, pointers: Pointers, lanes: int, start: int, count: int) -> None:
        self._builder = builder
        self._pointers = moved(builder, pointers, -1, start)
        self._lanes = lanes
        self._count = count
        self._values: dict[View, Value] = {}

    def load(self, view: View) -> Value:
        return self._builder.load(self._pointers[view], view.dtype, self._lanes, self._count, view.strides[-1])

    def read(self, operand: Operand) -> Value:
        if not isinstance(operand, View):
            return self._builder.constant(operand, operand.dtype, self._lanes)
        if operand not in self._values:
            self._values[operand] = self.load(operand)
        return self._values[operand]

    def write(self, operation: Operation, value: Value) -> None:
        out = operation.out
        self._values[out] = value + self.load(out) if operation.accumulates else value
        if out in self._pointers:
            self._builder.store(self._pointers[out], self._values[out], self._count, out.strides[-1])

    def _run_indexed(self, operation: Operation) -> None:
        """A table's row is a vector if one index serves all lanes. Otherwise each lane goes by itself."""
        builder, (first, index, stride) = self._builder, operation.inputs
        table = operation.out if operation.name == "put" else operation.reads[0]
        is_whole = isinstance(index, View) and not index.strides[-1]
        result = builder.constant(0, table.dtype, self._lanes)
        for lane, count in [(0, self._count)] if is_whole else [(lane, 1) for lane in range(self._count)]:
            row = cast(self.read(index).lane(lane), INDEX) * int(stride)  # type: ignore[arg-type]
            place = builder.offset(self._pointers[table], row + lane * table.strides[-1], table.dtype.itemsize)
            old = builder.load(place, table.dtype, self._lanes, count, table.strides[-1])
            if operation.name == "take":
                result = (
                    old
                    if is_whole
                    else result.shuffle([self._lanes if each == lane else each for each in range(self._lanes)], old)
                )
                continue
            new = self.read(first).shuffle((lane + each) % self._lanes for each in range(self._lanes))
            builder.store(place, new + old if operation.accumulates else new, count, table.strides[-1])
        if operation.name == "take":
            self.write(operation, result)

    def run(self, operations: Iterable[Operation]) -> None:
        for operation in operations:
            if operation.name in ("take", "put"):
                self._run_indexed(operation)
                continue
            inputs = [self.read(operand) for operand in operation.inputs]
            is_copy = operation.name == "copy"
            self.write(
                operation, cast(inputs[0], operation.out.dtype) if is_copy else EMITTERS[operation.name](*inputs)
            )
