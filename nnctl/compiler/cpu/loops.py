"""Kernels without a product: element-wise operations with reductions, and transposition."""

import math
from collections.abc import Sequence

from nnctl.compiler.cpu.builder import IrBuilder, Value, Variable
from nnctl.compiler.cpu.elementwise import EMITTERS, minimum
from nnctl.compiler.cpu.nests import Body, Loop, Pointers, chunks, divided, moved, nest, vector_lanes, vectors_of
from nnctl.compiler.graph import REDUCTIONS, Kernel, Operation, identity

UNROLLED_OPERATIONS = 24  # copies of a small body, up to so many operations, hide the loop's own cost
LIGHT_VALUES = 1 << 14  # a kernel with fewer in a step is kept small, to be compiled quickly


def _identity(builder: IrBuilder, reduction: Operation, lanes: int) -> Value:
    return builder.constant(identity(reduction), reduction.out.dtype, lanes)


def _across_lanes(reduction: Operation, vectors: Sequence[Value]) -> Value:
    join = EMITTERS[REDUCTIONS[reduction.name]]
    total = vectors[0]
    for vector in vectors[1:]:
        total = join(total, vector)
    while half := total.lanes // 2:
        total = join(total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
    return total


def _is_light(builder: IrBuilder, kernel: Kernel) -> bool:
    return builder.calls * math.prod(kernel.shape) < LIGHT_VALUES


def _loops(builder: IrBuilder, kernel: Kernel, lanes: int) -> tuple[list[Loop], list[Loop]]:
    """Over the axes that are kept, and inside them over those that are reduced. The last axis goes by vectors."""
    *outer, length = kernel.shape
    copies = 1 if _is_light(builder, kernel) else max(1, UNROLLED_OPERATIONS // len(kernel.operations))
    step = min(length, lanes * min(copies, 4))
    loops = [*(Loop(axis, length) for axis, length in enumerate(outer)), Loop(len(outer), length, step)]
    kept = [loop for loop in loops if loop.axis not in kernel.reduced_axes]
    reduced = [loop for loop in loops if loop.axis in kernel.reduced_axes]
    if math.prod(loop.trips for loop in reduced) * math.ceil(step / lanes) <= copies:
        reduced = [loop._replace(unroll=True) for loop in reduced]
    return kept, reduced


def emit_loop(builder: IrBuilder, kernel: Kernel, pointers: Pointers, tasks: int) -> None:
    lanes, last = vector_lanes(builder, kernel), len(kernel.shape) - 1
    reductions = [operation for operation in kernel.operations if operation.name in REDUCTIONS]
    kept, reduced = _loops(builder, kernel, lanes)
    for outer, outer_lengths in nest(builder, divided(builder, kept, tasks) if kept else [], pointers):
        totals: dict[tuple[Operation, int], Variable] = {}
        vectors = vectors_of(outer_lengths.get(last) or reduced[-1].step, lanes)
        for reduction in reductions:
            totals |= {(reduction, start): Variable(_identity(builder, reduction, lanes)) for start, _ in vectors}

        for inner, inner_lengths in nest(builder, reduced, outer):
            for start, count in vectors_of((outer_lengths | inner_lengths)[last], lanes):
                body = Body(builder, inner, lanes, start, count)
                for operation in kernel.operations:
                    if operation not in reductions:
                        body.run([operation])
                        continue
                    term, total = body.read(operation.inputs[0]), totals[operation, start]
                    if count < lanes and last in inner_lengths:
                        term = builder.first_lanes(count, lanes).select(term, _identity(builder, operation, lanes))
                    total.set(EMITTERS[REDUCTIONS[operation.name]](total.get(), term))

        for reduction in reductions:
            results = [totals[reduction, start].get() for start, _ in vectors]
            if last in outer_lengths:
                for (start, count), result in zip(vectors, results, strict=True):
                    Body(builder, outer, lanes, start, count).write(reduction, result)
            else:
                Body(builder, outer, 1, 0, 1).write(reduction, _across_lanes(reduction, results))


def _transposed(rows: list[Value]) -> list[Value]:
    """Interleaving the upper half of the rows with the lower, log₂(side) times over, transposes a square."""
    side, half = len(rows), len(rows) // 2
    for _ in range(side.bit_length() - 1):
        rows = [
            upper.shuffle((first + lane // 2 + side * (lane % 2) for lane in range(side)), lower)
            for upper, lower in zip(rows[:half], rows[half:], strict=True)
            for first in (0, half)
        ]
    return rows


def emit_transpose(builder: IrBuilder, kernel: Kernel, pointers: Pointers, tasks: int) -> None:
    """In squares. The last square along an axis moves back to fit, and writes some values a second time."""
    (source,), out = kernel.operations[0].reads, kernel.operations[0].out
    if 1 not in source.strides[:-1]:  # a block of one row has lost that axis
        return emit_loop(builder, Kernel([Operation("copy", out, (source,), "")]), pointers, tasks)
    down, across = source.strides.index(1), len(out.shape) - 1
    widest = 4 if _is_light(builder, kernel) else builder.target.lanes(out.dtype)
    side = min(widest, 1 << min(out.shape[down], out.shape[across]).bit_length() - 1)
    others = [Loop(axis, length) for axis, length in enumerate(out.shape[:-1]) if axis != down]
    squares = [Loop(axis, math.ceil(out.shape[axis] / side)) for axis in (down, across)]
    *others, down_loop, across_loop = divided(builder, others + squares, tasks)
    for outer, _ in nest(builder, others, pointers):
        for row, _ in chunks(builder, down_loop):
            strip = moved(builder, outer, down, minimum(builder.index(row * side), out.shape[down] - side))
            for column, _ in chunks(builder, across_loop):
                at = moved(builder, strip, across, minimum(builder.index(column * side), out.shape[across] - side))
                rows = [builder.load(moved(builder, at, across, i)[source], out.dtype, side, side) for i in range(side)]
                for i, vector in enumerate(_transposed(rows)):
                    builder.store(moved(builder, at, down, i)[out], vector, side)
    return None
