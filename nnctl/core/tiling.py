"""Thin matrix products in tiles.

BLAS copies both factors into a packed form first, which a thin product does too little work to repay.
With AVX-512, OpenBLAS multiplies small enough matrices where they lie, a fifth to a half faster.
"""

from collections.abc import Iterator
from functools import cache

from threadpoolctl import threadpool_info

from nnctl.core.arrays import Array, view

UNPACKED = 1_000_000  # multiplications, up to which OpenBLAS does so
THIN, LONGEST_SUM = 64, 1024
COLUMNS, ROW_GROUP = 32, 12  # what its kernel holds in registers


@cache
def blas_skips_packing() -> bool:
    return any(pool.get("architecture") in ("SkylakeX", "Cooperlake", "SapphireRapids") for pool in threadpool_info())


def gains_from_tiles(a: Array, b: Array) -> bool:
    if min(a.ndim, b.ndim) < 2:
        return False
    rows, inner, columns = *a.shape[-2:], b.shape[-1]
    return (
        rows * inner * columns > UNPACKED
        and min(rows, inner, columns) <= THIN
        and inner <= LONGEST_SUM
        and blas_skips_packing()
    )


def _runs(length: int, tile: int) -> Iterator[tuple[slice, int]]:
    """The whole tiles, and then the rest as one."""
    whole = length // tile * tile
    if whole:
        yield slice(0, whole), tile
    if whole < length:
        yield slice(whole, length), length - whole


def tiles(a: Array, b: Array, out: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Batched products, over (column tiles, row tiles), that together make a @ b."""
    rows, inner, columns = *a.shape[-2:], b.shape[-1]
    most_rows = UNPACKED // (inner * min(columns, COLUMNS))
    for down, height in _runs(rows, rows if rows <= most_rows else most_rows // ROW_GROUP * ROW_GROUP):
        for across, width in _runs(columns, COLUMNS):
            left = view(a[..., down, :], *a.shape[:-2], 1, -1, height, inner)
            right = view(b[..., across], *b.shape[:-2], 1, inner, -1, width).swapaxes(-2, -3).swapaxes(-3, -4)
            result = view(out[..., down, across], *out.shape[:-2], left.shape[-3], height, -1, width)
            yield left, right, result.swapaxes(-2, -3).swapaxes(-3, -4)
