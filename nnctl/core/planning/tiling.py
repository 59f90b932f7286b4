"""Thin matrix products in tiles.

BLAS copies both factors into a packed form first, which a thin product does too little work to repay.
With AVX-512, OpenBLAS multiplies small enough matrices where they lie, up to twice as fast.
"""

from collections.abc import Iterator
from functools import cache

from threadpoolctl import threadpool_info

from nnctl.core.arrays import Array, view

UNPACKED = 1_000_000  # multiplications, up to which OpenBLAS does so
WORTH_A_CALL = 1 << 17  # multiplications
THIN, LONGEST_SUM = 64, 1024
COLUMNS, ROW_GROUP = 32, 12  # what its kernel holds in registers
# Where both factors lie along the sum, another kernel takes inner products: only so many, and best if they are long.
MOST_INNER_PRODUCTS, SHORTEST_INNER_PRODUCT, PACKING_PAYS = 1200, 96, 320


@cache
def blas_skips_packing() -> bool:
    return any(pool.get("architecture") in ("SkylakeX", "Cooperlake", "SapphireRapids") for pool in threadpool_info())


def is_worth_turning(a: Array, b: Array) -> bool:
    """Whether a copy of a transposed `b` pays: short sums are quick only along its rows, and `a` has many rows."""
    if a.ndim != 2 or b.ndim != 2 or b.strides[1] == b.itemsize:
        return False
    return a.shape[1] <= THIN and len(a) >= 4 * THIN and b.shape[1] >= COLUMNS and blas_skips_packing()


def _tile_shape(a: Array, b: Array) -> tuple[int, int]:
    """The rows and columns of the result that one call should make."""
    rows, inner, columns = *a.shape[-2:], b.shape[-1]
    width = min(columns, COLUMNS)
    if b.strides[-1] == b.itemsize:
        if rows * inner * columns > UNPACKED and min(rows, inner, columns) <= THIN and inner <= LONGEST_SUM:
            most_rows = UNPACKED // (inner * width)
            height = rows if rows <= most_rows else most_rows // ROW_GROUP * ROW_GROUP
            return height, width * max(1, WORTH_A_CALL // (rows * inner * width))
    elif a.strides[-1] == a.itemsize and SHORTEST_INNER_PRODUCT <= inner <= 2 * LONGEST_SUM:
        most = min(MOST_INNER_PRODUCTS, UNPACKED // inner)
        if rows * columns > most and (max(rows, columns) <= PACKING_PAYS or columns <= COLUMNS):
            return most // width // 8 * 8, width
    return rows, columns


def _runs(length: int, tile: int) -> Iterator[tuple[slice, int]]:
    """The whole tiles, and then the rest as one."""
    whole = length // tile * tile
    if whole:
        yield slice(0, whole), tile
    if whole < length:
        yield slice(whole, length), length - whole


def tiles(a: Array, b: Array, out: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Batched products, over (column tiles, row tiles), that together make a @ b."""
    if min(a.ndim, b.ndim) < 2 or out.strides[-1] != out.itemsize or not blas_skips_packing():
        yield a, b, out
        return
    inner, (tile_rows, tile_columns) = a.shape[-1], _tile_shape(a, b)
    for down, height in _runs(a.shape[-2], tile_rows):
        for across, width in _runs(b.shape[-1], tile_columns):
            left = view(a[..., down, :], *a.shape[:-2], 1, -1, height, inner)
            right = view(b[..., across], *b.shape[:-2], 1, inner, -1, width).swapaxes(-2, -3).swapaxes(-3, -4)
            result = view(out[..., down, across], *out.shape[:-2], left.shape[-3], height, -1, width)
            yield left, right, result.swapaxes(-2, -3).swapaxes(-3, -4)
