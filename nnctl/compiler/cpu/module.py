"""A schedule as one module of LLVM IR: a function for each kernel and each stage, and where every buffer lies."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

from nnctl.compiler.cpu.builder import INDEX, Builder, Index, Value
from nnctl.compiler.cpu.loops import emit_loop, emit_transpose
from nnctl.compiler.cpu.nests import Loop, chunks
from nnctl.compiler.cpu.products import PANEL_BYTES, emit_product
from nnctl.compiler.cpu.runner import STAGE_ARGUMENTS, runner
from nnctl.compiler.cpu.schedule import Stage
from nnctl.compiler.graph import Buffer, Kernel, View
from nnctl.compiler.options import Target
from nnctl.compiler.placement import place

EMITTERS = {"loop": emit_loop, "product": emit_product, "transpose": emit_transpose}
ARENA, CALLBACK, TIMES = range(3)  # the first entries in the table of addresses; the arrays follow


def _buffers(stage: Stage) -> Iterator[tuple[int, Buffer]]:
    return ((index, view.buffer) for index, kernel in enumerate(stage.kernels) for view in kernel.views)


class Module:
    """`per_step` are the arrays that have a row for each step. With `timed`, the first task times each kernel."""

    def __init__(
        self, stages: Sequence[Stage], batch_size: int, target: Target, per_step: Sequence[Buffer], *, timed: bool
    ) -> None:
        self.kernels = [kernel for stage in stages for kernel in stage.kernels]
        self._numbers = {kernel: number for number, kernel in enumerate(self.kernels)}
        self._batch_size = batch_size
        self._target = target
        self.per_step = set(per_step)
        self._timed = timed
        self._functions: dict[str, str] = {}  # by their source, so that equal kernels are compiled once
        self._place(stages, per_step)
        self._stages = stages

    @cached_property
    def source(self) -> str:
        stages = self._stages
        definitions = [
            f"define internal void @stage{i}({STAGE_ARGUMENTS}) {self._stage(s)}" for i, s in enumerate(stages)
        ]
        definitions += [f"define internal void {name}{source}" for source, name in self._functions.items()]
        definitions += ["declare i32 @clock_gettime(i32, ptr)", runner(self._target, [stage.tasks for stage in stages])]
        return "\n".join(definitions)

    def _place(self, stages: Sequence[Stage], per_step: Sequence[Buffer]) -> None:
        """The arena has the buffers that stages share, and then each task's workspace and blocks."""
        uses = [(index, buffer) for index, stage in enumerate(stages) for _, buffer in _buffers(stage)]
        arrays = dict.fromkeys([*per_step, *(buffer for _, buffer in uses if buffer.array is not None)])
        self.entries = {buffer: entry for entry, buffer in enumerate(arrays, TIMES + 1)}
        stage_counts = Counter(buffer for _, buffer in set(uses))
        self._in_blocks: dict[Buffer, int] = {}
        block_bytes = 0
        for stage in stages:
            blocks = {
                buffer: Buffer(buffer.size // self._batch_size * stage.block_size, buffer.dtype)
                for rows in stage.rows.values()
                for buffer in rows.buffers
                if stage_counts[buffer] == 1 and buffer not in arrays
            }
            offsets, size = place((index, blocks[buffer]) for index, buffer in _buffers(stage) if buffer in blocks)
            self._in_blocks |= {buffer: PANEL_BYTES + offsets[block] for buffer, block in blocks.items()}
            block_bytes = max(block_bytes, size)
        shared = (use for use in uses if use[1] not in arrays and use[1] not in self._in_blocks)
        self.offsets, self._shared_bytes = place(shared)
        self._task_bytes = PANEL_BYTES + block_bytes
        self.arena_bytes = self._shared_bytes + self._task_bytes * max(stage.tasks for stage in stages)

    def _stage(self, stage: Stage) -> str:
        builder = Builder(self._target)
        task, step = (Value(builder, name, INDEX) for name in ("%task", "%step"))
        arena = self._entry(builder, ARENA)
        workspace = builder.offset(builder.offset(arena, self._shared_bytes), task, self._task_bytes)

        def address(view: View, first_row: Index) -> str:
            buffer = view.buffer
            if buffer in self._in_blocks:
                start = builder.offset(workspace, self._in_blocks[buffer])
                return builder.offset(start, view.offset, view.dtype.itemsize)
            if buffer in self.entries:
                start = self._entry(builder, self.entries[buffer])
                start = builder.offset(start, step, buffer.nbytes * (buffer in self.per_step))
            else:
                start = builder.offset(
                    builder.offset(arena, self.offsets[buffer]), task, stage.partial_sums.get(buffer, 0)
                )
            start = builder.offset(start, first_row, buffer.nbytes // self._batch_size)
            return builder.offset(start, view.offset, view.dtype.itemsize)

        if not stage.rows:
            for kernel, tasks in stage.kernels.items():
                for _ in builder.when(task < tasks):
                    for _ in self._timing(builder, kernel):
                        self._call(builder, kernel, tasks, workspace, partial(address, first_row=0))
            return builder.body()

        for buffer, size in stage.partial_sums.items():
            builder.emit(f"call void @llvm.memset(ptr {address(View(buffer, (), ()), 0)}, i8 0, i64 {size}, i1 false)")
        for first_row, size in chunks(builder, Loop(0, self._batch_size, stage.block_size, False, stage.tasks, task)):
            for kernel in stage.kernels:
                rows = stage.rows[kernel]
                block = kernel.with_views(partial(_shortened, axis=rows.axis, length=size))
                for _ in self._timing(builder, kernel):
                    self._call(
                        builder,
                        block,
                        1,
                        workspace,
                        lambda view: address(view, first_row if view.buffer in rows.buffers else 0),  # noqa: B023
                    )
        return builder.body()

    def _entry(self, builder: Builder, entry: int) -> str:
        return builder.assign(f"load ptr, ptr {builder.offset('%table', entry, 8)}")

    def _call(
        self, builder: Builder, kernel: Kernel, tasks: int, workspace: str, address: Callable[[View], str]
    ) -> None:
        if kernel.kind not in EMITTERS:
            builder.emit(
                f"call void {self._entry(builder, CALLBACK)}(i64 {self._numbers[kernel]}, i64 %task, i64 %step)"
            )
            return
        kernel = kernel.coalesced()
        pointers = {view: f"%p{number}" for number, view in enumerate(kernel.views)}
        body = Builder(self._target)
        EMITTERS[kernel.kind](body, kernel, pointers, tasks)
        parameters = ", ".join(f"ptr {name}" for name in ("%workspace", *pointers.values()))
        name = self._functions.setdefault(f"(i64 %task, {parameters}) {body.body()}", f"@kernel{len(self._functions)}")
        arguments = ", ".join(f"ptr {each}" for each in (workspace, *map(address, pointers)))
        builder.emit(f"call void {name}(i64 %task, {arguments})")

    def _timing(self, builder: Builder, kernel: Kernel) -> Iterator[None]:
        """Adds the nanoseconds of what is emitted inside to the first task's count for this kernel."""
        if not self._timed:
            yield
            return
        start = _nanoseconds(builder)
        yield
        spent = _nanoseconds(builder) - start
        for _ in builder.when(Value(builder, "%task", INDEX).equals(0)):
            total = builder.offset(self._entry(builder, TIMES), self._numbers[kernel], 8)
            builder.assign(f"atomicrmw add ptr {total}, {spent} monotonic")


def _nanoseconds(builder: Builder) -> Value:
    timespec = builder.allocate("[2 x i64]")
    builder.assign(f"call i32 @clock_gettime(i32 {time.CLOCK_MONOTONIC}, ptr {timespec})")
    seconds, nanoseconds = (builder.value(f"load i64, ptr {builder.offset(timespec, field, 8)}") for field in (0, 1))
    return seconds * 10**9 + nanoseconds  # type: ignore[no-any-return]


def _shortened(view: View, axis: int, length: int) -> View:
    return view._replace(shape=(*view.shape[:axis], length, *view.shape[axis + 1 :]))
