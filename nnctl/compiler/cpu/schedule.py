"""Orders kernels into stages, and divides each stage into tasks. All of it follows from shapes, so runs repeat.

A stage's tasks run side by side, and the next stage begins when all are done. There are two kinds of stage:

- Where weights are large, each kernel divides its own result among the tasks. A worker then keeps to its columns of a
  weight, and no gradient is summed across workers.
- Where activations are large, as in convolutions, each task takes some rows through all the stage's kernels, a block
  at a time, so that they stay in cache. Each task keeps its own part of any sum over rows.

A loop over time is one stage. Each task takes its rows through all the steps, so no step waits for another worker.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nnctl.compiler.fusion import hazards, sections
from nnctl.compiler.graph import Buffer, Kernel, Operation, TimeLoop, View
from nnctl.ops.arrays import CACHE_LINE

BLOCK_BYTES = 1 << 18  # of activations that one kernel of a block may use
TASK_CYCLES = 40_000  # n tasks need n^(4/3) times so much work, since their exchanges grow with their number


class BatchAxis(NamedTuple):
    """A kernel's batch axis, the buffers that have one row after another, and the bytes in these and in the others."""

    axis: int
    buffers: set[Buffer]
    row_bytes: int
    shared_bytes: int
    batch_size: int

    @property
    def fewest(self) -> float:
        """The rows of a block that repay going through the shared buffers."""
        return self.batch_size * self.shared_bytes / self.row_bytes

    @property
    def most(self) -> float:
        """The rows of a block that stay in cache."""
        return max(1, self.fewest, self.batch_size * BLOCK_BYTES / self.row_bytes)


@dataclass(eq=False)
class Stage:
    kernels: dict[Kernel, int] = field(default_factory=dict)  # with the number of tasks that have a part in each
    rows: dict[Kernel, BatchAxis] = field(default_factory=dict)  # empty, unless it goes by blocks of rows
    partial_sums: dict[Buffer, int] = field(default_factory=dict)  # with the bytes from one task's to the next
    block_size: int = 0
    loop: TimeLoop | None = None

    @property
    def tasks(self) -> int:
        return max(self.kernels.values())

    @property
    def batch_size(self) -> int:
        return next(iter(self.rows.values())).batch_size


def _cycles(kernel: Kernel) -> float:
    """A rough estimate."""
    moved = sum(view.nbytes for view in kernel.views) / 16
    return moved + math.prod(kernel.shape) / 24 * (1 if kernel.kind in ("product", "blas") else len(kernel.operations))


def _tasks(cycles: float, threads: int) -> int:
    return max(1, min(threads, int((cycles / TASK_CYCLES) ** 0.75)))


def _has_rows(view: View, axis: int) -> bool:
    """Whether each step along the axis keeps to its own stretch of the buffer."""
    stride, length = view.strides[axis], view.shape[axis]
    return stride * length == view.buffer.size and view.span.stop - stride * (length - 1) <= stride


def _rows_along(kernel: Kernel, axis: int) -> BatchAxis | None:
    by_row = [view for view in kernel.views if view.strides[axis]]
    shared = [view for view in kernel.views if not view.strides[axis]]
    buffers = {view.buffer for view in by_row}
    if not all(_has_rows(view, axis) for view in by_row) or any(view.buffer in buffers for view in shared):
        return None
    if any(each.out in shared and each.name not in ("sum", "product") for each in kernel.operations):
        return None
    row_bytes, shared_bytes = (sum(view.nbytes for view in views) for views in (by_row, shared))
    is_worthwhile = row_bytes >= 2 * shared_bytes or (kernel.loop is not None and row_bytes > 0)
    return BatchAxis(axis, buffers, row_bytes, shared_bytes, kernel.shape[axis]) if is_worthwhile else None


def _rows(kernel: Kernel, batch_size: int) -> BatchAxis | None:
    """If the kernel can go by blocks of rows, and these outweigh what every block needs whole."""
    if batch_size == 1 or kernel.kind in ("blas", "call"):
        return None
    axes = (axis for axis, length in enumerate(kernel.shape) if length == batch_size)
    return next(filter(None, (_rows_along(kernel, axis) for axis in axes)), None)


