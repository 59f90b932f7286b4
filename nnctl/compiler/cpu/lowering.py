"""Products and convolutions as the operations that the processor's kernels are made of."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from nnctl.compiler.cpu import winograd
from nnctl.compiler.graph import View
from nnctl.compiler.options import Target
from nnctl.compiler.rules import RULES, graph_of, parse_einsum
from nnctl.compiler.tracing import Rules, Tracer, refuse
from nnctl.ops.windows import Windows, convolve, convolve_backward

TRANSPOSING = 1.0  # what it costs to transpose a value, in multiplications of vectors
BLAS_SIDE = 2048  # BLAS takes a product whose three sides are about this long, or whose sum is four times as long


class _Operand(NamedTuple):
    tracer: Tracer
    strides: dict[str, int]  # by axis, for those longer than 1

    @classmethod
    def of(cls, tracer: Tracer, axes: str) -> "_Operand":
        strides = zip(axes, tracer.shape, tracer.view.strides, strict=True)
        return cls(tracer, {axis: stride for axis, length, stride in strides if length > 1})

    def arranged(self, axes: list[str], lengths: dict[str, int]) -> View:
        shape = tuple(lengths[axis] for axis in axes)
        return self.tracer.view._replace(shape=shape, strides=tuple(self.strides.get(axis, 0) for axis in axes))

    def relaid(self, axes: list[str], lengths: dict[str, int]) -> "_Operand":
        """A contiguous copy, with its axes in this order."""
        source = self.arranged(axes, lengths)
        copy = self.tracer.graph.empty(source.shape, source.dtype)
        is_transposed = 1 in source.strides[:-1] and source.strides[-1] != 1
        self.tracer.graph.record("transpose" if is_transposed else "copy", copy.view, source)
        return _Operand.of(copy, "".join(axes))


class _Layout(NamedTuple):
    """One way to compute a product: single values of `scalars` times vectors of `vectors`."""

    cost: float
    scalars: _Operand
    vectors: _Operand
    axes: list[str]  # of the result
    vector_axes: list[str]  # the last of those


def _layouts(a: _Operand, b: _Operand, kept: list[str], lengths: dict[str, int], lanes: int) -> Iterator[_Layout]:
    for scalars, vectors in ((a, b), (b, a)):
        own = [axis for axis in kept if axis not in scalars.strides]
        if not own:
            continue
        last = own[1:] if own[0] == kept[0] and len(own) > 1 else own  # the batch stays first, to be cut into blocks
        axes = kept if own[-1] == kept[-1] else [*(axis for axis in kept if axis not in last), *last]
        vector_axes = list(takewhile(own.__contains__, axes[::-1]))[::-1]
        transposed = 0 if axes == kept else math.prod(lengths[axis] for axis in kept)
        run = 1  # of values that lie side by side
        for axis in vector_axes[::-1]:
            run *= lengths[axis] if vectors.strides[axis] == run else 1
        if run == 1:
            run = math.prod(lengths[axis] for axis in vector_axes)
            transposed += vectors.tracer.size
        multiplications = math.prod(lengths.values()) / run * math.ceil(run / lanes)
        yield _Layout(multiplications + TRANSPOSING * transposed, scalars, vectors, axes, vector_axes)


def _is_for_blas(a: Tracer, b: Tracer, summed: list[str], lengths: dict[str, int]) -> bool:
    """Generated kernels keep one panel of an operand in cache, and do not cut a product further."""
    if (a.ndim, b.ndim, len(summed), len(lengths)) != (2, 2, 1, 3) or min(lengths.values()) < 128:
        return False
    return math.prod(lengths.values()) >= BLAS_SIDE**3 or lengths[summed[0]] >= 4 * BLAS_SIDE


def _crowds_the_cache(scalars: _Operand, summed: list[str], uses: int) -> bool:
    """Whether the terms of a sum lie so far apart that they compete for a few sets of the cache, and often."""
    stride = scalars.strides.get(summed[0], 1) * scalars.tracer.dtype.itemsize if len(summed) == 1 else 1
    return stride > 0 and stride % 2048 == 0 and uses >= 256


def _einsum(target: Target, subscripts: str, *operands: Any) -> Any:
    a_axes, b_axes, out_axes = parse_einsum(subscripts, *operands)
    graph = graph_of(*operands)
    dtype = np.result_type(*(operand.dtype for operand in operands))
    if dtype.kind == "b":
        refuse("a product of truth values")
    first, second = (graph.wrap(operand).astype(dtype, copy=False) for operand in operands)
    a, b = _Operand.of(first, a_axes), _Operand.of(second, b_axes)
    lengths: dict[str, int] = {}
    for axis, length in zip(a_axes + b_axes, first.shape + second.shape, strict=True):
        if length > 1 and lengths.setdefault(axis, length) != length:
            raise ValueError(f"cannot multiply arrays of the shapes {first.shape} and {second.shape}")
    shape = tuple(lengths.get(axis, 1) for axis in out_axes)
    kept = [axis for axis in out_axes if axis in lengths]
    summed = [axis for axis in lengths if axis not in kept]

    layouts = _layouts(a, b, kept, lengths, target.lanes(dtype))
    # In a loop over time the batch must stay first, so that each task can keep to its rows.
    layout = min(layouts, key=lambda each: (bool(graph.loop) and each.axes != kept, each.cost), default=None)
    is_dot = layout is None or (len(kept) == len(layout.vector_axes) and layout.vectors.strides[kept[-1]] != 1)
    if layout is None or is_dot:  # vectors run along the sum
        left, right = (Tracer(graph, each.arranged(kept + summed, lengths)) for each in (a, b))
        return (left * right).sum(tuple(range(len(kept), len(lengths)))).reshape(shape)

    if _is_for_blas(first, second, summed, lengths) and not graph.loop:
        name, axes = "blas", kept
        scalars, vectors = (a, b) if kept[0] in a.strides else (b, a)
    else:
        name, axes = "product", layout.axes
        scalars, vectors = layout.scalars, layout.vectors
        if vectors.strides[axes[-1]] != 1:
            others = [axis for axis in vectors.strides if axis not in layout.vector_axes]
            vectors = vectors.relaid(others + layout.vector_axes, lengths)
        if _crowds_the_cache(scalars, summed, math.prod(lengths[axis] for axis in layout.vector_axes)):
            scalars = scalars.relaid([axis for axis in axes + summed if axis in scalars.strides], lengths)
    result = _Operand.of(graph.empty(tuple(lengths[axis] for axis in axes), dtype), "".join(axes))
    graph.record(name, *(each.arranged(summed + axes, lengths) for each in (result, scalars, vectors)))
    return (result if axes == kept else result.relaid(kept, lengths)).tracer.reshape(shape)


def _matmul(target: Target, a: Any, b: Any) -> Any:
    """In a loop over time, a weight is laid out in the panels that a product reads. That moves before the loop."""
    graph = graph_of(a, b)
    if not (graph.loop and a.ndim == b.ndim == 2 and min(b.shape) > 1):
        return RULES[np.matmul](a, b)
    terms, columns = b.shape
    width = target.lanes(b.dtype) * target.registers // 8
    width = columns if columns % width else width
    lengths = {"p": columns // width, "k": terms, "w": width}
    panels = _Operand.of(graph.wrap(b).reshape(terms, -1, width), "kpw").relaid(list(lengths), lengths).tracer
    return _einsum(target, "mk,pkw->mpw", a, panels).reshape(len(a), columns)


def _convolution(function: Any, by_winograd: Any, always_winograd: bool, *arguments: Any) -> Any:
    windows: Windows
    *_, x, weight, windows = arguments
    may_round = always_winograd or x.dtype == np.float32
    return (by_winograd if may_round and winograd.is_quicker(x, weight, windows) else function.__wrapped__)(*arguments)


def cpu_rules(target: Target, *, winograd_in_float64: bool) -> Rules:
    return {
        **RULES,
        np.einsum: partial(_einsum, target),
        np.matmul: partial(_matmul, target),
        convolve: partial(_convolution, convolve, winograd.convolve, winograd_in_float64),
        convolve_backward: partial(_convolution, convolve_backward, winograd.convolve_backward, winograd_in_float64),
    }
