"""Tables of named columns, read a block of rows at a time: what all have in common, and those that come with types."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nnctl.data.readers.base import READER_VERSION
from nnctl.data.tables.dates import PER_SECOND
from nnctl.data.tables.numbers import holds_numbers
from nnctl.errors import InputError


class Cells(NamedTuple):
    table: pa.Table
    place: Callable[[int], str]  # of a row, for a message
    rows: Sequence[Mapping[str, Any]] | None = None  # as JSON had them, before a column was given one type
    optional: Collection[str] = ()  # the keys that only some of those rows have


class Shortcut(NamedTuple):
    """Columns that a reader of text may parse as numbers itself, which is several times as fast."""

    numbers: Collection[str] = ()
    decimal: str | None = None  # without one, only text that has neither mark
    whole: Collection[str] = ()  # those among them that must stay text wherever a cell has a leading zero


class TableFile(ABC):
    name: str
    identity: Hashable
    names: list[str]
    head: Cells  # the first block, with text as it was written
    delimiter: str | None = None
    headed = True  # False where the columns only have their numbers for names
    may_omit = False  # whether a row may leave out a column to say that its value is missing
    has_stored_types = False
    is_pipe = False

    def __init__(self, name: str, identity: Hashable) -> None:
        self.name, self.identity = name, identity
        self.notices: list[str] = []  # complete once every block has been read

    @abstractmethod
    def rest(self, wanted: Collection[str] | None, shortcut: Shortcut) -> Iterator[Cells]:
        """The blocks after the head, once, with at least those of the `wanted` columns that they have, or with all."""

    def respell(self, known: Collection[str]) -> None:
        """A column answers to a known name that differs from its own only in case or surrounding space."""
        self.rename(respelt(self.names, known))

    def rename(self, names: list[str]) -> None:
        self.names = names
        self.head = self.head._replace(table=self.head.table.rename_columns(names))


def respelt(names: Sequence[str], known: Collection[str]) -> list[str]:
    known = set(known)
    lacking = {name.casefold(): name for name in known - set(names)}
    return [name if name in known else lacking.pop(name.strip().casefold(), name) for name in names]


def numbered_names(count: int) -> list[str]:
    return [f"c{number}" for number in range(1, count + 1)]


def counted_from(name: object, first: int) -> Callable[[int], str]:
    return lambda row: f"row {first + row} (counting from 0) of {name}"


def _pandas_categoricals(table: pa.Table) -> set[str]:
    """Parquet keeps categories that are numbers as plain numbers, and only pandas' note tells."""
    columns = json.loads((table.schema.metadata or {}).get(b"pandas", b"{}")).get("columns", ())
    return {column["field_name"] for column in columns if column.get("pandas_type") == "categorical"}


def _is_list(cells: pa.Array | pa.ChunkedArray) -> bool:
    kind = cells.type
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _list_values(lists: pa.Array) -> pa.Array | None:
    """The numbers in lists of one shape, one after another. None for any other lists."""
    while _is_list(lists):
        if lists.null_count or len(pc.unique(pc.list_value_length(lists))) != 1:
            return None
        lists = lists.flatten()
    return lists if holds_numbers(lists) and len(lists) else None


def _readable(cells: pa.ChunkedArray, version: int) -> pa.ChunkedArray:
    """Durations become seconds, except for a run of format 1, which took them for categories."""
    kind = cells.type
    if pa.types.is_duration(kind) and version > 1:
        return pc.divide(cells.cast(pa.int64()).cast(pa.float64(), safe=False), float(PER_SECOND[kind.unit]))
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):  # Polars', which Arrow cannot decode
        return cells.cast(pa.dictionary(kind.index_type, pa.string()))
    return cells


class Records(TableFile):
    """Blocks that come with names and types. Lists of one length become the columns name[0], name[1] and so on."""

    def __init__(
        self,
        name: str,
        identity: Hashable,
        blocks: Iterable[Cells],
        *,
        may_omit: bool = False,
        version: int = READER_VERSION,
    ) -> None:
        super().__init__(name, identity)
        self._version = version
        self._blocks = (cells for cells in blocks if len(cells.table))
        if (head := next(self._blocks, None)) is None:
            raise InputError(f"{name} has no rows")
        if len(set(head.table.column_names)) < head.table.num_columns:
            twice = next(each for each in head.table.column_names if head.table.column_names.count(each) > 1)
            raise InputError(f"{name} has two columns named {twice!r}; rename one")
        self._categoricals = _pandas_categoricals(head.table)
        self._lengths: dict[str, int] = {}  # of each column's lists
        self.head = self._plain(head)
        self.names = self.head.table.column_names
        self._renamed = dict(zip(self.names, self.names, strict=True))
        self._known: Collection[str] = ()
        self.headed = self.names != numbered_names(len(self.names))
        self.may_omit = may_omit
        # A table that holds nothing but text was never given types.
        self.has_stored_types = head.rows is None and any(map(holds_numbers, self.head.table.columns))

    def _spread(self, key: str, cells: pa.ChunkedArray) -> dict[str, Any]:
        lists = cells.combine_chunks()
        if lists.null_count == len(lists):
            return {key: pa.nulls(len(lists))}
        values = _list_values(present := lists.drop_null())
        if values is None or self._lengths.setdefault(key, length := len(values) // len(present)) != length:
            return {key: cells}
        is_present = lists.is_valid()
        rows = pc.if_else(is_present, pc.subtract(pc.cumulative_sum(is_present.cast(pa.int64())), 1), None)
        matrix = values.to_numpy(zero_copy_only=False).reshape(-1, length).T
        columns = (pa.array(each).take(rows) if lists.null_count else each for each in matrix)
        return {f"{key}[{index}]": column for index, column in enumerate(columns)}

    def _plain(self, cells: Cells) -> Cells:
        columns: dict[str, Any] = {}
        for key, column in zip(cells.table.column_names, cells.table.columns, strict=True):
            if _is_list(column):
                columns |= self._spread(key, column)
            else:
                readable = _readable(column, self._version)
                columns[key] = readable.dictionary_encode() if key in self._categoricals else readable
        return cells._replace(table=pa.table(columns))

    def respell(self, known: Collection[str]) -> None:
        self._known = {*self._known, *known}
        super().respell(known)

    def rename(self, names: list[str]) -> None:
        self._renamed = dict(zip(self._renamed, names, strict=True))
        super().rename(names)

    def rest(self, wanted: Collection[str] | None, shortcut: Shortcut) -> Iterator[Cells]:
        for cells in map(self._plain, self._blocks):
            names = [self._renamed.get(key, key) for key in cells.table.column_names]
            yield cells._replace(table=cells.table.rename_columns(respelt(names, {*self._known, *self.names})))
