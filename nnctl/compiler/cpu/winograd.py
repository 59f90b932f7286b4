"""Convolution in fewer multiplications, by Winograd's minimal filtering.

A tile of m outputs under a kernel of k takes only m + k − 1 multiplications if both are first evaluated at as many
points: y = A [(G w) · (B x)]. Along both axes, with m = 4, a 3 x 3 kernel needs a quarter of the multiplications and
a 5 x 5 kernel a sixth. B, G and A are matrices, so the backward pass is made of their transposes.

The axes are n for the batch, i j for tiles, a b within a tile or a kernel, p q for points, c channels and f filters.
"""

import math
from typing import NamedTuple

import numpy as np

from nnctl.ops.arrays import Array
from nnctl.ops.windows import Window, Windows, fold, unfold

TILE = 4
POINTS = (0, 1, -1, 2, -0.5, 0.5, -2)  # and infinity; more of them would cost too much precision
TRANSFORM_COST = 2.0  # of a multiplication in a transform, which moves more memory than one in a large product
FEWEST_TILES = 16  # in a batch, to repay the transforms of the weights


def _tiles(window: Window) -> int:
    return math.ceil(window.output_size / TILE)


def is_quicker(x: Array, weight: Array, windows: Windows) -> bool:
    if len(windows) != 2 or not all(each.stride == each.dilation == 1 and 3 <= each.size <= 5 for each in windows):
        return False
    channels, filters = weight.shape[-2:]
    tiles = math.prod(map(_tiles, windows))
    down, across = (TILE + window.size - 1 for window in windows)
    transforms = down * across * (down + across) * channels + TILE * across * (down + TILE) * filters
    at_points = tiles * (down * across * channels * filters + TRANSFORM_COST * transforms)
    direct = math.prod(window.output_size for window in windows) * weight.size
    return len(x) * tiles >= FEWEST_TILES and at_points < 0.8 * direct


class _Axis(NamedTuple):
    input_tiles: Window
    output_tiles: Window
    inputs: Array  # B: (points, points)
    kernel: Array  # G: (points, kernel size)
    outputs: Array  # Aᵀ: (points, TILE)


def _axis(window: Window, like: Array) -> _Axis:
    points = TILE + window.size - 1

    def evaluation(coefficients: int) -> Array:
        """Of a polynomial at the points. At infinity, that gives its last coefficient."""
        return np.vstack([np.vander(POINTS[: points - 1], coefficients, increasing=True), np.eye(coefficients)[-1]])

    spare = TILE * _tiles(window) - window.output_size
    matrices = np.linalg.inv(evaluation(points)).T, evaluation(window.size), evaluation(TILE)
    return _Axis(
        Window(window.length, points, TILE, window.before, window.after + spare),
        Window(window.output_size, TILE, TILE, 0, spare),
        *(matrix.astype(like.dtype) for matrix in matrices),
    )


def _to_points(tiles: Array, down: Array, across: Array) -> Array:
    halfway = np.einsum("pa,nijabc->nijpbc", down, tiles)
    return np.einsum("qb,nijpbc->npqijc", across, halfway)  # type: ignore[no-any-return]


def _from_points(points: Array, down: Array, across: Array) -> Array:
    halfway = np.einsum("qb,npqijc->nijpbc", across, points)
    return np.einsum("pa,nijpbc->nijabc", down, halfway)  # type: ignore[no-any-return]


def _weight_at_points(weight: Array, down: _Axis, across: _Axis) -> Array:
    halfway = np.einsum("pa,abcf->pbcf", down.kernel, weight)
    return np.einsum("qb,pbcf->pqcf", across.kernel, halfway)  # type: ignore[no-any-return]


def _input_at_points(x: Array, down: _Axis, across: _Axis) -> Array:
    return _to_points(unfold(x, (down.input_tiles, across.input_tiles)), down.inputs, across.inputs)


def convolve(x: Array, weight: Array, windows: Windows) -> Array:
    down, across = (_axis(window, x) for window in windows)
    y = np.einsum("npqijc,pqcf->npqijf", _input_at_points(x, down, across), _weight_at_points(weight, down, across))
    return fold(_from_points(y, down.outputs, across.outputs), (down.output_tiles, across.output_tiles))


def convolve_backward(dy: Array, x: Array, weight: Array, windows: Windows) -> tuple[Array, Array]:
    """The input is transformed again: that is quicker than fetching the forward pass's larger copy from memory."""
    down, across = (_axis(window, x) for window in windows)
    dy = _to_points(unfold(dy, (down.output_tiles, across.output_tiles)), down.outputs, across.outputs)

    d_weight = np.einsum("npqijc,npqijf->pqcf", _input_at_points(x, down, across), dy)
    d_weight = np.einsum("qb,pqcf->pbcf", across.kernel, d_weight)
    d_weight = np.einsum("pa,pbcf->abcf", down.kernel, d_weight)

    dx = np.einsum("npqijf,pqcf->npqijc", dy, _weight_at_points(weight, down, across))
    return fold(_from_points(dx, down.inputs, across.inputs), (down.input_tiles, across.input_tiles)), d_weight
