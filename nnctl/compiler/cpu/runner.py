"""The native loop that every worker runs: through the steps, and in each through the stages.

A worker claims the task of its own number, and then waits for the stage's other tasks. If nobody has claimed one of
those after a moment, it does that too. So the calling thread can do all the work alone, and a worker that the system
has put aside holds nobody up. Claims and finished tasks are counted up for ever, so that nothing has to be reset.
"""

import ctypes
from collections.abc import Sequence

import numpy as np

from nnctl.compiler.cpu import system_calls
from nnctl.compiler.cpu.builder import INDEX, Index, IrBuilder, Value, Variable
from nnctl.compiler.options import Target

COUNTER_BYTES = 128  # processors fetch cache lines in pairs
PATIENCE = 128  # spins, after which a waiting worker looks for unclaimed tasks and yields its core
SLEEP_AFTER = 4096 * PATIENCE
FLUSH_DENORMALS = 0x8040  # in x86's MXCSR. A momentum that decays to a denormal number would slow every step

# The table of addresses, the counters, the worker's number, the tasks finished before this call, and the steps.
ARGUMENT_TYPES = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
STAGE_ARGUMENTS = "ptr %table, i64 %task, i64 %step"


def _counter(builder: IrBuilder, index: Index) -> str:
    """The first counts finished tasks, and each of the others holds the latest claim to one task."""
    return builder.offset("%counters", index, COUNTER_BYTES)


def _read(builder: IrBuilder, counter: str) -> Value:
    return builder.value(f"load atomic i64, ptr {counter} acquire, align 8")


def _try_task(builder: IrBuilder, stage: str, task: Value, step: Value, goal: Value) -> None:
    claim = _counter(builder, task + 1)
    for _ in builder.when(_read(builder, claim) < goal):
        for _ in builder.when(builder.value(f"atomicrmw max ptr {claim}, {goal} acq_rel") < goal):
            builder.emit(f"call void {stage}(ptr %table, {task}, {step})")
            builder.assign("atomicrmw add ptr %counters, i64 1 acq_rel")


def _run_stage(builder: IrBuilder, stage: str, tasks: Value, step: Value, goal: Value) -> None:
    """`goal` is the count of finished tasks at which the stage is over."""
    worker = Value(builder, "%worker", INDEX)
    for _ in builder.when(worker < tasks):
        _try_task(builder, stage, worker, step, goal)
    spins = Variable(builder.constant(0))
    again = builder.label()
    is_waiting = _read(builder, "%counters") < goal
    for _ in builder.when(is_waiting):
        spins.set(count := spins.get() + 1)
        if builder.target.is_x86:
            builder.emit("call void @llvm.x86.sse2.pause()")
        for _ in builder.when((count % PATIENCE).equals(0)):
            for task in builder.loop(1, tasks):  # the first is always the calling thread's
                _try_task(builder, stage, builder.index(task), step, goal)
            system_calls.yield_core(builder)
            for _ in builder.when(count > SLEEP_AFTER):
                system_calls.sleep_briefly(builder)
    builder.repeat(again, is_waiting)


def _constants(name: str, kind: str, values: Sequence[object]) -> str:
    return f"{name} = internal constant [{len(values)} x {kind}] [{', '.join(f'{kind} {value}' for value in values)}]"


def runner(target: Target, stage_tasks: Sequence[int]) -> str:
    """The source of the function `run`, for functions named stage0, stage1 and so on."""
    builder = IrBuilder(target)
    if target.is_x86:
        callers, ours = builder.allocate("i32"), builder.allocate("i32")
        builder.emit(f"call void @llvm.x86.sse.stmxcsr(ptr {callers})")
        builder.store(ours, builder.load(callers, np.dtype(np.int32), 1, 1) | FLUSH_DENORMALS, 1)
        builder.emit(f"call void @llvm.x86.sse.ldmxcsr(ptr {ours})")
    goal = Variable(Value(builder, "%finished", INDEX))
    for step in builder.loop(0, Value(builder, "%steps", INDEX)):
        for index in builder.loop(0, len(stage_tasks)):  # LLVM would take long over thousands of calls in a row
            stage = builder.assign(f"load ptr, ptr {builder.offset('@stages', index, 8)}")
            tasks = builder.value(f"load i64, ptr {builder.offset('@tasks', index, 8)}")
            goal.set(goal.get() + tasks)
            _run_stage(builder, stage, tasks, builder.index(step), goal.get())
    if target.is_x86:
        builder.emit(f"call void @llvm.x86.sse.ldmxcsr(ptr {callers})")
    return "\n".join(
        [
            system_calls.declarations(target),
            _constants("@stages", "ptr", [f"@stage{index}" for index in range(len(stage_tasks))]),
            _constants("@tasks", "i64", stage_tasks),
            f"define void @run(ptr %table, ptr %counters, i64 %worker, i64 %finished, i64 %steps) {builder.body()}",
        ]
    )
