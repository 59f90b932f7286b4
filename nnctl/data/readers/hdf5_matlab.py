"""The classes that MATLAB v7.3 writes into HDF5 as something other than what they mean."""

from collections.abc import Hashable

import h5py
import numpy as np

from nnctl.data.readers.base import Loaded, Stored
from nnctl.data.readers.matlab import DTYPES, from_cells, unreadable_class, without_row_axis
from nnctl.data.readers.sparse import SparseMatrix
from nnctl.ops.arrays import Array, Shape


def matlab_class(member: h5py.HLObject) -> str | None:
    stated = member.attrs.get("MATLAB_class")
    return stated.decode() if isinstance(stated, bytes) else stated


def is_sparse(member: h5py.HLObject) -> bool:
    return isinstance(member, h5py.Group) and "MATLAB_sparse" in member.attrs


def is_matrix(member: h5py.HLObject) -> bool:
    """Whether it holds plain numbers, which are read like any other HDF5 array's."""
    return matlab_class(member) in DTYPES and not is_sparse(member)


def matlab_shape(member: h5py.HLObject) -> Shape:
    """MATLAB stores its arrays with their axes reversed."""
    if is_sparse(member):
        return int(member.attrs["MATLAB_sparse"]), len(member["jc"]) - 1
    if member.attrs.get("MATLAB_empty"):  # it then holds its shape
        return (0,)
    return member.shape[-1:] if matlab_class(member) == "char" else without_row_axis(member.shape[::-1])


def _values(member: h5py.HLObject) -> Array:
    is_text = matlab_class(member) == "char"
    if not isinstance(member, h5py.Dataset) or member.attrs.get("MATLAB_empty"):
        return np.array([], str if is_text else object)
    values: Array = member[...].T
    if not is_text:
        return values
    return np.array([row.astype("<u2").tobytes().decode("utf-16-le", "replace").strip(" \0") for row in values])


def read_matlab(member: h5py.HLObject, name: str, identity: Hashable) -> Stored:
    """A sparse matrix, text or a cell array."""
    kind = matlab_class(member)
    if is_sparse(member):
        from scipy.sparse import csc_array

        parts = tuple(member[key][:] if key in member else np.empty(0) for key in ("data", "ir", "jc"))
        matrix = csc_array(parts, matlab_shape(member), bool if kind == "logical" else None)
        return SparseMatrix(name, identity, matrix)
    if kind == "char":
        return Loaded.of(name, identity, _values(member))
    if kind == "cell":
        file = member.file
        cells = [_values(file[reference]) for reference in _values(member).flat]
        return Loaded.of(name, identity, from_cells(cells, matlab_shape(member), name))
    raise unreadable_class(name, str(kind))
