"""The little that compiled code asks of the operating system, in the terms of the target's own."""

from nnctl.compiler.cpu.builder import INDEX, IrBuilder, Value
from nnctl.compiler.options import Target

POSIX = """
declare i32 @sched_yield()
declare i32 @usleep(i32)
declare i32 @clock_gettime(i32, ptr)
"""
WINDOWS = """
declare i32 @SwitchToThread()
declare void @Sleep(i32)
declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)
"""
LINUX_CLOCK, MACOS_CLOCK = 1, 8  # CLOCK_MONOTONIC; and CLOCK_UPTIME_RAW, since the former counts microseconds there


def _is_windows(target: Target) -> bool:
    return "windows" in target.triple


def declarations(target: Target) -> str:
    return WINDOWS if _is_windows(target) else POSIX


def yield_core(builder: IrBuilder) -> None:
    builder.assign("call i32 @SwitchToThread()" if _is_windows(builder.target) else "call i32 @sched_yield()")


def sleep_briefly(builder: IrBuilder) -> None:
    if _is_windows(builder.target):
        builder.emit("call void @Sleep(i32 1)")  # in milliseconds
    else:
        builder.assign("call i32 @usleep(i32 50)")


def nanoseconds(builder: IrBuilder) -> Value:
    """On a clock that never goes back."""
    first = builder.allocate("[2 x i64]")
    second = builder.offset(first, 8)
    if _is_windows(builder.target):
        builder.assign(f"call i32 @QueryPerformanceCounter(ptr {first})")
        builder.assign(f"call i32 @QueryPerformanceFrequency(ptr {second})")
        return _from_ticks(builder, _load(builder, first), _load(builder, second))
    clock = MACOS_CLOCK if "apple" in builder.target.triple else LINUX_CLOCK
    builder.assign(f"call i32 @clock_gettime(i32 {clock}, ptr {first})")
    total: Value = _load(builder, first) * 10**9 + _load(builder, second)
    return total


def _load(builder: IrBuilder, pointer: str) -> Value:
    return builder.value(f"load i64, ptr {pointer}", INDEX)


def _from_ticks(builder: IrBuilder, ticks: Value, per_second: Value) -> Value:
    """Whole seconds apart, or the product would overflow."""
    total: Value = ticks // per_second * 10**9 + ticks % per_second * 10**9 // per_second
    return total
