"""A stand-in for an array, which records what NumPy is asked to do with it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from nnctl.compiler.graph import COMPARISONS, Buffer, DType, Operand, Operation, TimeLoop, View
from nnctl.errors import InputError
from nnctl.ops.arrays import Array, Shape
from nnctl.ops.dispatch import current_scope

ELEMENTWISE = (
    *("add", "subtract", "multiply", "divide", "negative", "square", "sqrt", "power", "absolute", "sign"),
    *("maximum", "minimum", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
    *COMPARISONS,
)
METHODS = ("sum", "mean", "max", "min", "clip", "copy", "swapaxes")  # which are NumPy's functions of the same name

Rules = Mapping[Callable[..., Any], Callable[..., Any]]  # for each function, what does its work on tracers


def refuse(what: str) -> NoReturn:
    place = f"layer {scope}" if (scope := current_scope.get()) else "the network"
    raise InputError(
        f"{place} uses {what}, which the compiler does not know; "
        "write it with the operations in docs/architecture.md, or set train.compile to false"
    )


@dataclass
class Graph:
    rules: Rules
    operations: list[Operation] = field(default_factory=list)
    scalars: dict[object, "Tracer"] = field(default_factory=dict)  # so that each is computed once
    loop: TimeLoop | None = None  # that is being recorded

    def empty(self, shape: Shape, dtype: DTypeLike) -> "Tracer":
        return Tracer(self, View.new(tuple(shape), np.dtype(dtype)))

    def wrap(self, value: Any, *, weak: bool = False) -> "Tracer":
        """An array is kept by reference if it is contiguous, so that the compiled code can change it."""
        if isinstance(value, Tracer):
            return value
        array = np.asarray(value, order="C")
        if array.dtype.kind not in "biuf":
            refuse(f"values of the type {array.dtype}")
        return Tracer(self, View.new(array.shape, array.dtype, array), weak=weak)

    def record(self, name: str, out: View, *inputs: Operand, **options: Any) -> None:
        operands = tuple(each.broadcast_to(out.shape) if isinstance(each, View) else each for each in inputs)
        self.operations.append(Operation(name, out, operands, current_scope.get(), loop=self.loop, **options))

    def operand(self, value: Any, dtype: DType) -> Operand:
        return dtype.type(value) if np.isscalar(value) else self.wrap(value).astype(dtype, copy=False).view

    def elementwise(self, name: str, values: tuple[Any, ...], dtypes: tuple[DType, ...]) -> "Tracer":
        """`dtypes` has one for each value, and then the result's."""
        operands = [self.operand(value, dtype) for value, dtype in zip(values, dtypes, strict=False)]
        out = self.empty(np.broadcast_shapes(*map(shape_of, values)), dtypes[-1])
        if all(map(is_weak, values)):
            key = (name, dtypes, *operands)
            if key in self.scalars:
                return self.scalars[key]
            self.scalars[key] = out
            out.weak = out.dtype == np.float64
        self.record(name, out.view, *operands)
        return out


def shape_of(value: Any) -> Shape:
    return getattr(value, "shape", ())


def is_weak(value: Any) -> bool:
    """Whether it takes the precision of the array that it meets, as a Python number does."""
    return value.weak if isinstance(value, Tracer) else type(value) in (int, float)


def _promoted(value: Any) -> Any:
    if is_weak(value):
        return int if type(value) is int else float
    return getattr(value, "dtype", np.dtype(bool))


