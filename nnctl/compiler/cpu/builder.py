"""Writes LLVM IR. Arithmetic on a `Value` emits instructions, and `for` over `loop` or `when` emits control flow."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnctl.compiler.graph import DType
from nnctl.compiler.options import Target

BOOL, BYTE, INDEX = np.dtype(bool), np.dtype(np.uint8), np.dtype(np.int64)


def llvm_type(dtype: DType, lanes: int = 0) -> str:
    """With no lanes, of a scalar."""
    if dtype.kind == "f":
        scalar = {2: "half", 4: "float", 8: "double"}[dtype.itemsize]
    else:
        scalar = "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"
    return f"<{lanes} x {scalar}>" if lanes else scalar


def _binary(floating: str, signed: str, unsigned: str = "", *, compares: bool = False, swapped: bool = False) -> Any:
    def method(self: "Value", other: "Value | float") -> "Value":
        instruction = {"f": floating, "i": signed}.get(self.dtype.kind, unsigned or signed)
        left, right = (self.like(other), self) if swapped else (self, self.like(other))
        return self.builder.value(f"{instruction} {left}, {right.name}", BOOL if compares else self.dtype, self.lanes)

    return method


@dataclass(eq=False)
class Value:
    builder: "IrBuilder"
    name: str
    dtype: DType
    lanes: int = 0

    @cached_property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: "Value | float") -> "Value":
        return other if isinstance(other, Value) else self.builder.constant(other, self.dtype, self.lanes)

    # `contract` lets LLVM join a multiplication and an addition where the processor can.
    __add__ = __radd__ = _binary("fadd contract", "add")
    __mul__ = __rmul__ = _binary("fmul contract", "mul")
    __sub__ = _binary("fsub contract", "sub")
    __rsub__ = _binary("fsub contract", "sub", swapped=True)
    __truediv__ = _binary("fdiv", "")
    __floordiv__ = _binary("", "sdiv", "udiv")
    __mod__ = _binary("", "srem", "urem")
    __and__ = _binary("", "and")
    __or__ = _binary("", "or")
    __xor__ = _binary("", "xor")
    __lshift__ = _binary("", "shl")
    __rshift__ = _binary("", "ashr", "lshr")
    __lt__ = _binary("fcmp olt", "icmp slt", "icmp ult", compares=True)
    __le__ = _binary("fcmp ole", "icmp sle", "icmp ule", compares=True)
    __gt__ = _binary("fcmp ogt", "icmp sgt", "icmp ugt", compares=True)
    __ge__ = _binary("fcmp oge", "icmp sge", "icmp uge", compares=True)
    equals = _binary("fcmp oeq", "icmp eq", compares=True)
    differs = _binary("fcmp une", "icmp ne", compares=True)

    def select(self, if_true: "Value | float", if_false: "Value") -> "Value":
        return self.builder.value(f"select {self}, {if_false.like(if_true)}, {if_false}", if_false.dtype, self.lanes)

    def convert(self, instruction: str, dtype: DTypeLike) -> "Value":
        dtype = np.dtype(dtype)
        return self.builder.value(f"{instruction} {self} to {llvm_type(dtype, self.lanes)}", dtype, self.lanes)

    def intrinsic(self, name: str, *others: "Value") -> "Value":
        arguments = ", ".join(map(str, (self, *others)))
        return self.builder.value(f"call {self.type} @llvm.{name}({arguments})", self.dtype, self.lanes)

    def lane(self, lane: int) -> "Value":
        return self.builder.value(f"extractelement {self}, i32 {lane}", self.dtype)

    def shuffle(self, lanes: Iterable[int], other: "Value | None" = None) -> "Value":
        """Lanes past this vector's count are those of `other`, or zeros."""
        indices = [f"i32 {lane}" for lane in lanes]
        mask = f"<{len(indices)} x i32> <{', '.join(indices)}>"
        return self.builder.value(f"shufflevector {self}, {other or self.like(0)}, {mask}", self.dtype, len(indices))


Index = Value | int


