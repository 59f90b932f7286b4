"""The kernel of a product: a tile of the result stays in registers while the sum runs, and then meets its epilogue.

Each step of the sum multiplies single values of one operand, read where they lie, by vectors of the other. So the
patches of a convolution are never copied. The vectors that a tile spans, over the whole sum, are a panel.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from nnctl.compiler.cpu.builder import Index, IrBuilder, Value, Variable
from nnctl.compiler.cpu.nests import Body, Loop, Pointers, divided, moved, nest, vector_lanes, vectors_of
from nnctl.compiler.graph import Kernel, View
from nnctl.ops.arrays import CACHE_LINE

PANEL_BYTES = 1 << 19  # of each task's workspace
MOST_TILE_ROWS = 16
IN_FLIGHT = 8  # multiplications that must be independent to keep a core busy
UNROLLED_EPILOGUE = 4  # operations; a longer one becomes a loop over the tile's rows
COMPILING = 200  # what a vector of a tile costs to compile, in multiplications of each step
PACK_AHEAD = 12  # rows of a panel that are prefetched
PACKED_FROM = 3  # tiles that use a panel
FIRST_LEVEL_CACHE, SECOND_LEVEL_CACHE = 1 << 15, 1 << 20
DISTANT_ROWS = 1024  # bytes apart, from which a core does not fetch a tile's next row by itself
PREFETCHING_TERMS = 64  # of a sum, in which there is time to fetch those


class _Tiling(NamedTuple):
    cost: float
    loops: list[Loop]  # over the rows of the result; a tile is one step of each


def _tile_cost(rows: int, vectors: int) -> float:
    """Of one step of the sum, in multiplications. Loads take their share of the core too."""
    return max(rows * vectors, rows + vectors, IN_FLIGHT) + 0.25 * rows + 0.5 * vectors + 1


def _tilings(axes: tuple[Loop, ...], most_rows: int) -> Iterator[list[Loop]]:
    """A tile takes some steps of one axis, and perhaps the whole of those after it."""
    yield list(axes)
    for index, axis in reversed(list(enumerate(axes))):
        for whole in dict.fromkeys((axes[index + 1 :], ())):
            outer = [each for each in axes if each != axis and each not in whole]
            inner = [each._replace(step=each.length) for each in whole]
            for step in range(1, min(axis.length, most_rows // math.prod(each.length for each in whole)) + 1):
                yield [*outer, axis._replace(step=step), *inner]


def _tiles(loops: Sequence[Loop]) -> Iterator[tuple[int, int]]:
    """The rows of each kind of tile, and how many there are of it."""
    steps = [[(loop.step, loop.length // loop.step), (loop.length % loop.step, 1)] for loop in loops]
    for kind in product(*([each for each in options if each[0]] for options in steps)):
        yield math.prod(rows for rows, _ in kind), math.prod(count for _, count in kind)


class _Option(NamedTuple):
    loops: list[Loop]
    cost: float  # of one step of the sum, for all tiles
    kinds: int  # of tile, each with code of its own
    rows: int  # in one tile of each kind


@cache
def _options(outer: tuple[Loop, ...], axes: tuple[Loop, ...], vectors: int, registers: int) -> list[_Option]:
    options = []
    for loops in _tilings(axes, min(MOST_TILE_ROWS, (registers - vectors - 1) // vectors)):
        tiles = list(_tiles([*outer, *loops]))
        cost = sum(count * _tile_cost(rows, vectors) for rows, count in tiles)
        options.append(_Option([*outer, *loops], cost, len(tiles), sum(rows for rows, _ in tiles)))
    return options


def _place(row: Index, tile: dict[int, int]) -> list[Index]:
    """Of a tile's row, along each axis."""
    lengths = list(tile.values())
    return [row // math.prod(lengths[axis + 1 :]) % length if length > 1 else 0 for axis, length in enumerate(lengths)]


def _has_distant_rows(view: View) -> bool:
    """In a result too large to be in cache, such as the wide feature maps that a residual block adds to."""
    distance = min(abs(stride) for stride in view.strides[:-1] if stride) * view.dtype.itemsize
    return distance >= DISTANT_ROWS and view.buffer.nbytes > SECOND_LEVEL_CACHE


class _Product:
    def __init__(self, builder: IrBuilder, kernel: Kernel) -> None:
        self.builder = builder
        self.product, *self.epilogue = kernel.operations
        self.scalars, self.vectors = self.product.reads[:2]
        self.lanes = vector_lanes(builder, kernel)
        *axes, self.columns = (Loop(axis, length) for axis, length in enumerate(kernel.shape))
        self.summed = [each for each in axes if each.axis in self.product.reduced_axes]
        self.rows = [each for each in axes if each not in self.summed and not self.vectors.strides[each.axis]]
        self.stack = [each for each in axes if each not in self.summed and each not in self.rows]
        # Rows that add to overlapping places are kept far apart in time, since a load must wait for such a store.
        sums = [operation.out for operation in kernel.operations if operation.accumulates]
        self.overlapping = [
            each for each in self.rows if any(out.strides[each.axis] < self.columns.length for out in sums)
        ]
        self.rows = [each for each in self.rows if each not in self.overlapping]
        self.written = {operation.out for operation in kernel.operations}
        used = self.written.union(*(operation.reads for operation in self.epilogue))
        self.results = [view for view in kernel.views if view in used]

    def tiling(self, columns: int, panels: int) -> _Tiling:
        """The quickest for panels of this width. The time to compile counts too, which keeps light kernels small."""
        vectors = math.ceil(columns / self.lanes)
        steps = self.builder.calls * panels * math.prod(loop.length for loop in self.stack + self.summed)
        lines = vectors * (1 + len(self.epilogue) * (len(self.epilogue) <= UNROLLED_EPILOGUE) / 2)  # for each row

        options = _options(tuple(self.overlapping), tuple(self.rows), vectors, self.builder.target.registers)
        tilings = (
            _Tiling(steps * each.cost + COMPILING * (each.rows * lines + 10 * each.kinds), each.loops)
            for each in options
        )
        return min(tilings, key=lambda tiling: tiling.cost)

    def tilings(self) -> dict[int, _Tiling]:
        """By the width of a panel: the usual one, and perhaps that of a narrower last one."""
        options = []
        for vectors in range(1, self.builder.target.registers // 5 + 1):
            panels = _tiles([self.columns._replace(step=min(vectors * self.lanes, self.columns.length))])
            options.append({width: self.tiling(width, count) for width, count in panels})
            if vectors * self.lanes >= self.columns.length:
                break
        return min(options, key=lambda option: sum(tiling.cost for tiling in option.values()))

    def emit(self, pointers: Pointers, tasks: int) -> None:
        builder, tilings = self.builder, self.tilings()
        width = max(tilings)
        outer = [*self.stack, self.columns._replace(step=width)]
        all_loops = divided(builder, outer + tilings[width].loops, tasks)
        by_axis = {loop.axis: loop for loop in all_loops}
        for at, lengths in nest(builder, all_loops[: len(outer)], pointers):
            columns = lengths[self.columns.axis]
            rows = [by_axis[loop.axis]._replace(step=loop.step) for loop in tilings[columns].loops]
            panel = self.pack(at, columns) if self.is_worth_packing(columns, rows) else None
            for corner, tile in nest(builder, rows, at):
                self.emit_tile(corner, tile, columns, panel)

    def panel(self, columns: int) -> View:
        """The vectors of one panel, back to back."""
        strides = [0] * len(self.vectors.shape)
        strides[-1], stride = 1, columns + -columns % self.lanes
        for loop in reversed(self.summed):
            strides[loop.axis], stride = stride, stride * loop.length
        return self.vectors._replace(strides=tuple(strides), offset=-1)

    def is_worth_packing(self, columns: int, rows: Sequence[Loop]) -> bool:
        """A large panel whose rows lie far apart would crowd a few sets of the cache, and not be prefetched."""
        size = math.prod(loop.length for loop in self.summed) * (columns + self.lanes) * self.vectors.dtype.itemsize
        is_scattered = any(self.vectors.strides[loop.axis] > 2 * columns for loop in self.summed[-1:])
        uses = math.prod(loop.trips / loop.parts for loop in rows)
        return is_scattered and uses >= PACKED_FROM and FIRST_LEVEL_CACHE / 2 < size <= PANEL_BYTES

    def pack(self, pointers: Pointers, columns: int) -> View:
        builder, panel = self.builder, self.panel(columns)
        for at, _ in nest(builder, self.summed, {self.vectors: pointers[self.vectors], panel: "%workspace"}):
            for start, count in vectors_of(columns, self.lanes):
                here = moved(builder, at, -1, start)
                builder.prefetch(moved(builder, here, self.summed[-1].axis, PACK_AHEAD)[self.vectors])
                builder.store(here[panel], builder.load(here[self.vectors], panel.dtype, self.lanes, count), self.lanes)
        return panel

    def row_pointers(self, pointers: Pointers, tile: dict[int, int], row: Sequence[Index]) -> Pointers:
        for axis, index in zip(tile, row, strict=True):
            pointers = moved(self.builder, pointers, axis, index)
        return pointers

    def emit_tile(self, corner: Pointers, tile: dict[int, int], columns: int, panel: View | None) -> None:
        builder, dtype, lanes = self.builder, self.product.out.dtype, self.lanes
        rows, vectors = list(product(*map(range, tile.values()))), vectors_of(columns, lanes)
        results = {view: corner[view] for view in self.results}
        sums = [[Variable(builder.constant(0, dtype, lanes)) for _ in vectors] for _ in rows]
        source = panel or self.vectors
        operands = {self.scalars: corner[self.scalars], source: "%workspace" if panel else corner[source]}
        for at in self.terms(operands, results, tile, columns):
            loaded = [
                builder.load(builder.offset(at[source], start, dtype.itemsize), dtype, lanes, lanes if panel else count)
                for start, count in vectors
            ]
            for row, row_sums in zip(rows, sums, strict=True):
                pointer = self.row_pointers({self.scalars: at[self.scalars]}, tile, row)[self.scalars]
                scalar = builder.load(pointer, dtype, lanes, 1, stride=0)
                for total, vector in zip(row_sums, loaded, strict=True):
                    total.set(total.get() + scalar * vector)
        for place, values in self.finished_rows(tile, [[total.get() for total in row_sums] for row_sums in sums]):
            at = self.row_pointers(results, tile, place)
            for (start, count), value in zip(vectors, values, strict=True):
                body = Body(builder, at, lanes, start, count)
                body.write(self.product, value)
                body.run(self.epilogue)

    def terms(self, operands: Pointers, results: Pointers, tile: dict[int, int], columns: int) -> Iterator[Pointers]:
        """The steps of the sum. What a long epilogue needs, such as an optimizer's state, is prefetched on the way.

        So are distant rows. That goes a row at a time, since a core stalls when it has too many lines to fetch at once.
        """
        builder, rows = self.builder, math.prod(tile.values())
        moving = {view: at for view, at in results.items() if view.strides[-1] and any(view.strides[:-1])}
        is_long = bool(self.summed) and self.summed[0].length >= PREFETCHING_TERMS
        prefetches = len(self.epilogue) > UNROLLED_EPILOGUE or (is_long and any(map(_has_distant_rows, moving)))
        if not (self.summed and prefetches):
            yield from (at for at, _ in nest(builder, self.summed, operands))
            return
        for row in builder.loop(0, rows):
            for view, pointer in self.row_pointers(moving, tile, _place(row, tile)).items():
                for offset in range(0, columns * view.dtype.itemsize, CACHE_LINE):
                    builder.prefetch(builder.offset(pointer, offset), to_write=view in self.written)
            share = self.summed[0]._replace(parts=rows, part=row)
            yield from (at for at, _ in nest(builder, [share, *self.summed[1:]], operands))

    def finished_rows(
        self, tile: dict[int, int], sums: list[list[Value]]
    ) -> Iterator[tuple[Sequence[Index], list[Value]]]:
        """Each row's place in the tile, and its sums. For a long epilogue they go through memory, in a loop."""
        if len(self.epilogue) <= UNROLLED_EPILOGUE:
            yield from zip(product(*map(range, tile.values())), sums, strict=True)
            return
        builder, like, vectors = self.builder, sums[0][0], len(sums[0])
        size = like.lanes * like.dtype.itemsize
        spilled = builder.allocate(f"[{len(sums) * vectors} x {like.type}]")
        for index, value in enumerate(value for row_sums in sums for value in row_sums):
            builder.store(builder.offset(spilled, index, size), value, like.lanes)
        for row in builder.loop(0, len(sums)):
            pointers = [builder.offset(spilled, row * vectors + vector, size) for vector in range(vectors)]
            yield _place(row, tile), [builder.load(pointer, like.dtype, like.lanes, like.lanes) for pointer in pointers]


def emit_product(builder: IrBuilder, kernel: Kernel, pointers: Pointers, tasks: int) -> None:
    _Product(builder, kernel).emit(pointers, tasks)
