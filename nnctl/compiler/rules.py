"""The functions that can be traced, beside the element-wise ones, each in terms of the graph's operations."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from string import ascii_letters
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from nnctl.compiler.graph import Buffer, Operation, TimeLoop, downstream
from nnctl.compiler.tracing import Graph, Rules, Tracer, is_weak, refuse
from nnctl.ops.arrays import Array, Shape
from nnctl.ops.dispatch import call_in_place
from nnctl.ops.rows import add_rows, put_rows, sum_rows, take_rows
from nnctl.ops.scan import time_steps
from nnctl.ops.windows import Windows, fold, interior, padded_shape, patches_of

Axes = int | Shape | None
VIEWS = (np.transpose, np.moveaxis, np.swapaxes, np.expand_dims, np.squeeze, np.flip, np.broadcast_to)


def graph_of(*values: Any) -> Graph:
    return next(value.graph for value in values if isinstance(value, Tracer))


def _view(function: Callable[..., Array], x: Tracer, *args: Any, **kwargs: Any) -> Tracer:
    return x.rearranged(lambda array: function(array, *args, **kwargs))


def axes_of(x: Tracer, axis: Axes) -> Shape:
    return normalize_axis_tuple(tuple(range(x.ndim)) if axis is None else axis, x.ndim)


def _reduce(name: str, x: Tracer, axis: Axes = None, *, keepdims: bool = False) -> Tracer:
    axes = axes_of(x, axis)
    if not x.size:
        refuse(f"the {name} of an empty array")
    if name == "sum" and x.dtype.kind != "f":
        x = x.astype(np.int64)
    out = x.graph.empty(tuple(1 if each in axes else length for each, length in enumerate(x.shape)), x.dtype)
    x.graph.record(name if out.size < x.size else "copy", out.view.broadcast_to(x.shape), x.view)
    return out if keepdims else out.rearranged(lambda array: array.squeeze(axes))


def _mean(x: Tracer, axis: Axes = None, *, keepdims: bool = False) -> Any:
    return x.sum(axis, keepdims=keepdims) / math.prod(x.shape[each] for each in axes_of(x, axis))


def _where(condition: Any, *choices: Any) -> Tracer:
    dtype = np.result_type(*(0.0 if isinstance(each, Tracer) and is_weak(each) else _type(each) for each in choices))
    return graph_of(condition, *choices).elementwise("where", (condition, *choices), (np.dtype(bool), *[dtype] * 3))


def _type(value: Any) -> Any:
    return getattr(value, "dtype", value)


def _empty_like(x: Tracer, dtype: DTypeLike | None = None, *, shape: Shape | None = None) -> Tracer:
    return x.graph.empty(x.shape if shape is None else shape, x.dtype if dtype is None else dtype)


def _full_like(x: Tracer, fill: float, dtype: DTypeLike | None = None, *, shape: Shape | None = None) -> Tracer:
    out = _empty_like(x, dtype, shape=shape)
    out[...] = fill
    return out


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Tracer:
    shape = list(arrays[0].shape)
    shape[axis] = sum(each.shape[axis] for each in arrays)
    out = graph_of(*arrays).empty(tuple(shape), np.result_type(*map(_type, arrays)))
    start = 0
    for each in arrays:
        out[*[slice(None)] * (axis % out.ndim), start : start + each.shape[axis]] = each
        start += each.shape[axis]
    return out


def _matmul(a: Any, b: Any) -> Any:
    if a.ndim == 1 or b.ndim == 1:
        return np.tensordot(a, b, axes=(-1, -min(b.ndim, 2)))
    stack = ascii_letters[: max(a.ndim, b.ndim) - 2]
    return np.einsum(f"{stack[len(stack) + 2 - a.ndim :]}MK,{stack[len(stack) + 2 - b.ndim :]}KN->{stack}MN", a, b)


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    summed = (tuple(range(-axes, 0)), tuple(range(axes))) if isinstance(axes, int) else axes
    a_letters = list(ascii_letters[: a.ndim])
    b_letters = list(ascii_letters[a.ndim : a.ndim + b.ndim])
    for a_axis, b_axis in zip(axes_of(a, summed[0]), axes_of(b, summed[1]), strict=True):
        b_letters[b_axis] = a_letters[a_axis]
    kept = [letter for letter in a_letters + b_letters if (letter in a_letters) != (letter in b_letters)]
    return np.einsum("{},{}->{}".format(*map("".join, (a_letters, b_letters, kept))), a, b)


def is_tiling(windows: Windows) -> bool:
    return all(each.size == each.span == each.stride and each.padded_length % each.size == 0 for each in windows)


def _fold(patches: Any, windows: Windows) -> Array:
    """Windows that tile their input write each place once, and so need no zeros to add to."""
    shape = padded_shape(patches, windows)
    padded: Any = _empty_like(patches, shape=shape) if is_tiling(windows) else _full_like(patches, 0, shape=shape)
    places: Any = patches_of(padded, windows)
    patches.graph.record("copy", places.view, patches.view, accumulates=not is_tiling(windows))
    return interior(padded, windows)


def taken(first: Tracer, indices: Any, stride: int) -> Tracer:
    """The values that lie `indices` · `stride` values after those of `first`. The two arrays are broadcast."""
    graph = first.graph
    out = graph.empty(np.broadcast_shapes(first.shape, indices.shape), first.dtype)
    graph.record("take", out.view, first.view, graph.wrap(indices).view, np.int64(stride))
    return out


def _take_rows(indices: Tracer, table: Any) -> Tracer:
    table = indices.graph.wrap(table)
    return taken(table[0], indices[..., *[None] * (table.ndim - 1)], table.view.strides[0])


def _sum_rows(indices: Tracer, table: Any, weights: Any) -> Any:
    """One fused loop, where a product would store all the rows first."""
    return (_take_rows(indices, table) * weights[..., None]).sum(axis=1)


def _put_rows(indices: Tracer, table: Tracer, rows: Any, *, accumulates: bool = False) -> None:
    source = indices.graph.wrap(rows).astype(table.dtype, copy=False).view
    places = indices[..., *[None] * (table.ndim - 1)].view
    first, stride = table[0].view.broadcast_to(source.shape), np.int64(table.view.strides[0])
    indices.graph.record("put", first, source, places, stride, accumulates=accumulates)


def _call_in_place(x: Tracer, function: Callable[[Array], None]) -> None:
    if x.graph.loop:
        refuse("a sum over the batch inside a scan")
    x.graph.record("call", x.view, x.view, function=function)


def _time_steps(x: Tracer) -> Iterator[TimeLoop]:
    """What is the same at every step, such as a transposed weight, moves before the loop."""
    graph, first = x.graph, len(x.graph.operations)
    if graph.loop:
        refuse("a scan inside a scan")
    graph.loop = TimeLoop(x.shape[1])
    yield graph.loop
    graph.loop = None
    body = graph.operations[first:]
    changing = _changing(body)
    before = [replace(each, loop=None) for each in body if each.out.buffer not in changing]
    graph.operations[first:] = before + [each for each in body if each.out.buffer in changing]


def _changing(body: Sequence[Operation]) -> set[Buffer]:
    """The buffers that a loop's steps fill differently: the state, which is read first, and what follows from that."""
    read: set[Buffer] = set()
    changing: set[Buffer] = set()
    for operation in body:
        read.update(view.buffer for view in operation.reads)
        if operation.out.buffer in read or any(view.time_stride for view in (operation.out, *operation.reads)):
            changing.add(operation.out.buffer)
    return downstream(body, changing)