class Variable:
    """A place on the stack. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._initial = initial
        self._pointer = initial.builder.allocate(initial.type)
        self.set(initial)

    def get(self) -> Value:
        like = self._initial
        return like.builder.value(f"load {like.type}, ptr {self._pointer}", like.dtype, like.lanes)

    def set(self, value: Value) -> None:
        value.builder.emit(f"store {value}, ptr {self._pointer}")


class IrBuilder:
    """The body of one function. A pointer is the name of its register."""

    def __init__(self, target: Target, calls: float = 1) -> None:
        self.target = target
        self.calls = calls  # of this function in a step, which says how much its speed is worth
        self.has_masks = target.has("avx512f")
        self._allocations: list[str] = []
        self._lines: list[str] = []

    def body(self) -> str:
        return "\n".join(["{", *self._allocations, *self._lines, "ret void", "}"])

    def emit(self, line: str) -> None:
        self._lines.append(line)

    def assign(self, instruction: str) -> str:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: DType = INDEX, lanes: int = 0) -> Value:
        return Value(self, self.assign(instruction), dtype, lanes)

    def allocate(self, kind: str) -> str:
        name = f"%a{len(self._allocations)}"
        self._allocations.append(f"{name} = alloca {kind}, align 64")
        return name

    def constant(self, number: Any, dtype: DType = INDEX, lanes: int = 0) -> Value:
        text = f"0x{struct.pack('>d', dtype.type(number)).hex()}" if dtype.kind == "f" else str(int(number))
        return Value(self, f"splat ({llvm_type(dtype)} {text})" if lanes else text, dtype, lanes)

    def index(self, index: Index) -> Value:
        return index if isinstance(index, Value) else self.constant(index)

    def first_lanes(self, count: int, lanes: int) -> Value:
        return Value(self, f"<{', '.join(f'i1 {int(lane < count)}' for lane in range(lanes))}>", BOOL, lanes)

    # Control flow

    def loop(self, start: Index, stop: Index, *, unroll: bool = False) -> Iterator[Index]:
        if isinstance(start, int) and isinstance(stop, int) and (unroll or stop - start < 2):
            yield from range(start, stop)
            return
        counter = Variable(self.index(start))
        for _ in self.when(self.index(start) < stop):
            again = self.label()
            index = counter.get()
            yield index
            counter.set(following := index + 1)
            self.repeat(again, following < stop)

    def when(self, condition: Value) -> Iterator[None]:
        name = f"b{len(self._lines)}"
        self.emit(f"br {condition}, label %{name}, label %{name}.end\n{name}:")
        yield
        self.emit(f"br label %{name}.end\n{name}.end:")

    def label(self) -> str:
        name = f"b{len(self._lines)}"
        self.emit(f"br label %{name}\n{name}:")
        return name

    def repeat(self, label: str, condition: Value) -> None:
        self.emit(f"br {condition}, label %{label}, label %{label}.end\n{label}.end:")

    # Memory

    def offset(self, pointer: str, index: Index, stride: int = 1) -> str:
        """`stride` is in bytes."""
        if not stride or index == 0:
            return pointer
        return self.assign(f"getelementptr i8, ptr {pointer}, {self.index(index * stride)}")

    def load(self, pointer: str, dtype: DType, lanes: int, count: int, stride: int = 1) -> Value:
        """`count` values that lie `stride` values apart, in a vector of `lanes`."""
        if dtype == BOOL:
            return self.load(pointer, BYTE, lanes, count, stride).differs(0)  # type: ignore[no-any-return]
        zeros = self.constant(0, dtype, lanes)
        if stride == 1 and count < lanes and self.has_masks:
            arguments = f"ptr {pointer}, {self.first_lanes(count, lanes)}, {zeros}"
            return self.value(f"call {zeros.type} @llvm.masked.load({arguments})", dtype, lanes)
        if stride in (0, 1):
            width = count if stride else 1
            loaded = self.value(f"load {llvm_type(dtype, width)}, ptr {pointer}, align 1", dtype, width)
            return loaded if width == lanes else loaded.shuffle(min(lane * stride, width) for lane in range(lanes))
        for lane in range(count):
            scalar = self.value(
                f"load {llvm_type(dtype)}, ptr {self.offset(pointer, lane, stride * dtype.itemsize)}", dtype
            )
            zeros = self.value(f"insertelement {zeros}, {scalar}, i32 {lane}", dtype, lanes)
        return zeros

    def store(self, pointer: str, value: Value, count: int, stride: int = 1) -> None:
        if value.dtype == BOOL:
            value = value.convert("zext", BYTE)
        if stride != 1 and count > 1:
            for lane in range(count):
                self.store(self.offset(pointer, lane, stride * value.dtype.itemsize), value.shuffle([lane]), 1)
        elif count == value.lanes:
            self.emit(f"store {value}, ptr {pointer}, align 1")
        elif self.has_masks and count > 1:
            self.emit(f"call void @llvm.masked.store({value}, ptr {pointer}, {self.first_lanes(count, value.lanes)})")
        else:
            self.store(pointer, value.shuffle(range(count)), count)

    def prefetch(self, pointer: str, *, to_write: bool = False) -> None:
        self.emit(f"call void @llvm.prefetch(ptr {pointer}, i32 {int(to_write)}, i32 2, i32 1)")
