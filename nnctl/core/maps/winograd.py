"""Convolution in fewer multiplications, by Winograd's minimal filtering.

A tile of m outputs under a kernel of k takes only m + k − 1 multiplications if both are first carried to as many
points: z = A [(G w) · (B x)]. Along both axes, with m = 4, a 3 x 3 kernel needs a quarter of the multiplications
and a 5 x 5 kernel a sixth. B, G and A are matrices, so the backward pass is made of their transposes.

One band of tiles goes through all of this at a time, so that its values stay in cache. At the points, a band is
(points down, channels, points across, rows), with the points across in the order (strip, point, tile).
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from nnctl.core.arrays import Array, view
from nnctl.core.maps.windows import Slide
from nnctl.core.planning.plan import Backward, Plan

TILE = 4
POINTS = (0, 1, -1, 2, -0.5, 0.5, -2)  # and infinity; more of them would cost too much precision
STRIP = 8  # tiles side by side that make one product
LONGEST_SIDE = 1024  # B and A are planned as whole matrices
# Both ways take as long at about so many multiplications for each value transformed, and columns in a product.
WORTH, FEWEST_COLUMNS = 68, 48
VECTOR = 16  # with fewer rows, a transform takes as long as with these


def is_quicker(slides: tuple[Slide, Slide], channels: int, filters: int, rows: int) -> bool:
    """Whether the multiplications saved repay the transforms."""
    if not all(
        each.stride == 1 and 3 <= each.window <= 5 and each.before < each.window and each.length <= LONGEST_SIDE
        for each in slides
    ):
        return False
    tiles = math.prod(-(-each.stops // TILE) for each in slides)
    multiplications = math.prod(each.window * each.stops for each in slides) * channels * filters  # in plain sums
    transformed = tiles * TILE**2 * (channels + filters)  # values
    return tiles * rows >= FEWEST_COLUMNS and multiplications / transformed * min(rows / VECTOR, 1) >= WORTH


@dataclass(frozen=True)
class _Axis:
    strips: int
    points: int  # of a tile
    tiles: int  # in a strip
    inputs: Array  # B: (the points of all tiles, input length)
    outputs: Array  # Aᵀ: (the points of all tiles, output length)
    kernel: Array  # G: (points, window)


def _powers(points: int, count: int) -> Array:
    """Evaluates a polynomial of `count` coefficients at the points. At infinity, that gives the last one."""
    return np.vstack([np.vander(POINTS[: points - 1], count, increasing=True), np.eye(count)[-1]])


@cache
def _axis(slide: Slide, most_tiles: int) -> _Axis:
    points, count = TILE + slide.window - 1, -(-slide.stops // TILE)
    strips = -(-count // most_tiles)
    tiles = -(-count // strips)
    interpolation = np.linalg.inv(_powers(points, points))
    interpolation[np.abs(interpolation) < 1e-12] = 0
    inputs, outputs = np.zeros((2, strips, points, tiles, count * TILE + points))
    for index in range(count):
        (strip, tile), start = divmod(index, tiles), index * TILE
        inputs[strip, :, tile, start : start + points] = interpolation.T
        outputs[strip, :, tile, start : start + TILE] = _powers(points, TILE)
    inputs, outputs = (each.reshape(strips * points * tiles, -1) for each in (inputs, outputs))
    unpadded = inputs[:, slide.before : slide.before + slide.length]
    return _Axis(strips, points, tiles, unpadded, outputs[:, : slide.stops], _powers(points, slide.window))


def _reach(matrix: Array) -> slice:
    """The columns that are not zero."""
    first, last = np.flatnonzero(matrix.any(axis=0))[[0, -1]]
    return slice(first, last + 1)


def _down(plan: Plan, matrix: Array, x: Array, out: Array) -> Array:
    plan.matmul(plan.constant(np.ascontiguousarray(matrix)), view(x, len(x), -1), view(out, len(out), -1))
    return out


def _across(plan: Plan, matrix: Array, strip: int, x: Array, out: Array) -> Array:
    """Each `strip` of the matrix's rows reads only a few columns of `x`."""
    for start in range(0, len(matrix), strip):
        rows = slice(start, start + strip)
        columns = _reach(matrix[rows])
        plan.matmul(plan.constant(np.ascontiguousarray(matrix[rows, columns])), x[:, :, columns], out[:, :, rows])
    return out


