"""A function compiled for a GPU, with its memory. A step is one CUDA graph, unless it calls Python on the way."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress, groupby, product, zip_longest
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nnctl.compiler.cuda.batching import Copies
from nnctl.compiler.cuda.device import Device, Mirror
from nnctl.compiler.cuda.driver import THREADS, Gemm, Matrices
from nnctl.compiler.cuda.kernels import Launch, loops
from nnctl.compiler.cuda.lowering import CUDA_RULES
from nnctl.compiler.cuda.rows import INPUTS, OUTPUTS, Record
from nnctl.compiler.cuda.schedule import schedule
from nnctl.compiler.fusion import fuse, without_dead_values
from nnctl.compiler.graph import Buffer, Kernel, Operation, View
from nnctl.compiler.placement import place
from nnctl.compiler.tracing import Graph, check_rows, leaves, trace
from nnctl.ops.arrays import CACHE_LINE, Array

UPLOAD_BYTES = 1 << 20  # the card starts on so many bytes of rows while the host packs the next


def _at_step(step: int, view: View) -> View:
    return view._replace(offset=view.offset + step * view.time_stride)


def _unrolled(stages: Sequence[list[Kernel]]) -> Iterator[Launch | Operation]:
    """A loop over time launches the same kernels for each of its steps, at other addresses."""
    for loop, section in groupby(stages, key=lambda stage: stage[0].loop):
        work = [loops(stage) if stage[0].kind == "loop" else stage[0].operations[0] for stage in section]
        for step, each in product(range(loop.steps if loop else 1), work):
            if isinstance(each, Launch):
                yield each._replace(views=[_at_step(step, view) for view in each.views])
            else:
                yield each.with_views(partial(_at_step, step))


def _state_strides(operations: Sequence[Operation], first: Any, second: Any) -> dict[Buffer, int]:
    """From each array of the first state to its like in the second, in values."""
    distances = {
        id(one): (other.ctypes.data - one.ctypes.data) // one.itemsize
        for one, other in zip(leaves(first), leaves(second), strict=True)
    }
    buffers = (view.buffer for operation in operations for view in (operation.out, *operation.reads))
    return {buffer: distances[id(buffer.array)] for buffer in buffers if id(buffer.array) in distances}


class Program:
    """Runs `function(state, *row)` for each row of some arrays.

    The arrays in `state` are bound now. Of the `examples` only the types and the shapes of a row count.

    It runs for any `other_states` at the same time, whose arrays must follow the first's at even distances. The
    examples that `are_own` then have a second axis, with an entry for each state.
    """

    def __init__(
        self,
        function: Callable[..., None],
        state: Any,
        examples: Sequence[Array],
        device: Device,
        other_states: Sequence[Any] = (),
        are_own: Sequence[bool] = (),
    ) -> None:
        self._device = device
        self._driver = device.driver
        self._rows = [(example.shape[1:], example.dtype) for example in examples]
        graph = Graph(CUDA_RULES)
        of_first = [each[:, 0] if is_own else each for each, is_own in zip_longest(examples, are_own)]
        per_step = trace(graph, function, state, of_first)
        operations = without_dead_values(graph.operations)
        if other_states:
            strides = {buffer: buffer.size for buffer in compress(per_step, are_own)}
            strides |= _state_strides(operations, state, other_states[0])
            copies = Copies(operations, 1 + len(other_states), strides)
            operations, per_step = copies.operations, [copies.buffers.get(each, each) for each in per_step]
        stages = schedule(fuse(operations, takes_epilogue=lambda _: False))
        beginnings: dict[object, int] = {}  # a loop's stages count as one moment, since all come again
        accesses = [
            (beginnings.setdefault(stage[0].loop or time, time), view.buffer, writes)
            for time, stage in enumerate(stages)
            for kernel in stage
            for view, writes in kernel.accesses()
        ]
        written = {buffer for _, buffer, writes in accesses if writes}
        self._record = Record(per_step, written)
        self._addresses: dict[Buffer, int] = {}
        self._mirrors: dict[Mirror, bool] = {}  # and whether the program writes to it
        self._place([(time, buffer) for time, buffer, _ in accesses if buffer.array is None])
        self._bind([buffer for _, buffer, _ in accesses], state, written)
        self._load([self._record.fetch(), *_unrolled(stages), self._record.put()])

    def _place(self, uses: Sequence[tuple[int, Buffer]]) -> None:
        """The arena has the cursor, the step's record, and then the values between kernels."""
        record = self._record
        offsets, size = place(uses)
        self._arena = self._driver.allocate(CACHE_LINE + record.nbytes + size)
        start = self._arena.ptr + CACHE_LINE
        self._addresses |= {record.cursor.buffer: self._arena.ptr, record.words.buffer: start}
        self._addresses |= {buffer: start + offset for buffer, offset in record.offsets.items()}
        self._addresses |= {buffer: start + record.nbytes + offset for buffer, offset in offsets.items()}

    def _bind(self, buffers: Sequence[Buffer], state: Any, written: set[Buffer]) -> None:
        in_state = set(map(id, leaves(state)))
        for buffer in buffers:
            if buffer in self._addresses or buffer.array is None:
                continue
            if id(buffer.array) in in_state or buffer in written:
                mirror = self._device.mirror(buffer.array)
                self._mirrors[mirror] = self._mirrors.get(mirror, False) or buffer in written
                self._addresses[buffer] = mirror.address(buffer.array)
            else:
                self._addresses[buffer] = self._device.constant(buffer.array)

    def _load(self, work: Sequence[Launch | Operation]) -> None:
        sources = dict.fromkeys(each.source for each in work if isinstance(each, Launch))  # equal ones compile once
        names = [f"kernel{number}" for number in range(len(sources))]
        heading = f'extern "C" __global__ void __launch_bounds__({THREADS})'
        self.source = "\n".join(f"{heading} {name}{source}" for name, source in zip(names, sources, strict=True))
        self._kernels = dict(zip(sources, self._driver.load(self.source, names), strict=True))
        # cuBLAS sets itself up for a product at the first call, which had better not be inside a capture.
        self._enqueue([each for each in work if isinstance(each, Operation) and each.name == "blas"])
        self._parts: list[Any] = []  # graphs, and the calls between them
        for is_call, group in groupby(work, key=lambda each: isinstance(each, Operation) and each.name == "call"):
            run = list(group)
            self._parts += run if is_call else [self._driver.capture(partial(self._enqueue, run))]

    def _address(self, view: View) -> int:
        return self._addresses[view.buffer] + view.offset * view.dtype.itemsize

    def _enqueue(self, work: Sequence[Launch | Operation]) -> None:
        for each in work:
            if isinstance(each, Launch):
                self._driver.launch(self._kernels[each.source], each.blocks, list(map(self._address, each.views)))
            else:
                self._driver.gemm(self._gemm(each))

    def _gemm(self, operation: Operation) -> Gemm:
        """BLAS goes by columns, so it computes the transposed result: rightᵀ · leftᵀ."""
        (left, right), out = operation.reads, operation.out
        stack, summed, rows, columns = out.shape

        def matrices(view: View, down: int, across: int) -> Matrices:
            return Matrices(self._address(view), max(view.strides[down], view.strides[across]), view.strides[0])

        operands = matrices(right, 1, 3), matrices(left, 2, 1), matrices(out, 2, 3)
        return Gemm(out.dtype, right.strides[3] != 1, left.strides[1] != 1, columns, rows, summed, *operands, stack)

    def _call(self, operation: Operation) -> None:
        assert operation.function
        view, address = operation.out, self._addresses[operation.out.buffer]
        values = np.empty(view.buffer.size, view.dtype)
        self._driver.download(values, address)
        self._driver.synchronize()
        strides = [stride * values.itemsize for stride in view.strides]
        operation.function(as_strided(values[view.offset :], view.shape, strides))
        self._driver.upload(address, values)
        self._driver.synchronize()

    def _run_steps(self, steps: int) -> None:
        if len(self._parts) == 1:
            self._driver.replay(self._parts[0], steps)
            return
        for part in self._parts * steps:
            if isinstance(part, Operation):
                self._call(part)
            else:
                self._driver.replay(part, 1)

    def run(self, *arrays: Array) -> None:
        """The host waits for the card once, after the last step, and then has all that was written to the rows."""
        steps = check_rows(arrays, self._rows)
        driver, record = self._driver, self._record
        outputs_at = CACHE_LINE + steps * record.nbytes
        pinned, address = self._device.staging(outputs_at + steps * record.written_bytes)
        cursor = pinned[: record.cursor.nbytes].view(record.cursor.dtype)
        inputs = pinned[CACHE_LINE:outputs_at].reshape(steps, record.nbytes)
        outputs = pinned[outputs_at:].reshape(steps, record.written_bytes)
        for mirror, writes in self._mirrors.items():
            self._device.to_card(mirror, writes=writes)
        cursor.fill(0)
        cursor[[INPUTS, OUTPUTS]] = address + CACHE_LINE, address + outputs_at
        driver.upload(self._address(record.cursor), cursor)
        at_once = max(1, UPLOAD_BYTES // record.nbytes)
        for first in range(0, steps, at_once):
            records = inputs[first : first + at_once]
            record.pack(records, [array[first : first + at_once] for array in arrays])
            driver.upload(address + CACHE_LINE + first * record.nbytes, records)
            self._run_steps(len(records))
        if outputs.size:
            driver.download(outputs, address + outputs_at)
        driver.synchronize()
        record.unpack(outputs, arrays)
