"""Products, convolutions, `fold` and long reductions as operations that a GPU runs well, and the same in every run."""

import math
from collections.abc import Callable
from functools import partial
from inspect import unwrap
from typing import Any

import numpy as np

from nnctl.compiler.rules import RULES, Axes, axes_of, graph_of, is_tiling, parse_einsum, taken
from nnctl.compiler.tracing import Rules, Tracer
from nnctl.ops.rows import add_rows, put_rows, take_rows
from nnctl.ops.windows import Windows, convolve, convolve_backward, fold

LONG_SUM = 4096  # terms. With few results, such a sum would keep only a few of the card's processors busy
SMALLEST_SCALED = 1e-200  # so that the scale of zeros is finite


def _reduce(function: Callable[..., Tracer], x: Tracer, axis: Axes = None, *, keepdims: bool = False) -> Tracer:
    """A long reduction leaves its first axis to a second kernel."""
    axes = axes_of(x, axis)
    long_axes = sorted(each for each in axes if x.shape[each] > 1)
    if len(long_axes) > 1 and math.prod(x.shape[each] for each in axes) >= LONG_SUM:
        x = function(x, tuple(long_axes[1:]), keepdims=True)
    return function(x, axes, keepdims=keepdims)


def _add_rows(indices: Any, table: Any, rows: Any) -> None:
    """In fixed point, since whole numbers have the same sum in whatever order the threads add them."""
    scale = 2.0**62 / indices.size / np.maximum(np.abs(rows).max().astype(np.float64), SMALLEST_SCALED)
    totals = np.empty_like(table, np.int64)  # of which only the rows in use are ever touched
    put_rows(indices, totals, np.zeros_like(rows, dtype=np.int64))
    RULES[add_rows](indices, totals, rows * scale)
    put_rows(indices, table, take_rows(indices, table) + take_rows(indices, totals) / scale)


def _fold(patches: Tracer, windows: Windows) -> Any:
    """Where windows overlap, each position gathers its places in the patches, so that no two threads write to one."""
    if is_tiling(windows):
        return RULES[fold](patches, windows)
    count, strides = len(windows), patches.view.strides
    # The windows that may cover a position.
    candidates = [window.size if window.dilation > 1 else math.ceil(window.size / window.stride) for window in windows]
    *grid, _ = np.ogrid[*(slice(window.length) for window in windows), *map(slice, candidates), :1]
    offsets, is_covered = np.int64(0), np.True_
    for axis, window in enumerate(windows):
        position = window.before + grid[axis]
        candidate = grid[count + axis]
        tap = candidate if window.dilation > 1 else position % window.stride + candidate * window.stride
        number, between = np.divmod(position - tap * window.dilation, window.stride)
        is_covered = is_covered & (between == 0) & (number >= 0) & (number < window.output_size) & (tap < window.size)
        offsets = offsets + number * strides[1 + axis] + tap * strides[1 + count + axis]
    values: Any = taken(patches[:, *[slice(1)] * (2 * count)], np.where(is_covered, offsets, 0), 1)
    return np.where(is_covered, values, 0).sum(tuple(range(1 + count, 1 + 2 * count)))


class _Operand:
    """An array without its axes of length 1, and the letters of the others."""

    def __init__(self, tracer: Any, axes: str) -> None:
        self.lengths = {axis: length for axis, length in zip(axes, tracer.shape, strict=True) if length > 1}
        self.axes = "".join(self.lengths)
        self.tracer = tracer.reshape(tuple(self.lengths.values()))

    def arranged(self, axes: str) -> Any:
        """With the length 1 along any axes that it lacks."""
        ordered = self.tracer.transpose([self.axes.index(axis) for axis in axes if axis in self.axes])
        return ordered.reshape(tuple(self.lengths.get(axis, 1) for axis in axes))

    def size(self, axes: str) -> int:
        return math.prod(self.lengths[axis] for axis in axes)

    def matrices(self, stack: str, rows: str, columns: str) -> Any:
        """As (stack, rows, columns), in a layout that BLAS takes. A copy keeps the last axis last."""
        if self.axes[-1] in rows:
            return self.matrices(stack, columns, rows).mT
        matrices = self.arranged(stack + rows + columns).reshape(tuple(map(self.size, (stack, rows, columns))))
        (_, height, width), (apart, down, across) = matrices.shape, matrices.view.strides
        is_plain = (across == 1 and down >= width) or (down == 1 and across >= height)
        return matrices if is_plain and apart >= 0 else matrices.copy()


def _blas(left: Tracer, right: Tracer) -> Tracer:
    """The views of the operation have the axes (stack, sum, rows, columns)."""
    (stack, rows, summed), columns = left.shape, right.shape[-1]
    out = left.graph.empty((stack, rows, columns), left.dtype)
    tracers = out[:, None], left.mT[..., None], right[:, :, None]
    left.graph.record("blas", *(each.view.broadcast_to((stack, summed, rows, columns)) for each in tracers))
    return out


def _product(a: _Operand, b: _Operand, kept: str) -> Any:
    """With the axes `kept`, each of which an operand has."""
    stack = "".join(axis for axis in kept if axis in a.axes and axis in b.axes)
    rows, columns = ("".join(axis for axis in kept if axis not in other.axes) for other in (b, a))
    summed = "".join(axis for axis in a.lengths | b.lengths if axis not in kept)
    if not (rows and columns and summed and set(summed) <= set(a.axes) & set(b.axes) and a.tracer.dtype.kind == "f"):
        return (a.arranged(kept + summed) * b.arranged(kept + summed)).sum(tuple(range(len(kept), len(kept + summed))))
    if a.size(summed) >= LONG_SUM and a.size(summed[1:]) >= min(a.size(rows), b.size(columns)):
        return _product(a, b, summed[0] + kept).sum(axis=0)  # as for a filter's gradient: a product for each image
    result = _blas(a.matrices(stack, rows, summed), b.matrices(stack, summed, columns))
    axes = stack + rows + columns
    return _Operand(result.reshape(tuple((a.lengths | b.lengths)[axis] for axis in axes)), axes).arranged(kept)


def _einsum(subscripts: str, *operands: Any) -> Any:
    *input_axes, out_axes = parse_einsum(subscripts, *operands)
    graph = graph_of(*operands)
    dtype = np.result_type(*(operand.dtype for operand in operands))
    a, b = map(_Operand, (graph.wrap(operand).astype(dtype, copy=False) for operand in operands), input_axes)
    lengths = a.lengths | b.lengths
    if lengths != b.lengths | a.lengths:
        raise ValueError(f"cannot multiply arrays of the shapes {operands[0].shape} and {operands[1].shape}")
    result = _product(a, b, "".join(axis for axis in out_axes if axis in lengths))
    return result.reshape(tuple(lengths.get(axis, 1) for axis in out_axes))


CUDA_RULES: Rules = {
    **RULES,
    **{function: partial(_reduce, RULES[function]) for function in (np.sum, np.max, np.min)},
    add_rows: _add_rows,
    np.einsum: _einsum,
    fold: _fold,
    # As they are written, these are products of the patches (im2col).
    **{function: unwrap(function) for function in (convolve, convolve_backward)},
}