class _Bands:
    def __init__(self, plan: Plan, slides: tuple[Slide, Slide]) -> None:
        self._plan, self.down, self.across = plan, _axis(slides[0], 1), _axis(slides[1], STRIP)
        self.each = [slice(band * self.down.points, (band + 1) * self.down.points) for band in range(self.down.strips)]

    def shape(self, height: int, channels: int) -> tuple[int, int, int, int]:
        return height, channels, len(self.across.inputs), self._plan.rows

    def matrices(self, band: Array) -> Array:
        """(points down, points across, strips, channels, tiles · rows)"""
        return view(band, *band.shape[:2], self.across.strips, self.across.points, -1).transpose(0, 3, 2, 1, 4)

    def to_points(self, maps: Array, down: Array, across: Array, out: Array) -> Array:
        maps, down = maps[_reach(down)], down[:, _reach(down)]
        halfway = self._plan.room(self.shape(*maps.shape[:2]), "halfway")
        _across(self._plan, across, self.across.points * self.across.tiles, maps, halfway)
        return self.matrices(_down(self._plan, down, halfway, out))

    def from_points(self, points: Array, down: Array, across: Array, out: Array) -> None:
        points, down = points[_reach(down.T)], down[_reach(down.T)]
        halfway = _down(self._plan, down.T, points, self._plan.room(self.shape(*out.shape[:2]), "halfway"))
        _across(self._plan, across.T, TILE * self.across.tiles, halfway, out)


def correlate_at_points(
    plan: Plan, x: Array, w: Array, slides: tuple[Slide, Slide], dw: Array | None, *, propagates: bool
) -> tuple[Array, Backward]:
    """Maps `x` with (patch, filters) weights. The backward pass fills `dw`, if given."""
    bands, channels, filters = _Bands(plan, slides), x.shape[1], w.shape[1]
    down, across = bands.down, bands.across
    kernel = np.kron(down.kernel, across.kernel)  # G along both axes
    w_points = plan.matmul(plan.constant(kernel), view(w, kernel.shape[1], -1))
    w_points = view(w_points, down.points, across.points, 1, channels, filters)
    x_points = plan.array(bands.shape(len(down.inputs), channels))
    z_points = plan.room(bands.shape(down.points, filters), "band")
    z = plan.array((slides[0].stops, filters, slides[1].stops, plan.rows))
    for band in bands.each:
        inputs, rows = bands.to_points(x, down.inputs[band], across.inputs, x_points[band]), _reach(down.outputs[band])
        plan.matmul(w_points.mT, inputs, out=bands.matrices(z_points))
        bands.from_points(z_points, down.outputs[band, rows], across.outputs, z[rows])

    def backward(dz: Array) -> Array:
        dx = plan.like(x) if propagates else dz
        shares = plan.room((down.points, across.points, down.strips, across.strips, channels, filters), "shares")
        # A row of dx is complete once no later band reaches it.
        edges = [0, *(_reach(down.inputs[band]).start for band in bands.each[1:]), len(x)]
        for index, band in enumerate(bands.each):
            # The room of z_points, and then of x_points and w_points, is free to hold their gradients.
            gradients = bands.to_points(dz, down.outputs[band], across.outputs, z_points)
            inputs, rows = bands.matrices(x_points[band]), slice(edges[index], edges[index + 1])
            if dw is not None:
                plan.matmul(inputs, gradients.mT, out=shares[:, :, index])
            if propagates:
                plan.matmul(w_points, gradients, out=inputs)
                if rows.start < rows.stop:
                    bands.from_points(x_points, down.inputs[:, rows], across.inputs, dx[rows])
        if dw is not None:
            shares = view(shares, len(kernel), -1, channels * filters)
            dw_points = plan.matmul(plan.ones(shares.shape[1]), shares, view(w_points, len(kernel), -1))
            _down(plan, kernel.T, dw_points, view(dw, kernel.shape[1], -1))
        return dx

    return z, backward
