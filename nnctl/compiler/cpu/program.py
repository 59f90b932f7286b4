"""A function compiled for the processor, with its memory."""

import copy
import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nnctl.compiler.cpu import runner
from nnctl.compiler.cpu.jit import host, load
from nnctl.compiler.cpu.lowering import cpu_rules
from nnctl.compiler.cpu.memory import ARENA, CALLBACK, FIRST_ARRAY, TIMES, Memory
from nnctl.compiler.cpu.module import module_source
from nnctl.compiler.cpu.schedule import schedule, takes_epilogue
from nnctl.compiler.fusion import fuse, without_dead_values
from nnctl.compiler.graph import Buffer, Kernel, View
from nnctl.compiler.options import Options
from nnctl.compiler.tracing import Graph, check_rows, leaves, trace
from nnctl.ops.arrays import Array, aligned

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)  # kernel, task, step


class _PythonKernels:
    """Those that native code hands back: a call, and a product for BLAS, which NumPy knows how to find."""

    def __init__(self, memory: Memory, tasks: dict[Kernel, int], arena: Array, table: Array) -> None:
        self._memory = memory
        self._kernels = list(tasks.items())
        self._arena = arena
        self._table = table
        self._calls_in_a_step = sum(count for kernel, count in tasks.items() if kernel.kind in ("blas", "call"))
        self._outcomes: list[BaseException | None] = []  # of each call; an exception cannot pass through native code
        self._has_failed = False

    def __call__(self, number: int, task: int, step: int) -> None:
        try:
            if not self._has_failed:
                self._run(*self._kernels[number], task, step)
            self._outcomes.append(None)
        except BaseException as error:
            self._has_failed = True
            self._outcomes.append(error)

    def start(self) -> None:
        self._outcomes.clear()
        self._has_failed = False

    def check(self, steps: int) -> None:
        if error := next(filter(None, self._outcomes), None):
            raise error
        # Python sees a Ctrl-C as it enters the callback, before the `try`. ctypes then drops the exception.
        if len(self._outcomes) < steps * self._calls_in_a_step:
            raise KeyboardInterrupt

    def _run(self, kernel: Kernel, tasks: int, task: int, step: int) -> None:
        operation = kernel.operations[0]
        if operation.function:
            operation.function(self._array(operation.out, step))
            return
        a, b, out = (self._array(view, step) for view in (*operation.reads, operation.out))  # (sum, rows, columns)
        first, last = (out.shape[-1] * end // tasks for end in (task, task + 1))
        with np.errstate(all="ignore"):
            np.matmul(a[:, :, 0].T, b[:, 0, first:last], out=out[0, :, first:last])

    def _array(self, view: View, step: int) -> Array:
        buffer, memory = view.buffer, self._memory
        if buffer in memory.entries:
            address = int(self._table[memory.entries[buffer]]) + step * buffer.nbytes * (buffer in memory.per_step)
        else:
            address = self._arena.ctypes.data + memory.in_arena[buffer]
        values = np.asarray((ctypes.c_byte * buffer.nbytes).from_address(address)).view(view.dtype)
        return as_strided(values[view.offset :], view.shape, [stride * values.itemsize for stride in view.strides])


class Program:
    """Runs `function(state, *row)` for each row of some arrays.

    The arrays in `state` are bound now. Of the `examples` only the types and the shapes of a row count.
    """

    def __init__(
        self,
        function: Callable[..., None],
        state: Any,
        examples: Sequence[Array],
        batch_size: int,
        threads: int,
        options: Options,
    ) -> None:
        self._target = options.target or host()
        graph = Graph(cpu_rules(self._target, winograd_in_float64=options.winograd_in_float64))
        per_step = trace(graph, function, state, examples)
        kernels = fuse(without_dead_values(graph.operations), partial(takes_epilogue, batch_size))
        self.stages = schedule(kernels, batch_size, threads)
        self.kernels = {kernel: tasks for stage in self.stages for kernel, tasks in stage.kernels.items()}
        self.memory = Memory(self.stages, batch_size, per_step)
        self._timed = options.timed
        self.nanoseconds = np.zeros(len(self.kernels), np.int64)  # spent in each kernel, if `timed`
        self._rows = [(example.shape[1:], example.dtype) for example in examples]
        self._workers = max(stage.tasks for stage in self.stages)
        self._native: Any = None
        self._compiling = threading.Lock()
        self._arrays: dict[Buffer, Any] = {buffer: buffer.array for buffer in self.memory.entries}
        self._state = state
        self._addresses: tuple[int, ...] = ()  # of the table and the counters, once it is loaded

    def rebound(self, state: Any) -> Self:
        """The same code on other arrays of the same shapes, with memory of its own."""
        self._compile()
        other = copy.copy(self)
        replacements = dict(zip(map(id, leaves(self._state)), leaves(state), strict=True))
        other._arrays = {buffer: replacements.get(id(array), array) for buffer, array in self._arrays.items()}
        other._state = state
        other._load()
        return other

    def source(self) -> str:
        return module_source(self.stages, self.memory, self._target, timed=self._timed)

    def _compile(self) -> None:
        with self._compiling:  # the members of an ensemble ask at the same moment
            self._native = self._native or load(self.source(), self._target, "run", *runner.ARGUMENT_TYPES)

    def _load(self) -> None:
        memory = self.memory
        self._compile()
        self._arena = aligned((memory.arena_bytes,), np.uint8)
        self._counters = aligned((self._workers + 1, runner.COUNTER_BYTES // 8), np.int64)
        self._table = np.zeros(FIRST_ARRAY + len(memory.entries), np.uintp)
        self._python_kernels = _PythonKernels(memory, self.kernels, self._arena, self._table)
        self._callback = _CALLBACK(self._python_kernels)
        self._table[ARENA] = self._arena.ctypes.data
        self._table[CALLBACK] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        self._table[TIMES] = self.nanoseconds.ctypes.data
        for buffer, entry in memory.entries.items():
            self._table[entry] = self._arrays[buffer].ctypes.data
        self._addresses = self._table.ctypes.data, self._counters.ctypes.data

    def run(self, on_workers: Callable[[Callable[[int], None], int], None], *arrays: Array) -> None:
        """`on_workers` hands a job to so many workers, of which the calling thread is number 0."""
        if not self._addresses:
            self._load()
        steps = check_rows(arrays, self._rows)
        for entry, array in enumerate(arrays, FIRST_ARRAY):
            self._table[entry] = array.ctypes.data
        finished = int(self._counters[0, 0])

        def job(worker: int) -> None:
            self._native(*self._addresses, worker, finished, steps)

        self._python_kernels.start()
        try:
            on_workers(job, self._workers)
        except BaseException:
            job(0)  # other workers may have begun, and would wait for ever; if all is done, this does nothing
            raise
        self._python_kernels.check(steps)
