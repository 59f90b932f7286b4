"""Refusing arrays that are not all there: HDF5 reads what was never written, or has gone missing, as zeros."""

import math
import os
from itertools import product
from pathlib import Path

import h5py

from nnctl.errors import InputError

Bounds = tuple[tuple[int, ...], tuple[int, ...]]  # the first and the last index along each axis
DEEPEST_VIRTUAL = 16  # virtual arrays that are each other's sources; any more must be a loop


def check_written(dataset: h5py.Dataset, name: str, within: Bounds | None = None, depth: int = 0) -> None:
    if dataset.is_virtual:
        _check_virtual(dataset, name, depth)
    elif dataset.external:
        _check_external(dataset, name)
    elif not dataset.id.get_storage_size():
        raise InputError(f"{name} was created but never written; it would read as zeros")
    elif dataset.chunks:
        _check_chunks(dataset, name, within)


def _check_chunks(dataset: h5py.Dataset, name: str, within: Bounds | None) -> None:
    needed = math.prod(-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    written = dataset.id.get_num_chunks()
    if written < needed and not (within and _has_chunks(dataset, within)):
        raise InputError(f"{name} was only partly written ({written} of {needed} chunks); the rest would read as zeros")


def _has_chunks(dataset: h5py.Dataset, within: Bounds) -> bool:
    axes = zip(*within, dataset.chunks, strict=True)
    corners = product(*(range(first - first % chunk, last + 1, chunk) for first, last, chunk in axes))
    return all(dataset.id.get_chunk_info_by_coord(corner).byte_offset is not None for corner in corners)


def _check_external(dataset: h5py.Dataset, name: str) -> None:
    folder = Path(os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()))
    remaining = dataset.nbytes
    for file_name, offset, size in dataset.external:
        path = folder / file_name
        taken = min(size, remaining)
        if taken and not path.is_file():
            raise InputError(f"{name} is stored in the file {path}, which is not found from the working folder")
        if taken and (found := path.stat().st_size) < offset + taken:
            raise InputError(
                f"{name} is stored in {path}, which is cut short ({found:,} of {offset + taken:,} bytes); "
                "the rest would read as zeros, so copy that file again"
            )
        remaining -= taken


def _source_path(dataset: h5py.Dataset, file_name: str, name: str) -> Path:
    own = Path(dataset.file.filename)
    file_name = own.name if file_name == "." else file_name
    # HDF5 looks beside the virtual file, then from the working folder.
    places = (own.parent / file_name, own.parent / Path(file_name).name, Path(file_name))
    if path := next((place for place in places if place.exists()), None):
        return path
    raise InputError(f"{name} is virtual, and its source file {file_name} is missing")


def _check_virtual(dataset: h5py.Dataset, name: str, depth: int) -> None:
    if depth > DEEPEST_VIRTUAL:
        raise InputError(f"{name} is virtual, and is its own source")
    uncovered = h5py.h5s.create_simple(dataset.shape)
    uncovered.select_hyperslab((0,) * dataset.ndim, dataset.shape)
    for source in dataset.virtual_sources():
        path = _source_path(dataset, source.file_name, name)
        with h5py.File(path, "r") as file:
            if not isinstance(array := file.get(source.dset_name), h5py.Dataset):
                raise InputError(f"{name} is virtual, and its source {source.dset_name} is missing from {path}")
            of_source = f"{name} is virtual, and its source {source.dset_name} in {path}"
            is_whole = source.src_space.get_select_type() == h5py.h5s.SEL_ALL
            within = None if is_whole else source.src_space.get_select_bounds()
            reaches_past = within and any(last >= size for last, size in zip(within[1], array.shape, strict=False))
            if reaches_past or array.size < source.vspace.get_select_npoints():
                raise InputError(f"{of_source} is too small, at {array.shape}; the rest would read as zeros")
            check_written(array, of_source, within, depth + 1)
        if source.vspace.get_select_type() == h5py.h5s.SEL_ALL:
            uncovered.select_none()
        elif uncovered.get_select_npoints():
            uncovered.modify_select(source.vspace, h5py.h5s.SELECT_NOTB)
    if uncovered.get_select_npoints():
        raise InputError(f"{name} is virtual, and part of it has no source; that part would read as zeros")
