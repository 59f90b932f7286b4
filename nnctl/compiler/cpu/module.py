"""A schedule as one module of LLVM IR: a function for each kernel, and one for each stage that calls them."""

from collections.abc import Iterator, Sequence
from functools import partial

from nnctl.compiler.cpu.builder import INDEX, Index, IrBuilder, Value
from nnctl.compiler.cpu.loops import emit_loop, emit_transpose
from nnctl.compiler.cpu.memory import ARENA, CALLBACK, TIMES, Memory
from nnctl.compiler.cpu.nests import Loop, chunks
from nnctl.compiler.cpu.products import emit_product
from nnctl.compiler.cpu.runner import STAGE_ARGUMENTS, runner
from nnctl.compiler.cpu.schedule import Stage
from nnctl.compiler.cpu.system_calls import nanoseconds
from nnctl.compiler.graph import Kernel, View
from nnctl.compiler.options import Target

EMITTERS = {"loop": emit_loop, "product": emit_product, "transpose": emit_transpose}  # Python runs the other kinds


def _shortened(view: View, axis: int, length: int) -> View:
    return view._replace(shape=(*view.shape[:axis], length, *view.shape[axis + 1 :]))


class _StageFunction:
    """`functions` collects the kernels' names by their source, so that equal kernels are compiled once."""

    def __init__(self, stage: Stage, memory: Memory, target: Target, functions: dict[str, str], *, timed: bool) -> None:
        self.stage = stage
        self.memory = memory
        self.functions = functions
        self.timed = timed
        self.builder = builder = IrBuilder(target)
        self.task = Value(builder, "%task", INDEX)
        self.step = Value(builder, "%step", INDEX)
        self.time: Index = 0  # in a loop over time
        self.arena = self.entry(ARENA)
        self.workspace = builder.offset(
            builder.offset(self.arena, memory.shared_bytes), self.task, memory.workspace_bytes
        )

    def entry(self, entry: int) -> str:
        return self.builder.assign(f"load ptr, ptr {self.builder.offset('%table', entry, 8)}")

    def address(self, view: View, moved_bytes: Index = 0) -> str:
        builder, memory, buffer = self.builder, self.memory, view.buffer
        offset = view.offset * view.dtype.itemsize
        if buffer in memory.in_workspace:
            return builder.offset(self.workspace, memory.in_workspace[buffer] + offset)
        if buffer in memory.entries:
            start = builder.offset(
                self.entry(memory.entries[buffer]), self.step, buffer.nbytes * (buffer in memory.per_step)
            )
        else:
            start = builder.offset(self.arena, self.task, self.stage.partial_sums.get(buffer, 0))
            offset += memory.in_arena[buffer]
        start = builder.offset(start, self.time, view.time_stride * view.dtype.itemsize)
        return builder.offset(start, moved_bytes + offset)

    def in_order(self, first_number: int) -> Iterator[tuple[int, Kernel]]:
        """The kernels with their numbers, inside the loop over time if there is one."""
        for index in self.builder.loop(0, self.stage.loop.steps if self.stage.loop else 1):
            self.time = index
            yield from enumerate(self.stage.kernels, first_number)

    def body(self, first_number: int) -> str:
        builder, stage = self.builder, self.stage
        if not stage.rows:
            for number, kernel in self.in_order(first_number):
                for _ in builder.when(self.task < stage.kernels[kernel]):
                    for _ in self.timing(number):
                        self.call_whole(number, kernel)
            return builder.body()
        for buffer, size in stage.partial_sums.items():
            builder.emit(
                f"call void @llvm.memset(ptr {self.address(View(buffer, (), ()))}, i8 0, i64 {size}, i1 false)"
            )
        blocks = Loop(0, stage.batch_size, stage.block_size, parts=stage.tasks, part=self.task)
        for first_row, size in chunks(builder, blocks):
            for number, kernel in self.in_order(first_number):
                for _ in self.timing(number):
                    self.call_on_block(kernel, first_row, size)
        return builder.body()

    def call_whole(self, number: int, kernel: Kernel) -> None:
        if kernel.kind not in EMITTERS:
            self.builder.emit(f"call void {self.entry(CALLBACK)}(i64 {number}, {self.task}, {self.step})")
            return
        coalesced, tasks = kernel.coalesced(), self.stage.kernels[kernel]
        self.call(coalesced, tasks, 1, [self.address(view) for view in coalesced.views])

    def call_on_block(self, kernel: Kernel, first_row: Index, size: int) -> None:
        rows = self.stage.rows[kernel]
        block = kernel.with_views(partial(_shortened, axis=rows.axis, length=size)).coalesced()
        row_bytes = {buffer: buffer.nbytes // rows.batch_size for buffer in rows.buffers}
        addresses = [
            self.address(view, first_row * row_bytes[view.buffer] if view.buffer in row_bytes else 0)
            for view in block.views
        ]
        self.call(block, 1, rows.batch_size // size if size == self.stage.block_size else 1, addresses)

    def call(self, kernel: Kernel, tasks: int, calls: int, addresses: Sequence[str]) -> None:
        pointers = {view: f"%p{number}" for number, view in enumerate(kernel.views)}
        builder = IrBuilder(self.builder.target, calls * (kernel.loop.steps if kernel.loop else 1))
        EMITTERS[kernel.kind](builder, kernel, pointers, tasks)
        parameters = ", ".join(f"ptr {name}" for name in ("%workspace", *pointers.values()))
        name = self.functions.setdefault(f"(i64 %task, {parameters}) {builder.body()}", f"@kernel{len(self.functions)}")
        arguments = ", ".join(f"ptr {each}" for each in (self.workspace, *addresses))
        self.builder.emit(f"call void {name}({self.task}, {arguments})")

    def timing(self, number: int) -> Iterator[None]:
        """Adds the nanoseconds of what is emitted inside to the first task's count for this kernel."""
        if not self.timed:
            yield
            return
        start = nanoseconds(self.builder)
        yield
        spent = nanoseconds(self.builder) - start
        for _ in self.builder.when(self.task.equals(0)):
            self.builder.assign(
                f"atomicrmw add ptr {self.builder.offset(self.entry(TIMES), number, 8)}, {spent} monotonic"
            )


def module_source(stages: Sequence[Stage], memory: Memory, target: Target, *, timed: bool) -> str:
    """Kernels are numbered through all the stages, in the callback and in the table of times."""
    functions: dict[str, str] = {}
    definitions = [runner(target, [stage.tasks for stage in stages])]
    number = 0
    for index, stage in enumerate(stages):
        body = _StageFunction(stage, memory, target, functions, timed=timed).body(number)
        definitions.append(f"define internal void @stage{index}({STAGE_ARGUMENTS}) {body}")
        number += len(stage.kernels)
    definitions += [f"define internal void {name}{source}" for source, name in functions.items()]
    return "\n".join(definitions)
