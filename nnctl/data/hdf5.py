"""Reading HDF5 files, and refusing those that h5py would misread in silence."""

import importlib.util
import math
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from nnctl.core.arrays import Array, Shape
from nnctl.errors import InputError

LOOKALIKES = {
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull` to get the data",
    b"<!doctype html": "a web page; download the raw file instead",
    b"<html": "a web page; download the raw file instead",
    b"\x1f\x8b": "gzipped; unpack it first",
    b"pk\x03\x04": "a zip archive; unpack it first",
}


def _why_unreadable(path: Path, error: OSError) -> str:
    if isinstance(error, BlockingIOError) or "already open for write" in str(error):
        return "is locked by a program that is writing it; wait for that to finish, or train on a copy"
    if isinstance(error, FileNotFoundError):
        return "does not exist"
    if isinstance(error, IsADirectoryError | PermissionError):
        return "is a folder, not an HDF5 file" if path.is_dir() else "may not be read: permission denied"
    if h5py.is_hdf5(path):
        return f"is damaged or cut short ({error}); get it again"
    with path.open("rb") as file:
        start = file.read(256).lstrip().lower()
    for signature, meaning in LOOKALIKES.items():
        if start.startswith(signature):
            return f"is not an HDF5 file but {meaning}"
    return "is not an HDF5 file" if start else "is empty"


class Hdf5File:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._broken_links: dict[str, str] = {}
        try:
            # Whole chunks are read once each, so a cache of them would only cost memory.
            self._file = h5py.File(path, "r", rdcc_nbytes=0)
        except OSError as error:
            raise InputError(f"{path} {_why_unreadable(path, error)}") from None
        try:
            self._datasets = dict(self._walk(self._file, "", [self._file]))
        except (OSError, RuntimeError, KeyError, ValueError) as error:
            raise InputError(f"{path} is damaged ({error}); get it again") from None
        self.shapes: dict[str, Shape] = {key: _shape(dataset) for key, dataset in self._datasets.items()}

    def _walk(self, group: h5py.Group, prefix: str, parents: list[h5py.Group]) -> Iterator[tuple[str, h5py.Dataset]]:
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
            elif isinstance(member, h5py.Dataset) and member.shape:
                yield prefix + name, member
            elif isinstance(member, h5py.Group) and member not in parents:
                yield from self._walk(member, f"{prefix}{name}/", [*parents, member])

    def contents(self) -> str:
        """For a message: what there is to choose from."""
        lines = [f"  {key}  {shape}  {self._datasets[key].dtype}" for key, shape in self.shapes.items()]
        lines = lines[:30] + [f"  and {len(lines) - 30} more"] * (len(lines) > 30)
        lines += [f"  {key}  a broken link to {target}, which is missing" for key, target in self._broken_links.items()]
        return f"{self.path} holds:\n" + "\n".join(lines) if lines else f"{self.path} holds no arrays"

    @property
    def broken_keys(self) -> list[str]:
        return list(self._broken_links)

    def column(self, key: str) -> "Hdf5Column":
        return Hdf5Column(self._datasets[key], f"{key} in {self.path}")


def _is_matlab(dataset: h5py.Dataset) -> bool:
    """MATLAB stores its arrays with their axes reversed."""
    return "MATLAB_class" in dataset.attrs


def _shape(dataset: h5py.Dataset) -> Shape:
    return tuple(dataset.shape[::-1] if _is_matlab(dataset) else dataset.shape)


class Hdf5Column:
    def __init__(self, dataset: h5py.Dataset, name: str) -> None:
        self._dataset, self._name, self._reversed = dataset, name, _is_matlab(dataset)
        self.shape, self.dtype = _shape(dataset), np.dtype(dataset.dtype).newbyteorder("=")
        self.identity = hash(dataset.id)  # the same through any link or spelling of the path
        if self.dtype.kind not in "biuf" and not h5py.check_string_dtype(dataset.dtype):
            raise InputError(f"{self} holds values of type {dataset.dtype}; only plain numbers and text are read")
        if not dataset.size:
            raise InputError(f"{self} has no rows: its shape is {self.shape}")
        self._check_filters()
        self._check_written()
        chunk = (dataset.chunks or (1,))[:: -1 if self._reversed else 1]
        reads_in_part = not self._filters() and chunk[1:] == self.shape[1:]
        self.chunk_rows = 1 if reads_in_part else chunk[0]

    def __str__(self) -> str:
        return self._name

    def __getitem__(self, rows: slice) -> Array:
        try:
            block = self._dataset[..., rows].T if self._reversed else self._dataset[rows]
        except OSError as error:
            raise InputError(f"{self} is damaged ({error}); get the file again") from None
        return np.ascontiguousarray(block, self.dtype)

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
