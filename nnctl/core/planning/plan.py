"""The recorder behind a planned step.

Layers run once, calling a `Plan` as they would call NumPy. It allocates each result and notes the
call. Replaying the notes is a training step that allocates nothing and runs no layer code.
"""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from nnctl.core.arrays import Array, Shape, by_channel, in_short_runs, is_rows_first, view
from nnctl.core.planning.division import Division
from nnctl.core.planning.tiling import is_worth_turning, tiles

Operation = Callable[[], object]
Backward = Callable[[Array], Array]

SMALL_PRODUCT = 1 << 20  # multiplications below which the call's overhead shows
MOST_TALLIES = 4096
ROUNDING = 1e-11  # in float64


def in_reverse(backwards: Sequence[Backward]) -> Backward:
    """The backward pass of several forward passes in a row."""

    def backward(gradient: Array) -> Array:
        for each in reversed(backwards):
            gradient = each(gradient)
        return gradient

    return backward


class Term(IntEnum):
    """The parts of the objective, as the metric log reports them."""

    LOSS = 0
    WEIGHT_PENALTY = 1
    SPARSITY_PENALTY = 2


@dataclass(frozen=True)
class Position:
    """Where training stands; random layers draw from this alone. The counts are arrays, which workers share."""

    seed: int = 0
    step: Array = field(default_factory=partial(np.zeros, (), np.int64))
    first_row: Array = field(default_factory=partial(np.zeros, (), np.int64))  # of the rows at hand, in their batch


@dataclass(frozen=True)
class Share:
    """The rows of a batch that one plan works on."""

    rows: int
    batch_rows: int
    offset: int = 0  # from Position.first_row

    @classmethod
    def of(cls, span: slice, batch_rows: int) -> Self:
        return cls(span.stop - span.start, batch_rows, span.start)

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.rows)


@dataclass(frozen=True)
class Exchange:
    """A pause in a plan, in which `total` becomes the sum of every worker's `part`."""

    part: Array
    total: Array


class Ufunc(Protocol):
    def __call__(self, *inputs: Array | float, out: Array | None = None) -> Array: ...


class Host(Protocol):
    """Who will replay a plan, and so provides its memory."""

    division: Division

    def array(self, shape: Shape, dtype: DTypeLike) -> Array: ...


