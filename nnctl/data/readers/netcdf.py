"""Classic netCDF files. netCDF-4 is HDF5."""

from pathlib import Path
from typing import Any

import numpy as np

from nnctl.data.readers.base import ArrayFile, Stored, file_identity, reporting
from nnctl.data.readers.packing import DEFAULT_FILL, unpacking
from nnctl.ops.arrays import Array, Shape


def _shape_and_type(values: Array) -> tuple[Shape, np.dtype[Any]]:
    is_text = values.dtype.kind == "S" and values.ndim == 2  # a row of characters
    return (values.shape[:1], np.dtype(f"S{values.shape[1]}")) if is_text else (values.shape, values.dtype)


class _Variable(Stored):
    """It keeps no view of the mapped file, which could then not be closed."""

    def __init__(self, file: Any, key: str, path: Path) -> None:
        shape, self._stored_type = _shape_and_type(file.variables[key].data)
        super().__init__(f"{key} in {path}", (file_identity(path), key), shape, self._stored_type)
        self._file = file
        self._key = key

    def read(self, rows: slice) -> Array:
        block = np.array(self._file.variables[self._key].data[rows])
        return block.view(self._stored_type).reshape(-1, *self.shape[1:])


class NetcdfFile(ArrayFile):
    def __init__(self, path: Path) -> None:
        from scipy.io import netcdf_file

        self._path = path
        with reporting(path, ValueError, TypeError, IndexError, KeyError):
            self._file = netcdf_file(path)
        super().__init__(path, {key: _shape_and_type(each.data) for key, each in self._file.variables.items()})

    def stored(self, key: str) -> Stored:
        variable = _Variable(self._file, key, self._path)
        default = {"_FillValue": DEFAULT_FILL} if variable.dtype.kind == "f" else {}
        return unpacking(variable, default | self._file.variables[key]._attributes)
