"""Several targets of a table, of which some are categories."""

import zlib
from collections.abc import Mapping

import numpy as np

from nnctl.data.lazy_arrays import Coded, LazyArray, Named
from nnctl.ops.arrays import Array


class TargetColumns:
    """Its rows only serve to tell data apart. There a label is its checksum, which is the same in every file."""

    def __init__(self, columns: Mapping[str, LazyArray], source: str) -> None:
        self.columns = {name: Named(column, f"column {name} in {source}") for name, column in columns.items()}
        self.origin = source
        self.shape = (next(iter(columns.values())).shape[0], len(columns))
        self.dtype = np.dtype(np.float64)
        self._name = f"columns {', '.join(columns)} in {source}"
        self._values = [_as_numbers(column) for column in columns.values()]

    def __str__(self) -> str:
        return self._name

    def __getitem__(self, rows: slice) -> Array:
        return np.column_stack([values[rows] for values in self._values]).astype(self.dtype)


def _as_numbers(column: LazyArray) -> Array:
    if not isinstance(column, Coded):
        return column[:]
    return np.asarray(np.array(list(map(zlib.crc32, column.texts.tolist())), np.uint32)[column.codes])