class Plan:
    """One worker's operations. `plan.add`, `plan.tanh` and so on record the NumPy ufunc of that name."""

    def __init__(self, values: Array, gradients: Array | None, share: Share, position: Position, host: Host) -> None:
        self._host, self.division = host, host.division
        self.values = values
        self._gradients = gradients
        self.dtype = values.dtype
        self.training = gradients is not None
        self.share, self.rows, self.batch_rows = share, share.rows, share.batch_rows
        self.position = position
        self.phases: list[list[Operation]] = [[]]
        self.exchanges: list[Exchange] = []  # one between each two phases
        self.kinks: list[Array] = []
        self.tallies: list[tuple[Term, float]] = []
        self.tallied = host.array((MOST_TALLIES,), self.dtype)
        self.buffers: list[Array] = []
        self.watched: Container[str] = ()
        self.outputs: dict[str, Array] = {}  # of the watched layers
        self.owners: dict[Operation, str] = {}
        self._owner = "update"
        self._rooms: dict[str, Array] = {}
        self._stacked_on_ones: dict[int, tuple[Array, Array]] = {}

    @property
    def gradients(self) -> Array:
        assert self._gradients is not None, "only a training plan has gradients"
        return self._gradients

    def call(self, function: Callable[..., object], *arguments: object, **keywords: object) -> None:
        """Another process may replay this, so give a method of an array or a function of a module, not a closure."""
        operation = partial(function, *arguments, **keywords)
        self.phases[-1].append(operation)
        self.owners[operation] = self._owner

    @contextmanager
    def owned_by(self, owner: str) -> Iterator[None]:
        """Name who the operations recorded meanwhile work for, so that a step can be timed by layer."""
        outer, self._owner = self._owner, owner
        yield
        self._owner = outer

    # Buffers

    def array(self, shape: Shape, dtype: DTypeLike | None = None, *, rows_first: bool = False) -> Array:
        self.buffers.append(self._host.array(shape[::-1] if rows_first else shape, dtype or self.dtype))
        return self.buffers[-1].T if rows_first else self.buffers[-1]

    def like(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        return self.array(array.shape, dtype, rows_first=is_rows_first(array))

    def room(self, shape: Shape, slot: str = "usual") -> Array:
        """For a short-lived value. All who ask for a slot share it, so it stays in cache."""
        size = math.prod(shape)
        if slot not in self._rooms or self._rooms[slot].size < size:
            self._rooms[slot] = self.array((size,))
        return self._rooms[slot][:size].reshape(shape)

    def scratch(self, like: Array, slot: str = "usual") -> Array:
        return self.room(like.shape[::-1], slot).T if is_rows_first(like) else self.room(like.shape, slot)

    def zeros(self, like: Array) -> Array:
        """Never written, so the system backs them all with one page."""
        return np.zeros(like.shape, self.dtype, order="F" if is_rows_first(like) else "C")

    def constant(self, values: Array, dtype: DTypeLike | None = None) -> Array:
        array = self.like(values, dtype)
        array[...] = values
        return array

    def features(self, count: int, *, rows_first: bool = False) -> Array:
        """A (count, rows) array that `with_ones` can extend without a copy."""
        stacked = self.array((count + 1, self.rows), rows_first=rows_first)
        stacked[-1] = 1
        features = stacked[:-1]
        self._stacked_on_ones[id(features)] = features, stacked
        return features

    def activations(self, shape: Shape) -> Array:
        """Room for this plan's rows, each of `shape`."""
        if len(shape) == 1:
            return self.features(shape[0])
        height, width, channels = (1, *shape)[-3:]
        return self.array((height, channels, width, self.rows))

    def with_ones(self, x: Array) -> Array:
        """Flat `x` above a row of ones, so that one product applies both weights and biases."""
        if id(x) not in self._stacked_on_ones:
            x = self.copy(x, self.features(len(x), rows_first=is_rows_first(x)))
        return self._stacked_on_ones[id(x)][1]

    # Operations

    def __getattr__(self, name: str) -> Ufunc:
        return partial(self._record_ufunc, getattr(np, name))

    def _record_ufunc(self, ufunc: np.ufunc, *inputs: Array | float, out: Array | None = None) -> Array:
        widest = max((each for each in inputs if isinstance(each, np.ndarray)), key=np.size)
        arrays = [each if isinstance(each, np.ndarray) else np.array(each, widest.dtype) for each in inputs]
        if out is None:
            dtype = ufunc.resolve_dtypes((*(array.dtype for array in arrays), None))[-1]
            shape = np.broadcast_shapes(*(array.shape for array in arrays))
            out = self.like(widest, dtype) if shape == widest.shape else self.array(shape, dtype)
        if ufunc in (np.maximum, np.minimum):  # these take `out` only by name, which is slower
            self.call(ufunc, *arrays, out=out)
        else:
            self.call(ufunc, *arrays, out)
        return out

    def copy(self, source: Array, out: Array | None = None) -> Array:
        out = self.like(source) if out is None else out
        into = out
        alike = (source.dtype, source.shape, source.strides[-1:]) == (out.dtype, out.shape, out.strides[-1:])
        if alike and out.size and (in_short_runs(source) or in_short_runs(out)):
            # NumPy pays for each run; as single items of that many bytes, they cost next to nothing.
            source, into = (each.view(f"V{out.shape[-1] * out.itemsize}") for each in (source, out))
        self.call(into.__setitem__, Ellipsis, source)
        return out

    def accumulate(self, total: Array, term: Array) -> None:
        compact = self.compact(total)
        self.add(compact, term, out=compact)
        if compact is not total:
            self.copy(compact, total)

    def compact(self, x: Array) -> Array:
        """`x`, or a copy in scratch where arithmetic on `x` would be slower than making one."""
        return self.copy(x, self.scratch(x)) if in_short_runs(x) else x

    def matmul(self, a: Array, b: Array, out: Array | None = None) -> Array:
        if out is None:
            stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
            out = self.array((*stack, *a.shape[-2:-1], *b.shape[1:][-1:]))
        plain = all(each.ndim <= 2 and each.flags.forc for each in (a, b)) and out.flags.c_contiguous
        if plain and out.size * a.shape[-1] < SMALL_PRODUCT:
            self.call(a.dot, b, out)  # quicker to call than matmul, but it clears `out` first
        elif self.division.blas_threads > 1:
            self.call(np.matmul, a, b, out)
        else:
            if is_worth_turning(a, b):
                b = self.copy(b, self.room(b.shape, "turned"))
            for factors in tiles(a, b, out):
                self.call(np.matmul, *factors)
        return out

    def ones(self, count: int) -> Array:
        return self.constant(np.ones(count))

    def reshape(self, x: Array, shape: Shape) -> Array:
        """Each row's values, in height, width, channel order, as `shape`."""
        if x.ndim > 2:
            flat, ordered = self.features(x.size // self.rows), x.swapaxes(1, 2)
            self.copy(ordered, view(flat, *ordered.shape))
            x = flat
        if len(shape) == 1:
            return x
        maps = self.activations(shape)
        self.copy(view(x, *maps.swapaxes(1, 2).shape), maps.swapaxes(1, 2))
        return maps

    def sum_per_channel(self, x: Array, times: Array | None = None, out: Array | None = None) -> Array:
        """(channels,) sums of x, or of x · times, as products: BLAS adds several times as fast as `np.sum`."""
        x = by_channel(x)
        if times is None:
            by_height = self.matmul(x, self.ones(x.shape[2]))
        else:
            by_height = self.array(x.shape[:2])
            self.call(np.vecdot, x, by_channel(times), by_height)
        return self.matmul(self.ones(len(x)), by_height, out)

    def inner(self, a: Array, b: Array | None = None, out: Array | None = None) -> Array:
        """Σ a·b, or Σ a, as an array without axes."""
        if not a.flags.forc or (b is not None and b.strides != a.strides):
            a, b = self.copy(a) if b is None else self.multiply(a, b), None
        return self.matmul(a.ravel("K"), self.ones(a.size) if b is None else b.ravel("K"), out)

    # What a step reports

    def tally(self, term: Term, factor: float, a: Array, b: Array | None = None) -> None:
        """Count factor · Σ a·b toward a term of the objective, which is kept as a sum over rows."""
        self.inner(a, b, out=self.tallied[len(self.tallies), ...])
        self.tallies.append((term, factor))

    def kink(self, side: Array) -> Array:
        """Mark an array that says which side of a kink each value is on, for the gradient check."""
        self.kinks.append(side)
        return side

    def beats(self, a: Array, b: Array) -> Array:
        """Where a > b, which is a kink. Values that differ only by rounding may swap places without crossing it."""
        if self.division.is_checked:
            self.kink(self.greater(self.subtract(a, b), ROUNDING))
        return self.greater(a, b)

    def sum_over_workers(self, part: Array) -> Array:
        """The sum of `part` over the whole batch, however threads and slices divide it."""
        self.exchanges.append(Exchange(part, self.like(part)))
        self.phases.append([])
        return self.exchanges[-1].total