class Tracer(NDArrayOperatorsMixin):
    def __init__(self, graph: Graph, view: View, *, weak: bool = False) -> None:
        self.graph = graph
        self.view = view
        self.weak = weak
        self.shape = view.shape
        self.dtype = view.dtype
        self.ndim = len(view.shape)
        self.size = math.prod(view.shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *values: Any, out: Any = None, **options: Any) -> Any:
        if not all(isinstance(value, Tracer | np.ndarray) or np.isscalar(value) for value in values):
            return NotImplemented
        if method != "__call__" or options:
            refuse(f"numpy.{ufunc.__name__} with {', '.join(options) or method}")
        if ufunc in self.graph.rules:
            result = self.graph.rules[ufunc](*map(self.graph.wrap, values))
        else:
            result = self._elementwise(ufunc, values)
        if out is None or self.weak:  # `+=` on a Python number makes a new one
            return result
        self.graph.wrap(out[0])[...] = result
        return out[0]

    def _elementwise(self, ufunc: np.ufunc, values: tuple[Any, ...]) -> Any:
        if ufunc.__name__ not in ELEMENTWISE:
            refuse(f"numpy.{ufunc.__name__}")
        first, last = values[0], values[-1]
        if ufunc is np.power and type(last) is int and last > 1:
            return math.prod([first] * (last - 1), start=first)
        if ufunc is np.divide and is_weak(last) and not is_weak(first):
            return first * (1 / last)  # one division in place of many
        dtypes = ufunc.resolve_dtypes((*map(_promoted, values), None))
        return self.graph.elementwise(ufunc.__name__, values, dtypes)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        if function not in self.graph.rules:
            refuse(f"numpy.{function.__name__}")
        return self.graph.rules[function](*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(getattr(np, name), self) if name in METHODS else refuse(f"an array's .{name}")

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        refuse("an array's values in Python (for a choice, there is numpy.where)")

    __bool__ = __float__ = __array__

    def __len__(self) -> int:
        return self.shape[0]

    def rearranged(self, function: Callable[[Array], Array]) -> "Tracer":
        return Tracer(self.graph, self.view.rearranged(function))

    def __getitem__(self, key: Any) -> "Tracer":
        key = key if isinstance(key, tuple) else (key,)
        if any(isinstance(each, TimeLoop) for each in key):
            return self._at_each_step(key)
        if not all(each is None or each is ... or isinstance(each, int | slice) for each in key):
            refuse("an array as an index")
        return self.rearranged(lambda array: array[key if ... in key else (*key, ...)])

    def _at_each_step(self, key: tuple[Any, ...]) -> "Tracer":
        def at(step: int) -> View:
            return self[tuple(min(step, each.steps - 1) if isinstance(each, TimeLoop) else each for each in key)].view

        return Tracer(self.graph, at(0)._replace(time_stride=at(1).offset - at(0).offset))

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self[key].view
        source = self.graph.operand(value, self.dtype)
        if isinstance(source, View) and source.buffer is target.buffer:
            if source == target:
                return
            source = value.copy().view
        np.broadcast_to(np.empty(shape_of(value), []), target.shape)  # NumPy's error, if the shapes do not fit
        self.graph.record("copy", target, source)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> "Tracer":
        if self.dtype == dtype and not copy:
            return self
        return self.graph.elementwise("copy", (self,), (self.dtype, np.dtype(dtype)))

    def reshape(self, *shape: Any) -> "Tracer":
        shape = shape[0] if len(shape) == 1 else shape
        try:
            return self.rearranged(lambda array: np.reshape(array, shape, copy=False))
        except ValueError:
            contiguous: Tracer = self.copy()
            return contiguous.rearranged(lambda array: np.reshape(array, shape, copy=False))

    def transpose(self, *axes: Any) -> "Tracer":
        return self.rearranged(lambda array: array.transpose(*axes))

    @property
    def T(self) -> "Tracer":  # noqa: N802
        return self.transpose()

    @property
    def mT(self) -> "Tracer":  # noqa: N802
        return self.rearranged(lambda array: array.mT)


def leaves(state: Any) -> list[Array]:
    return [leaf for value in state.values() for leaf in leaves(value)] if isinstance(state, dict) else [state]


def _traced(graph: Graph, state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _traced(graph, value) for key, value in state.items()}
    if not state.flags.c_contiguous:
        raise ValueError("the arrays of a program's state must be contiguous")
    return graph.wrap(state)


def trace(graph: Graph, function: Callable[..., None], state: Any, examples: Sequence[Array]) -> list[Buffer]:
    """Record `function(state, *row)`, with `state` nested dicts of arrays. Returns the buffers of the row.

    A row that is a single float64 stands for a Python number.
    """
    row = [graph.wrap(np.empty(each.shape[1:], each.dtype), weak=each.ndim == 1) for each in examples]
    function(_traced(graph, state), *row)
    return [each.view.buffer for each in row]


def check_rows(arrays: Sequence[Array], rows: Sequence[tuple[Shape, DType]]) -> int:
    """Returns the number of steps, if the arrays have the rows that were traced."""
    steps = len(arrays[0])
    for array, row in zip(arrays, rows, strict=True):
        if (array.shape[1:], array.dtype) != row or len(array) != steps or not array.flags.c_contiguous:
            raise ValueError(f"the program needs {steps} contiguous rows of {row}, not {array.shape} {array.dtype}")
    return steps
