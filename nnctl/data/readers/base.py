"""What readers share: the settings they read by, and what a file of arrays offers."""

import lzma
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.settings import Csv, Data
from nnctl.data.tables.schema import Schema
from nnctl.errors import InputError
from nnctl.events import Listener
from nnctl.ops.arrays import Array, Shape
from nnctl.wording import some_of

# A run that began in format 1 keeps version 1, whose order of rows its splits and its fingerprints depend on.
READER_VERSION = 2
IN_MEMORY = "the input"  # the name of data that comes from no file


@dataclass
class FirstFiles:
    """What the first files to be opened, which are the training files, decide for the held-out ones."""

    patterns: list[str] | None = None
    are_tables: bool = False
    svmlight_features: range | None = None


@dataclass(frozen=True)
class ReadOptions:
    data: Data
    memory: int  # what is read beyond this goes to a temporary file
    emit: Listener
    schema: Schema | None = None  # the columns that a table must have
    as_array: bool = False  # whether a table stands in for an array, every column a number
    stored_dialect: Csv = field(default_factory=Csv)  # of the training file, for where another leaves a doubt
    store: Callable[[Iterable[Array]], LazyArray] | None = None  # for a table's rows, in place of a temporary file
    finds_text: bool = False  # whether sentences are inputs even where data.columns does not say so
    finds_images: bool = False  # likewise for a column of image files
    lists_labels: bool = False  # whether the cells of a lone target column may hold several labels
    version: int = READER_VERSION
    backbone_size: int | None = None  # up to which image files keep their detail, unless the config gives a size
    most_steps: int | None = None  # that series may have once their gaps are filled
    first: FirstFiles = field(default_factory=FirstFiles, compare=False)  # which copies of these options share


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


class DataFile(NamedTuple):
    kind: str
    path: Path  # perhaps of a temporary copy
    name: str  # as the user knows it
    identity: Hashable


class ImageCell(str):
    """The whole path of an image that a table names, which can tell the `place` of its row."""

    place: Callable[[], str]

    def __new__(cls, path: Path, place: Callable[[], str]) -> Self:
        cell = super().__new__(cls, path)
        cell.place = place
        return cell

    def __reduce__(self) -> tuple[type, tuple[str]]:
        """A copy that is stored is plain text."""
        return str, (str(self),)


class TimeAxis(NamedTuple):
    """Numbers that stand for the times origin + number · unit."""

    origin: datetime
    unit: timedelta


class Stored(ABC):
    """One array of a file, as a column."""

    chunk_rows = 1
    is_sparse = False
    time_axis: TimeAxis | None = None  # which only a table's column heeds
    schema: Schema | None = None  # where it is an imported table

    def __init__(self, name: str, identity: Hashable, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.name, self.identity, self.shape, self.dtype = name, identity, shape, dtype.newbyteorder("=")
        if dtype.kind == "O" and not dtype.metadata:
            raise InputError(
                f"{name} holds Python objects, which are never unpickled; only plain numbers and text are read, "
                "so save it with astype(float) or astype(str)"
            )
        if 0 in shape:
            raise InputError(f"{name} has no rows: its shape is {shape}")
        if dtype.kind == "U":
            self.dtype = np.dtype(f"S{dtype.itemsize}")

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def read(self, rows: slice) -> Array: ...

    def blocks(self, rows: int) -> Iterator[Array]:
        """All of it, as it is stored, so many rows at a time."""
        return (self.read(slice(start, start + rows)) for start in range(0, self.shape[0], rows))

    def __getitem__(self, rows: slice) -> Array:
        block = self.read(rows)
        return np.ascontiguousarray(np.strings.encode(block) if block.dtype.kind == "U" else block, self.dtype)


class Loaded(Stored):
    """An array that must be unpacked from its start, which is done when it is first read."""

    def __init__(
        self, name: str, identity: Hashable, shape: Shape, dtype: np.dtype[Any], load: Callable[[], LazyArray]
    ) -> None:
        super().__init__(name, identity, shape, dtype)
        self._load = load

    @classmethod
    def of(cls, name: str, identity: Hashable, values: LazyArray) -> "Loaded":
        return cls(name, identity, values.shape, values.dtype, lambda: values)

    @cached_property
    def _column(self) -> LazyArray:
        with reporting(self, ValueError):
            return self._load()

    def read(self, rows: slice) -> Array:
        return self._column[rows]


class ArrayFile(ABC):
    """Named arrays."""

    has_schema = False  # whether it is an imported table

    def __init__(
        self, name: object, arrays: Mapping[str, tuple[Shape, object]], broken: Mapping[str, str] | None = None
    ) -> None:
        self.name, self.broken_links = str(name), broken or {}
        self.shapes = {key: shape for key, (shape, _) in arrays.items() if shape}
        self.aliases: dict[str, str] = {}  # other names for keys
        self.types = {key: str(kind) for key, (_, kind) in arrays.items()}
        self._dtypes = {key: kind for key, (shape, kind) in arrays.items() if shape and isinstance(kind, np.dtype)}
        self.fields = {key: dtype.names for key, dtype in self._dtypes.items() if dtype.names}  # of compound arrays

    @abstractmethod
    def stored(self, key: str) -> Stored:
        """An array of any type that a table's column may have."""

    def column(self, key: str) -> Stored:
        array = self.stored(key)
        if array.dtype.kind not in "biufSO":
            raise InputError(f"{array} holds values of type {array.dtype}; only plain numbers and text are read")
        return array

    def holds_numbers(self, key: str) -> bool:
        return self._dtypes[key].kind in "biuf" if key in self._dtypes else self.types[key] not in ("char", "cell")

    def labels_of_rows(self, key: str) -> Mapping[str, list[str]]:
        """What names the rows of an array in the output of `predict`."""
        return {}

    def contents(self) -> str:
        """For a message: what there is to choose from."""
        arrays = [f"{key}  {shape}  {self.types[key]}" for key, shape in self.shapes.items()]
        links = [f"{key}  a broken link to {target}, which is missing" for key, target in self.broken_links.items()]
        listing = "".join("\n  " + some_of(lines, 30, "\n  ") for lines in (arrays, links) if lines)
        return f"{self.name} holds:{listing}" if listing else f"{self.name} holds no arrays"
