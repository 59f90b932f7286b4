"""What readers share: the settings they read by, and what a file of arrays offers."""

import lzma
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nnctl.core.arrays import Array, Shape
from nnctl.data.columns import Column
from nnctl.data.settings import Csv, Data
from nnctl.data.tables.schema import Schema
from nnctl.errors import InputError
from nnctl.events import Listener
from nnctl.wording import some_of

# A run that began in format 1 keeps version 1, whose order of rows its splits and its fingerprints depend on.
READER_VERSION = 2


@dataclass(frozen=True)
class Reading:
    data: Data
    memory: int  # what is read beyond this goes to a temporary file
    emit: Listener
    schema: Schema | None = None  # the columns that a table must have
    as_array: bool = False  # whether a table stands in for an array, every column a number
    habits: Csv = field(default_factory=Csv)  # of the training file, for where another leaves a doubt
    store: Callable[[Iterable[Array]], Column] | None = None  # for a table's rows, in place of a temporary file
    version: int = READER_VERSION


@contextmanager
def reporting(name: object, *failures: type[Exception]) -> Iterator[None]:
    """Turn a reading library's complaints into a message that names the file."""
    damage: tuple[type[Exception], ...] = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, *failures)
    try:
        yield
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    except damage as error:
        raise InputError(f"{name} is damaged or cut short ({error})") from None


def file_identity(path: Path | str) -> Hashable:
    """The same through any link or spelling of the path."""
    status = Path(path).stat()
    return status.st_dev, status.st_ino


class Stored(ABC):
    """One array of a file, as a column."""

    chunk_rows = 1
    schema: Schema | None = None  # where it is an imported table

    def __init__(self, name: str, identity: Hashable, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.name, self.identity, self.shape, self.dtype = name, identity, shape, dtype.newbyteorder("=")
        if dtype.kind not in "biufSUO" or (dtype.kind == "O" and not dtype.metadata):
            raise InputError(f"{name} holds values of type {dtype}; only plain numbers and text are read")
        if 0 in shape:
            raise InputError(f"{name} has no rows: its shape is {shape}")
        if dtype.kind == "U":
            self.dtype = np.dtype(f"S{dtype.itemsize}")

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def read(self, rows: slice) -> Array: ...

    def __getitem__(self, rows: slice) -> Array:
        block = self.read(rows)
        return np.ascontiguousarray(np.strings.encode(block) if block.dtype.kind == "U" else block, self.dtype)


class Loaded(Stored):
    """An array that must be unpacked from its start, which is done when it is first read."""

    def __init__(
        self, name: str, identity: Hashable, shape: Shape, dtype: np.dtype[Any], load: Callable[[], Column]
    ) -> None:
        super().__init__(name, identity, shape, dtype)
        self._load = load

    @cached_property
    def _column(self) -> Column:
        with reporting(self, ValueError):
            return self._load()

    def read(self, rows: slice) -> Array:
        return self._column[rows]


class ArrayFile(ABC):
    """Named arrays."""

    def __init__(
        self, name: object, arrays: Mapping[str, tuple[Shape, object]], broken: Mapping[str, str] | None = None
    ) -> None:
        self.name, self.broken_links = str(name), broken or {}
        self.shapes = {key: shape for key, (shape, _) in arrays.items() if shape}
        self.aliases: dict[str, str] = {}  # other names for keys
        self.types = {key: str(kind) for key, (_, kind) in arrays.items()}

    @abstractmethod
    def column(self, key: str) -> Stored: ...

    def labels_of_rows(self, key: str) -> Mapping[str, list[str]]:
        """What names the rows of an array in the output of `predict`."""
        return {}

    def contents(self) -> str:
        """For a message: what there is to choose from."""
        arrays = [f"{key}  {shape}  {self.types[key]}" for key, shape in self.shapes.items()]
        links = [f"{key}  a broken link to {target}, which is missing" for key, target in self.broken_links.items()]
        listing = "".join("\n  " + some_of(lines, 30, "\n  ") for lines in (arrays, links) if lines)
        return f"{self.name} holds:{listing}" if listing else f"{self.name} holds no arrays"


def without_row_axis(shape: Shape) -> Shape:
    """MATLAB has no vectors, and keeps a list of n labels as 1 x n as often as n x 1."""
    return shape[1:] if len(shape) == 2 and shape[0] == 1 else shape
