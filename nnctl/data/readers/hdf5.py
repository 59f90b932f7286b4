"""Reading HDF5 files, and refusing those that h5py would misread in silence."""

import importlib.util
from collections import ChainMap
from collections.abc import Hashable, Iterator
from pathlib import Path

import h5py
import numpy as np
from pydantic import TypeAdapter

from nnctl.data.native import FORMAT, FORMAT_ATTRIBUTE
from nnctl.data.readers.base import READER_VERSION, ArrayFile, Stored, file_identity, reporting
from nnctl.data.readers.hdf5_matlab import is_matrix, is_sparse, matlab_class, matlab_shape, read_matlab
from nnctl.data.readers.hdf5_storage import check_written
from nnctl.data.readers.matlab import without_row_axis
from nnctl.data.readers.packing import DEFAULT_FILL, unpacking
from nnctl.data.tables.schema import SCHEMA_ATTRIBUTE, Schema
from nnctl.errors import InputError
from nnctl.ops.arrays import Array, Shape

BOOKKEEPING = ("#refs#", "#subsystem#", "_i_")  # how the groups begin that MATLAB and PyTables keep for themselves
BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"


class Hdf5File(ArrayFile):
    def __init__(self, path: Path, version: int = READER_VERSION) -> None:
        self.path = path
        self._as_stored = version == 1  # format 1 read packed numbers and MATLAB's characters so
        self._broken_links: dict[str, str] = {}
        with reporting(path, RuntimeError, KeyError, ValueError, TypeError, AttributeError):
            try:
                # Whole chunks are read once each, so a cache of them would only cost memory.
                self._file = h5py.File(path, "r", rdcc_nbytes=0)
            except OSError as error:
                if isinstance(error, BlockingIOError) or "already open for write" in str(error):
                    raise InputError(
                        f"{path} is locked by a program that is writing it; wait for that to finish"
                    ) from None
                raise
            _check_format(self._file, path)
            self._members = dict(self._walk(self._file, "", [self._file]))
            arrays = {key: self._shape_and_type(member) for key, member in self._members.items()}
            super().__init__(path, arrays, self._broken_links)
            self.has_schema = any(SCHEMA_ATTRIBUTE in member.attrs for member in self._members.values())

    def _walk(self, group: h5py.Group, prefix: str, parents: list[h5py.Group]) -> Iterator[tuple[str, h5py.HLObject]]:
        if "pandas_type" in group.attrs:
            raise InputError(
                f"{self.path} is a pandas store, not plain arrays; "
                "load it with pandas and save its values with h5py, as train/x and train/y"
            )
        if {"model_config", "keras_version"} & set(group.attrs):
            raise InputError(f"{self.path} is a Keras model, not a data set; give the file that holds the data")
        for name in group:
            member = group.get(name)
            if member is None:
                link = group.get(name, getlink=True)
                self._broken_links[prefix + name] = getattr(link, "filename", link.path)
            elif _is_array(member):
                yield prefix + name, member
            elif isinstance(member, h5py.Group) and member not in parents and not name.startswith(BOOKKEEPING):
                yield from self._walk(member, f"{prefix}{name}/", [*parents, member])

    def _needs_decoding(self, member: h5py.HLObject) -> bool:
        is_numbers = is_matrix(member) or (self._as_stored and isinstance(member, h5py.Dataset))
        return bool(matlab_class(member)) and not is_numbers

    def _shape_and_type(self, member: h5py.HLObject) -> tuple[Shape, object]:
        if self._needs_decoding(member):
            return matlab_shape(member), "sparse" if is_sparse(member) else matlab_class(member)
        return _shape(member), member.dtype

    def stored(self, key: str) -> Stored:
        member = self._members[key]
        name = f"{key} in {self.path}"
        with reporting(self.path, RuntimeError, KeyError, ValueError, TypeError):
            if self._needs_decoding(member):
                return read_matlab(member, name, _identity(member))
            column = Hdf5Column(member, name)
            if self._as_stored:
                return column
            if matlab_class(member) == "logical":
                column.dtype = np.dtype(bool)
            has_default_fill = column.dtype.kind == "f" and member.fillvalue == np.float32(DEFAULT_FILL)
            return unpacking(column, ChainMap(member.attrs, {"_FillValue": DEFAULT_FILL} if has_default_fill else {}))


