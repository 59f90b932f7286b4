"""Rows stored flat or with their channels first, read as height x width x channels."""

import math

import numpy as np

from nnctl.data.lazy_arrays import LazyArray, chunk_rows
from nnctl.errors import InputError
from nnctl.ops.arrays import Array, Shape, describe_shape


def looks_channels_first(stored: Shape) -> bool:
    return stored[0] <= 4 < stored[-1]


class Arranged:
    def __init__(self, array: LazyArray, stored: Shape, *, channels_first: bool) -> None:
        if math.prod(stored) != math.prod(array.shape[1:]):
            raise InputError(
                f"a row of {describe_shape(stored)} has {math.prod(stored)} values, "
                f"but those of {array} are {describe_shape(array.shape[1:])}",
                ("data", "shape"),
            )
        self.source = array
        self._stored = stored
        self._moves = channels_first and len(stored) > 1
        self.shape = (array.shape[0], *(stored[1:] + stored[:1] if self._moves else stored))
        self.dtype, self.chunk_rows = array.dtype, chunk_rows(array)

    def __str__(self) -> str:
        return str(self.source)

    def __getitem__(self, rows: slice) -> Array:
        block = self.source[rows].reshape(-1, *self._stored)
        return np.ascontiguousarray(np.moveaxis(block, 1, -1)) if self._moves else block
