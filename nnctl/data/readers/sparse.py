"""Sparse matrices, which are made dense only a block of rows at a time."""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnctl.data.readers.base import ArrayFile, DataFile, Loaded, ReadOptions, Stored, file_identity, reporting
from nnctl.data.readers.compression import unpacked
from nnctl.errors import InputError
from nnctl.events import Notice
from nnctl.file_settings import listed
from nnctl.ops.arrays import Array

FEATURES_KEY = re.compile(r"features_([01])_to_(\d+)")


def is_sparse(values: object) -> bool:
    """As SciPy's `issparse`, which is slow to import."""
    return hasattr(values, "tocsr")


class SparseMatrix(Stored):
    is_sparse = True

    def __init__(self, name: str, identity: Hashable, matrix: Any) -> None:
        super().__init__(name, identity, matrix.shape, matrix.dtype)
        with reporting(name, ValueError):
            if hasattr(matrix, "check_format"):  # SciPy trusts the indices of a compressed matrix
                matrix.check_format()
            self._matrix = matrix.tocsr()

    def read(self, rows: slice) -> Array:
        return np.asarray(self._matrix[rows].toarray())


def load_sparse_npz(path: Path) -> Stored:
    from scipy.sparse import load_npz

    with reporting(path, ValueError, KeyError, NotImplementedError):  # SciPy raises the last for a format such as lil
        return SparseMatrix(str(path), file_identity(path), load_npz(path))


class SvmlightFile(ArrayFile):
    """The text format of libsvm and SVMlight: the labels `y`, and a matrix whose key is like `features_1_to_123`.

    Such a file says neither how many features there are, nor whether they count from 0 or 1. The key does, and a run
    stores it as its `data.x`, so that every later file is read like the training files.
    """

    def __init__(self, name: str, identity: Hashable, matrix: Any, labels: Array, features: range) -> None:
        self._identity = identity
        self._labels = labels
        matrix.resize(len(labels), features.stop)
        self._matrix = matrix[:, features.start :]
        key = f"features_{features.start}_to_{features.stop - 1}"
        super().__init__(name, {key: (self._matrix.shape, matrix.dtype), "y": (labels.shape, labels.dtype)})

    def stored(self, key: str) -> Stored:
        name = f"{key} in {self.name}"
        if key == "y":
            return Loaded.of(name, (self._identity, key), self._labels)
        return SparseMatrix(name, self._identity, self._matrix)


def _load_svmlight(path: Path, name: str) -> tuple[Any, Array]:
    """A matrix in which each feature's column is its index, and the labels."""
    from sklearn.datasets import load_svmlight_file

    with reporting(name), unpacked(path) as stream:
        try:
            matrix, labels = load_svmlight_file(stream, dtype=np.float32, zero_based=True)
        except (ValueError, OverflowError) as error:
            raise InputError(
                f"{name} cannot be read as libsvm ({str(error).rstrip('.')}); each line needs one number as its label, "
                "then index:value pairs in rising order"
            ) from None
    return matrix, labels


def _feature_range(matrices: Sequence[Any], options: ReadOptions, keys: Sequence[str]) -> range:
    """That of a stated key, or else of the first files that are read, which are the training files."""
    for key in (*keys, *listed(options.data.x)):
        if stated := FEATURES_KEY.fullmatch(key):
            return range(int(stated[1]), int(stated[2]) + 1)
    if options.first.svmlight_features is None:
        first = 0 if any(0 in matrix.indices for matrix in matrices) else 1
        options.first.svmlight_features = range(first, max(matrix.shape[1] for matrix in matrices))
    return options.first.svmlight_features


def svmlight_files(files: Sequence[DataFile], options: ReadOptions, keys: Sequence[str]) -> list[ArrayFile]:
    loaded = [_load_svmlight(file.path, file.name) for file in files]
    features = _feature_range([matrix for matrix, _ in loaded], options, keys)
    opened: list[ArrayFile] = []
    for file, (matrix, labels) in zip(files, loaded, strict=True):
        if unknown := np.count_nonzero((matrix.indices < features.start) | (matrix.indices >= features.stop)):
            known = f"{features.start} to {features.stop - 1}"
            options.emit(Notice(f"{file.name}: left out {unknown:,} values of features that are not among {known}"))
        opened.append(SvmlightFile(file.name, file.identity, matrix, labels, features))
    return opened