def parse_einsum(subscripts: str, *operands: object) -> tuple[str, str, str]:
    """The axes of the two operands and of the result."""
    inputs, _, out = subscripts.partition("->")
    a, _, b = inputs.partition(",")
    is_plain = all(each.isalpha() and len(set(each)) == len(each) for each in (a, b))
    if len(operands) != 2 or "->" not in subscripts or not is_plain:
        refuse(f"numpy.einsum({subscripts!r}) rather than a product of two arrays with every axis named")
    return a, b, out


# A back end adds numpy.einsum, convolve and convolve_backward, whose best form depends on the device.
RULES: Rules = {
    **{function: partial(_view, function) for function in (*VIEWS, sliding_window_view)},
    np.reshape: Tracer.reshape,
    np.copy: lambda x: x.astype(x.dtype),
    np.sum: partial(_reduce, "sum"),
    np.max: partial(_reduce, "max"),
    np.min: partial(_reduce, "min"),
    np.mean: _mean,
    np.where: _where,
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    np.empty_like: _empty_like,
    np.full_like: _full_like,
    np.zeros_like: partial(_full_like, fill=0),
    np.ones_like: partial(_full_like, fill=1),
    np.concatenate: _concatenate,
    np.matmul: _matmul,
    np.tensordot: _tensordot,
    take_rows: _take_rows,
    sum_rows: _sum_rows,
    put_rows: _put_rows,
    add_rows: partial(_put_rows, accumulates=True),
    fold: _fold,
    time_steps: _time_steps,
    call_in_place: _call_in_place,
}
