"""MATLAB files up to v7, and what MATLAB's classes mean. v7.3 is HDF5."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnctl.data.readers.base import ArrayFile, Loaded, Stored, file_identity, reporting
from nnctl.data.readers.sparse import SparseMatrix
from nnctl.errors import InputError
from nnctl.ops.arrays import Array, Shape

INTEGERS = {f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
DTYPES = {"double": "float64", "single": "float32", "logical": "bool", **INTEGERS}


def without_row_axis(shape: Shape) -> Shape:
    """MATLAB has no vectors, and keeps a list of n labels as 1 x n as often as n x 1."""
    return shape[1:] if len(shape) == 2 and shape[0] == 1 else shape


def unreadable_class(name: str, matlab_class: str) -> InputError:
    return InputError(
        f"{name} is a MATLAB {matlab_class}, which is not read; save numbers as a matrix, "
        "text as a cell array (cellstr), a struct's fields with save -struct, or a table with writetable"
    )


def from_cells(cells: Sequence[Array], shape: Shape, name: str) -> Array:
    """A cell array of this shape, in which each cell is a text, or all are matrices of one size."""
    if all(cell.dtype.kind == "U" and cell.size <= 1 for cell in cells):
        return np.array([cell.item() if cell.size else "" for cell in cells]).reshape(shape)
    if all(cell.dtype.kind in "biuf" and cell.shape == cells[0].shape for cell in cells):
        return np.stack(cells).reshape(*shape[:1], *(size for size in shape[1:] + cells[0].shape if size != 1))
    raise InputError(f"{name} is a cell array whose cells differ in size or class; save it as one matrix (cell2mat)")


class MatFile(ArrayFile):
    """Its arrays are at most 2 GB, and are read whole."""

    def __init__(self, path: Path, version: int) -> None:
        from scipy.io import whosmat

        self._path = path
        self._version = version
        with reporting(path, Exception):
            super().__init__(path, {key: (without_row_axis(shape), kind) for key, shape, kind in whosmat(path)})

    def stored(self, key: str) -> Stored:
        from scipy.io import loadmat
        from scipy.sparse import issparse

        name = f"{key} in {self._path}"
        identity = file_identity(self._path), key
        matlab_class = self.types[key]
        if matlab_class not in (*DTYPES, "char", "cell", "sparse"):
            raise unreadable_class(name, matlab_class)
        with reporting(self._path, Exception):
            values = loadmat(self._path, variable_names=[key])[key]
        # MATLAB stores whole numbers in the smallest type that holds them. Format 1 kept that type.
        if matlab_class in DTYPES and values.dtype.kind != "c" and self._version > 1:
            values = values.astype(DTYPES[matlab_class], copy=False)
        if issparse(values) and values.shape[0] > 1:
            return SparseMatrix(name, identity, values)
        values = values.toarray() if issparse(values) else values
        if matlab_class == "cell" and values.size:
            values = from_cells(list(map(np.asarray, values.flat)), self.shapes[key], name)
        if values.dtype.kind == "U":  # a matrix of characters, padded with spaces
            values = np.strings.strip(values)
        return Loaded.of(name, identity, values.reshape(without_row_axis(values.shape)))
