"""Reading HDF5 files, and refusing those that h5py would misread in silence."""

import importlib.util
import math
from collections.abc import Iterator
from pathlib import Path

import h5py
from pydantic import TypeAdapter

from nnctl.core.arrays import Array, Shape
from nnctl.data.readers.base import ArrayFile, Stored, file_identity, reporting, without_row_axis
from nnctl.data.tables.schema import SCHEMA_ATTRIBUTE, Schema
from nnctl.errors import InputError


class Hdf5File(ArrayFile):
    def __init__(self, path: Path) -> None:
        self.path, self._broken_links = path, dict[str, str]()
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
            self._datasets = dict(self._walk(self._file, "", [self._file]))
            super().__init__(
                path, {key: (_shape(each), each.dtype) for key, each in self._datasets.items()}, self._broken_links
            )

    def _walk(self, group: h5py.Group, prefix: str, parents: list[h5py.Group]) -> Iterator[tuple[str, h5py.Dataset]]:
        if "pandas_type" in group.attrs:
            raise InputError(
                f"{self.path} is a pandas store, not plain arrays; "
                "load it with pandas and save its values with h5py, as train/x and train/y"
            )
        if {"model_config", "keras_version"} & set(group.attrs):
            raise InputError(f"{self.path} is a Keras model, not a data set; give the file that holds the data")
        for name in group:
            member = group.get(name) if name != "#refs#" else group  # MATLAB's own bookkeeping
            if member is None:
                link = group.get(name, getlink=True)
                self._broken_links[prefix + name] = getattr(link, "filename", link.path)
            elif isinstance(member, h5py.Dataset) and member.shape:
                yield prefix + name, member
            elif isinstance(member, h5py.Group) and member not in parents:
                yield from self._walk(member, f"{prefix}{name}/", [*parents, member])

    def column(self, key: str) -> Stored:
        with reporting(self.path, RuntimeError, KeyError, ValueError, TypeError):
            return Hdf5Column(self._datasets[key], f"{key} in {self.path}")


def _is_matlab(dataset: h5py.Dataset) -> bool:
    """MATLAB stores its arrays with their axes reversed."""
    return "MATLAB_class" in dataset.attrs


def _shape(dataset: h5py.Dataset) -> Shape:
    return without_row_axis(dataset.shape[::-1]) if _is_matlab(dataset) else tuple(dataset.shape)


class Hdf5Column(Stored):
    def __init__(self, dataset: h5py.Dataset, name: str) -> None:
        identity = file_identity(dataset.file.filename), h5py.h5o.get_info(dataset.id).addr
        super().__init__(name, identity, _shape(dataset), dataset.dtype)
        if self.dtype.kind == "O" and not h5py.check_string_dtype(dataset.dtype):
            raise InputError(
                f"{self} holds rows of different lengths, or references; only plain numbers and text are read"
            )
        self._dataset, self._reversed = dataset, _is_matlab(dataset) and len(self.shape) > 1
        self._check_filters()
        self._check_written()
        chunk = (dataset.chunks or (1,))[:: -1 if self._reversed else 1]
        reads_in_part = not self._filters() and chunk[1:] == self.shape[1:]
        self.chunk_rows = 1 if reads_in_part else chunk[0]
        if stored := dataset.attrs.get(SCHEMA_ATTRIBUTE):
            self.schema = TypeAdapter(Schema).validate_json(stored)

    def read(self, rows: slice) -> Array:
        with reporting(self):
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

    def _check_written(self) -> None:
        """HDF5 fills what was never written, or has gone missing, with zeros."""
        dataset = self._dataset
        if dataset.is_virtual:
            self._check_virtual_sources()
        elif not dataset.id.get_storage_size():
            raise InputError(f"{self} was created but never written; it would read as zeros")
        elif dataset.chunks:
            needed = math.prod(-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
            if (written := dataset.id.get_num_chunks()) < needed:
                raise InputError(
                    f"{self} was only partly written ({written} of {needed} chunks); the rest would read as zeros"
                )

    def _check_virtual_sources(self) -> None:
        own, covered = Path(self._dataset.file.filename), 0
        for source in self._dataset.virtual_sources():
            name = own.name if source.file_name == "." else source.file_name
            # HDF5 looks beside the virtual file, then from the working folder.
            places = (own.parent / name, own.parent / Path(name).name, Path(name))
            path = next((place for place in places if place.exists()), None)
            if path is None:
                raise InputError(f"{self} is virtual, and its source file {name} is missing")
            if source.dset_name.strip("/") not in Hdf5File(path).shapes:
                raise InputError(f"{self} is virtual, and its source {source.dset_name} is missing from {path}")
            covered += source.vspace.get_select_npoints()
        if covered < self._dataset.size:
            raise InputError(f"{self} is virtual, and part of it has no source; that part would read as zeros")
