"""Where each buffer of a schedule lies: in the caller's arrays, or in the arena."""

from collections import Counter
from collections.abc import Iterator, Sequence

from nnctl.compiler.cpu.products import PANEL_BYTES
from nnctl.compiler.cpu.schedule import Stage
from nnctl.compiler.graph import Buffer
from nnctl.compiler.placement import place

ARENA, CALLBACK, TIMES, FIRST_ARRAY = range(4)  # the entries of a program's table of addresses


def _uses(stage: Stage) -> Iterator[tuple[int, Buffer]]:
    return ((index, view.buffer) for index, kernel in enumerate(stage.kernels) for view in kernel.views)


class Memory:
    """The arena has the buffers that stages share, and then a workspace for each task.

    A workspace has room for a product's panel, and for one block of each buffer that only one stage of blocks uses.
    `per_step` are the arrays that have a row for each step.
    """

    def __init__(self, stages: Sequence[Stage], batch_size: int, per_step: Sequence[Buffer]) -> None:
        uses = [(index, buffer) for index, stage in enumerate(stages) for _, buffer in _uses(stage)]
        arrays = dict.fromkeys([*per_step, *(buffer for _, buffer in uses if buffer.array is not None)])
        self.entries = {buffer: entry for entry, buffer in enumerate(arrays, FIRST_ARRAY)}
        self.per_step = set(per_step)

        stage_counts = Counter(buffer for _, buffer in set(uses))
        views = (view for stage in stages for kernel in stage.kernels for view in kernel.views)
        sequences = {view.buffer for view in views if view.time_stride}
        self.in_workspace: dict[Buffer, int] = {}
        self.workspace_bytes = PANEL_BYTES
        for stage in stages:
            blocks = {
                buffer: Buffer(buffer.size // batch_size * stage.block_size, buffer.dtype)
                for rows in stage.rows.values()
                for buffer in rows.buffers
                if stage_counts[buffer] == 1 and buffer not in arrays and buffer not in sequences
            }
            offsets, size = place((index, blocks[buffer]) for index, buffer in _uses(stage) if buffer in blocks)
            self.in_workspace |= {buffer: PANEL_BYTES + offsets[block] for buffer, block in blocks.items()}
            self.workspace_bytes = max(self.workspace_bytes, PANEL_BYTES + size)

        shared = ((index, buffer) for index, buffer in uses if buffer not in arrays and buffer not in self.in_workspace)
        self.in_arena, self.shared_bytes = place(shared)
        self.arena_bytes = self.shared_bytes + self.workspace_bytes * max(stage.tasks for stage in stages)
