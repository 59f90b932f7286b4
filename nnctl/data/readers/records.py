"""Tables of named columns, read a block of rows at a time: the common form, Parquet, JSON Lines and Python objects."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnctl.data.tables.cells import holds_numbers
from nnctl.errors import InputError


class Cells(NamedTuple):
    table: pa.Table
    place: Callable[[int], str]  # of a row, for a message
    rows: Sequence[Mapping[str, Any]] | None = None  # as JSON had them, before a column was given one type


class TableFile(ABC):
    name: str
    identity: Hashable
    names: list[str]
    headed = True  # False where the columns only have their numbers for names
    may_omit = False  # whether a row may leave out a column to say that its value is missing
    is_pipe = False
    decimal: str | None = None  # the mark in numbers written as text, where the file shows it

    @property
    @abstractmethod
    def head(self) -> Cells:
        """The first block, with text as it was written."""

    @abstractmethod
    def blocks(self, wanted: Sequence[str], numbers: Collection[str]) -> Iterator[Cells]:
        """All rows, once. Columns in `numbers` may come parsed."""

    def respell(self, known: Collection[str]) -> None:
        """A column answers to a known name that differs from its own only in case or surrounding space."""
        lacking = {name.casefold(): name for name in set(known) - set(self.names)}
        self.rename([name if name in known else lacking.pop(name.strip().casefold(), name) for name in self.names])

    def rename(self, names: list[str]) -> None:
        self.names = names


def _spread_lists(table: pa.Table) -> pa.Table:
    """A column of lists of one length becomes the columns name[0], name[1] and so on."""
    columns: dict[str, Any] = {}
    for key, column in zip(table.column_names, table.columns, strict=True):
        values = column.combine_chunks()
        while (
            hasattr(values, "value_lengths") and len(pc.unique(values.value_lengths())) == 1 and not values.null_count
        ):
            values = values.flatten()
        if values.type != column.type and holds_numbers(values) and len(values):
            spread = values.to_numpy(zero_copy_only=False).reshape(len(table), -1).T
            columns |= {f"{key}[{index}]": each for index, each in enumerate(spread)}
        else:
            columns[key] = column
    return pa.table(columns)


class Records(TableFile):
    """Blocks that come with names and types."""

    def __init__(self, name: str, identity: Hashable, blocks: Iterable[Cells], *, may_omit: bool = False) -> None:
        self.name, self.identity, self.may_omit = name, identity, may_omit
        self._blocks = (cells._replace(table=_spread_lists(cells.table)) for cells in blocks if len(cells.table))
        if (head := next(self._blocks, None)) is None:
            raise InputError(f"{name} has no rows")
        self._first, self.names = head, head.table.column_names
        self.headed = self.names != [f"c{index + 1}" for index in range(len(self.names))]

    @property
    def head(self) -> Cells:
        return self._first._replace(table=self._first.table.rename_columns(self.names))

    def blocks(self, wanted: Sequence[str], numbers: Collection[str]) -> Iterator[Cells]:
        stored = dict(zip(self.names, self._first.table.column_names, strict=True))
        for cells in chain([self._first], self._blocks):
            table = cells.table
            present = {key.strip().casefold(): key for key in table.column_names}
            present |= {key: key for key in table.column_names}
            keys = {name: present.get(stored.get(name, name), present.get(name.casefold())) for name in wanted}
            columns = {name: pa.nulls(len(table)) if key is None else table[key] for name, key in keys.items()}
            yield cells._replace(table=pa.table(columns))


def counted_from(name: object, first: int) -> Callable[[int], str]:
    return lambda row: f"row {first + row} (counting from 0) of {name}"


def _array(values: Sequence[Any]) -> pa.Array:
    """Values of mixed types, such as numbers and "NA", become text."""
    try:
        array = pa.array(values)
    except (pa.ArrowException, OverflowError, UnicodeError):
        array = None
    if array is None or pa.types.is_struct(array.type):
        texts = (value if isinstance(value, str) else json.dumps(value, default=str) for value in values)
        array = pa.array([text.encode(errors="replace") for text in texts], pa.string())
    return array


def _numbered(row: Any) -> dict[str, Any]:
    return {f"c{index}": value for index, value in enumerate(np.array(row, object).ravel().tolist(), 1)}


def _from_rows(rows: Sequence[Any], place: Callable[[int], str]) -> Cells:
    rows = [row if isinstance(row, Mapping) else _numbered(row) for row in rows]
    keys = dict.fromkeys(chain.from_iterable(rows))
    return Cells(pa.table({str(key): _array([row.get(key) for row in rows]) for key in keys or [""]}), place, rows)


def json_blocks(name: str, chunks: Iterable[tuple[int, bytes]]) -> Iterator[Cells]:
    """Each line is an object, or a list of numbers."""
    for first, chunk in chunks:
        rows, numbers = [], []
        for number, line in enumerate(chunk.splitlines(), first):
            if line.strip():
                try:
                    row = json.loads(line)
                except (ValueError, RecursionError) as error:
                    problem = getattr(error, "msg", error)
                    raise InputError(
                        f"line {number} of {name} is not JSON ({problem}); each row needs one whole line"
                    ) from None
                found = row if isinstance(row, list) and row and isinstance(row[0], dict) else [row]  # a JSON array
                rows += found
                numbers += [number] * len(found)
        if len(widths := {len(row) for row in rows if isinstance(row, list)}) > 1:
            raise InputError(f"the lists from line {first} of {name} on have {min(widths)} to {max(widths)} values")
        yield _from_rows(rows, partial(_on_line, name, numbers))


def _on_line(name: str, numbers: list[int], row: int) -> str:
    return f"line {numbers[row]} of {name}"


def python_records(rows: Any) -> Records:
    """A data frame, a mapping of columns, one row as a mapping, or a list of rows."""
    place = counted_from("the input", 0)
    try:
        if hasattr(rows, "iloc"):  # a pandas frame, or one of its rows
            rows = rows.astype(object).where(rows.notna(), None)
            rows = rows.to_dict("list") if hasattr(rows, "columns") else rows.to_dict()
        if isinstance(rows, Mapping) and all(map(np.ndim, rows.values())):
            cells = Cells(pa.table({str(key): _array(values) for key, values in rows.items()}), place)
        elif hasattr(rows, "__arrow_c_stream__"):
            cells = Cells(pa.table(rows), place)
        else:
            cells = _from_rows([rows] if isinstance(rows, Mapping) else list(rows), place)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"cannot read the input as rows ({error}); give an array, a data frame or a list of rows"
        ) from None
    return Records("the input", None, [cells], may_omit=True)
