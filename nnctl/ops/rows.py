"""Reading and writing a table's rows by index. Nothing checks the indices: they must lie in the table."""

from typing import NamedTuple

import numpy as np

from nnctl.ops.arrays import Array
from nnctl.ops.dispatch import primitive


@primitive
def take_rows(indices: Array, table: Array) -> Array:
    """table[indices], a gather."""
    return table.take(indices, axis=0)


@primitive
def sum_rows(indices: Array, table: Array, weights: Array) -> Array:
    """Σ weights · table[indices] for each row of (batch, indices), a weighted bag."""
    return np.asarray((weights[:, None] @ table.take(indices, axis=0))[:, 0])


@primitive
def put_rows(indices: Array, table: Array, rows: Array) -> None:
    """table[indices] = rows, a scatter. Where an index comes twice, so must its row."""
    table[indices] = rows


@primitive
def add_rows(indices: Array, table: Array, rows: Array) -> None:
    """table[indices] += rows, a scatter-add. An index may come many times."""
    np.add.at(table, indices, rows)


class SparseGradient(NamedTuple):
    """Of a table from which `indices` were taken: one row for each of them."""

    indices: Array
    rows: Array


def add_gradient(total: Array, gradient: Array | SparseGradient) -> None:
    if isinstance(gradient, SparseGradient):
        add_rows(gradient.indices, total, gradient.rows)
    else:
        total += gradient