def takes_epilogue(batch_size: int, product: Operation) -> bool:
    """Not if it will be summed block by block."""
    rows = _rows(Kernel([product]), batch_size)
    return rows is None or rows.row_bytes < BLOCK_BYTES or rows.axis not in product.reduced_axes


def _block_size(stage: Stage, batch_size: int) -> int:
    """Near what fits in cache, in equal shares for the tasks, and if possible without a shorter last block."""
    wanted = max(min(rows.most for rows in stage.rows.values()), *(rows.fewest for rows in stage.rows.values()))
    share = math.ceil(batch_size / stage.tasks)

    def cost(size: int) -> float:
        busiest = math.ceil(math.ceil(batch_size / size) / stage.tasks) * size
        return busiest / share + 0.05 * abs(math.log2(size / wanted)) + 0.08 * bool(batch_size % size)

    return min(range(1, share + 1), key=cost)


def _with_partial_sums(stage: Stage, kernel: Kernel) -> tuple[Kernel, list[Kernel]]:
    """The kernel, adding to its task's part of each sum over rows, and the kernels that then add up the parts."""
    operations, finishing = [], []
    for operation in kernel.operations:
        out = operation.out
        if out.strides[stage.rows[kernel].axis] or out.buffer in kernel.in_registers:
            operations.append(operation)
            continue
        size, itemsize = out.buffer.size, out.dtype.itemsize
        stride = size + -size % (CACHE_LINE // itemsize)
        parts = Buffer(stage.tasks * stride, out.dtype)
        stage.partial_sums[parts] = stride * itemsize
        operations.append(replace(operation, out=out._replace(buffer=parts), accumulates=True))
        whole = View(out.buffer, (stage.tasks, size), (0, 1))
        name = "sum" if stage.tasks > 1 else "copy"
        finishing.append(Kernel([Operation(name, whole, (View(parts, whole.shape, (stride, 1)),), operation.scope)]))
    return Kernel(operations, kernel.in_registers), finishing


def _passes_rows_on(first: Kernel, second: Kernel, by_rows: set[Buffer]) -> bool:
    """Whether all that one kernel writes for the other goes row by row."""
    written = {view.buffer for kernel in (first, second) for view, writes in kernel.accesses() if writes}
    return written & {view.buffer for view in first.views} & {view.buffer for view in second.views} <= by_rows


class _Scheduler:
    def __init__(self, batch_size: int, threads: int) -> None:
        self.batch_size = batch_size
        self.threads = threads
        self.stages: list[Stage] = []
        self.stage_of: dict[Kernel, Stage] = {}
        self.position: dict[Stage, int] = {}
        self.latest = Stage()  # of those that go by blocks
        self.fewest, self.most = 0.0, math.inf  # rows of a block that suit all its kernels

    def new_stage(self, index: int) -> Stage:
        self.stages.insert(index, Stage())
        self.position |= {stage: position for position, stage in enumerate(self.stages[index:], index)}
        return self.stages[index]

    def last_of(self, kernels: Sequence[Kernel]) -> int:
        return max((self.position[self.stage_of[each]] for each in kernels), default=-1)

    def fits_latest(self, kernel: Kernel, rows: BatchAxis, before: Sequence[Kernel]) -> bool:
        others = self.latest.rows
        return (
            bool(others)
            and self.last_of(before) <= self.position[self.latest]
            and rows.fewest <= 2 * self.most
            and self.fewest <= 2 * rows.most
            and all(
                _passes_rows_on(each, kernel, rows.buffers & others[each].buffers) for each in before if each in others
            )
        )

    def add_by_rows(self, kernel: Kernel, rows: BatchAxis, before: Sequence[Kernel]) -> bool:
        """To the latest stage of blocks, or to a new one if its rows are large."""
        fits = self.fits_latest(kernel, rows, before)
        if rows.row_bytes < BLOCK_BYTES and not (fits and any(each in self.latest.rows for each in before)):
            return False
        if not fits:
            self.latest = self.new_stage(len(self.stages))
            self.fewest, self.most = 0.0, math.inf
        self.fewest, self.most = max(self.fewest, rows.fewest), min(self.most, rows.most)
        self.latest.kernels[kernel] = 1
        self.latest.rows[kernel] = rows
        self.stage_of[kernel] = self.latest
        return True

    def add_whole(self, kernel: Kernel, before: Sequence[Kernel]) -> None:
        """As early as it can go, so that it does not cut the latest stage of blocks short."""
        can_divide = kernel.kind != "call" and len(kernel.reduced_axes) < sum(length > 1 for length in kernel.shape)
        overlaps = any(operation.accumulates for operation in kernel.operations)
        tasks = _tasks(_cycles(kernel), self.threads) if can_divide and not overlaps else 1
        last = self.last_of(before)
        for index in range(max(last, 0), len(self.stages) + 1):
            if index == len(self.stages) or (index > last and self.stages[index] is self.latest):
                self.new_stage(index)
            stage = self.stages[index]
            # Kernels of one task need no barrier between them.
            if not stage.rows and all(stage.kernels[each] == tasks == 1 for each in before if each in stage.kernels):
                stage.kernels[kernel] = tasks
                self.stage_of[kernel] = stage
                return

    def sink(self, kernel: Kernel, after: Sequence[Kernel]) -> None:
        """A kernel that reads nothing, such as a fill with zeros, belongs with the blocks that first use it."""
        source = self.stage_of[kernel]
        target = min((self.stage_of[each] for each in after), key=self.position.__getitem__)
        if kernel in source.rows and target.rows and target is not source:
            users = [each for each in after if each in target.rows]
            if all(source.rows[kernel].buffers <= target.rows[each].buffers for each in users):
                target.kernels = {kernel: source.kernels.pop(kernel)} | target.kernels
                target.rows[kernel] = source.rows.pop(kernel)

    def finished(self, stage: Stage) -> list[Stage]:
        """A stage of blocks with its tasks, and after it one that adds up their partial sums."""
        tasks = min(self.batch_size, _tasks(sum(map(_cycles, stage.kernels)), self.threads))
        stage.kernels = dict.fromkeys(stage.kernels, tasks)
        stage.block_size = _block_size(stage, self.batch_size)
        totals = Stage()
        for kernel in list(stage.kernels):
            partial, finishing = _with_partial_sums(stage, kernel)
            stage.kernels[partial] = stage.kernels.pop(kernel)
            stage.rows[partial] = stage.rows.pop(kernel)
            totals.kernels |= {each: _tasks(_cycles(each), self.threads) for each in finishing}
        return [stage, totals]


def _loop_stage(loop: TimeLoop, kernels: Sequence[Kernel], batch_size: int, threads: int) -> Stage:
    """With one task, unless each row keeps to itself."""
    rows = {kernel: axis for kernel in kernels if (axis := _rows(kernel, batch_size))}
    written = {view.buffer for kernel in kernels for view, writes in kernel.accesses() if writes}
    if any(each not in rows or written & {view.buffer for view in each.views} - rows[each].buffers for each in kernels):
        return Stage(dict.fromkeys(kernels, 1), loop=loop)
    tasks = min(batch_size, _tasks(loop.steps * sum(map(_cycles, kernels)), threads))
    stage = Stage(dict.fromkeys(kernels, tasks), rows, loop=loop)
    stage.block_size = _block_size(stage, batch_size)
    return stage


def schedule(kernels: Sequence[Kernel], batch_size: int, threads: int) -> list[Stage]:
    stages: list[Stage] = []
    for loop, section in sections(kernels):
        stages += [_loop_stage(loop, section, batch_size, threads)] if loop else _stages(section, batch_size, threads)
    return stages


def _stages(kernels: Sequence[Kernel], batch_size: int, threads: int) -> list[Stage]:
    before: dict[Kernel, list[Kernel]] = defaultdict(list)
    after: dict[Kernel, list[Kernel]] = defaultdict(list)
    for earlier, later in dict.fromkeys(hazards(kernels)):
        before[kernels[later]].append(kernels[earlier])
        after[kernels[earlier]].append(kernels[later])
    scheduler = _Scheduler(batch_size, threads)
    for kernel in kernels:
        rows = _rows(kernel, batch_size)
        if not (rows and scheduler.add_by_rows(kernel, rows, before[kernel])):
            scheduler.add_whole(kernel, before[kernel])
    for kernel in kernels:
        if after[kernel] and not any(operation.reads for operation in kernel.operations):
            scheduler.sink(kernel, after[kernel])
    stages = [each for stage in scheduler.stages for each in (scheduler.finished(stage) if stage.rows else [stage])]
    return [stage for stage in stages if stage.kernels]