def _check_format(file: h5py.File, path: Path) -> None:
    if (version := int(file.attrs.get(FORMAT_ATTRIBUTE, 1))) > FORMAT:
        raise InputError(f"{path} has the newer format {version}, and this nnctl reads up to {FORMAT}; upgrade nnctl")


def _is_array(member: h5py.HLObject) -> bool:
    if not isinstance(member, h5py.Dataset):
        return is_sparse(member)
    name = member.attrs.get("NAME")
    return bool(member.shape) and not (isinstance(name, bytes) and name.startswith(BARE_DIMENSION))


def _identity(member: h5py.HLObject) -> Hashable:
    return file_identity(member.file.filename), h5py.h5o.get_info(member.id).addr


def _shape(dataset: h5py.Dataset) -> Shape:
    """MATLAB stores its arrays with their axes reversed."""
    return without_row_axis(dataset.shape[::-1]) if matlab_class(dataset) else tuple(dataset.shape)


def _has_bit_fields(dataset: h5py.Dataset) -> bool:
    """As PyTables writes a table's booleans. h5py cannot convert them, but they are bytes of 0 and 1 already."""
    is_flat_table = dataset.dtype.names and dataset.ndim == 1 and not dataset.dtype.hasobject
    return bool(is_flat_table and dataset.id.get_type().detect_class(h5py.h5t.BITFIELD))


def _unconverted(dataset: h5py.Dataset, rows: slice) -> Array:
    start, stop, _ = rows.indices(len(dataset))
    block = np.empty(stop - start, dataset.dtype)
    selection = dataset.id.get_space()
    selection.select_hyperslab((start,), block.shape)
    dataset.id.read(h5py.h5s.create_simple(block.shape), selection, block, dataset.id.get_type())
    return block


class Hdf5Column(Stored):
    def __init__(self, dataset: h5py.Dataset, name: str) -> None:
        super().__init__(name, _identity(dataset), _shape(dataset), dataset.dtype)
        if self.dtype.kind == "O" and not h5py.check_string_dtype(dataset.dtype):
            raise InputError(
                f"{self} holds rows of different lengths, or references; only plain numbers and text are read"
            )
        self._dataset = dataset
        self._reversed = bool(matlab_class(dataset)) and len(self.shape) > 1
        self._check_filters()
        check_written(dataset, name)
        chunk = (dataset.chunks or (1,))[:: -1 if self._reversed else 1]
        reads_in_part = not self._filters() and chunk[1:] == self.shape[1:]
        self.chunk_rows = 1 if reads_in_part else chunk[0]
        if stored := dataset.attrs.get(SCHEMA_ATTRIBUTE):
            self.schema = TypeAdapter(Schema).validate_json(stored)

    def read(self, rows: slice) -> Array:
        with reporting(self):
            if self.dtype.names and _has_bit_fields(self._dataset):
                return _unconverted(self._dataset, rows)
            block: Array = self._dataset[..., rows].T if self._reversed else self._dataset[rows]
        return block.reshape(-1, *self.shape[1:])

    def _filters(self) -> dict[int, str]:
        properties = self._dataset.id.get_create_plist()
        filters = map(properties.get_filter, range(properties.get_nfilters()))
        return {code: name.decode(errors="replace") for code, _, _, name in filters}

    def _check_filters(self) -> None:
        for code, name in self._filters().items():
            if not h5py.h5z.filter_avail(code) and importlib.util.find_spec("hdf5plugin"):
                import hdf5plugin  # noqa: F401 (importing it registers its filters)
            if not h5py.h5z.filter_avail(code):
                raise InputError(
                    f"{self} is compressed with the plug-in filter {name or 'number'} ({code}), "
                    "which needs the package hdf5plugin: pip install hdf5plugin"
                )
