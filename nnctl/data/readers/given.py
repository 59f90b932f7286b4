"""Data that is handed over in memory. It stands in for standard input, so whatever reads `-` reads it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from io import BytesIO
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from nnctl.data.readers.base import IN_MEMORY, ArrayFile, Loaded, ReadOptions, Stored
from nnctl.data.readers.sparse import SparseMatrix, is_sparse
from nnctl.data.tables.schema import GAPS, Schema
from nnctl.errors import InputError
from nnctl.events import Notice, warn
from nnctl.wording import some_of

if TYPE_CHECKING:
    from nnctl.data.readers.records import Cells, TableFile

TARGET = "target"  # the column of targets that come apart from their table, and without a name

LabelType = Literal["str", "float"]


class GivenArrays(ArrayFile):
    def __init__(self, **arrays: Any) -> None:
        self.arrays = {key: _array(values, key) for key, values in arrays.items() if values is not None}
        super().__init__(IN_MEMORY, {key: (values.shape, values.dtype) for key, values in self.arrays.items()})

    def stored(self, key: str) -> Stored:
        store = SparseMatrix if is_sparse(self.arrays[key]) else Loaded.of
        return store(f"{key} of {IN_MEMORY}", (IN_MEMORY, key), self.arrays[key])


class GivenTable(NamedTuple):
    cells: "Cells"

    @classmethod
    def of(cls, rows: Any, beside: Mapping[str, Any] = {}, index: Collection[str] | None = None) -> "GivenTable":
        """With the columns `beside` added, row by row. `index` names the levels of a pandas index that count."""
        from nnctl.data.readers.objects import python_cells

        cells = python_cells(rows, index)
        table = cells.table
        for name, values in beside.items():
            column = python_cells({name: values}).table.column(0)
            if len(column) != len(table):
                raise InputError(f"there are {len(table):,} rows of inputs, but {len(column):,} of {name!r}")
            if name in table.column_names:
                raise InputError(f"{name!r} is also among the inputs, which would give the answer away; drop it there")
            table = table.append_column(name, column)
        return cls(cells._replace(table=table))

    def open(self, options: ReadOptions, known: Collection[str]) -> "TableFile":
        from nnctl.data.readers.objects import records_of

        return records_of(self.cells, options.version)

    def distinct(self, name: str) -> list[Any]:
        table = self.cells.table
        return table[name].unique().drop_null().to_pylist() if name in table.column_names else []

    def keeping_labels(self, target: str, columns: Mapping[str, str]) -> dict[str, Any]:
        """The keys of a `data` block by which a label such as "NA" is no gap. In memory, only None and NaN are."""
        labels = self.distinct(target)
        if not any(isinstance(label, str) and label and label in GAPS for label in labels):
            return {}
        return {"classes": [label for label in labels if label], "columns": {target: "category", **columns}}


class GivenCsv(NamedTuple):
    """It is read as delimited text, whatever its bytes look like, so that it cannot lead to a file."""

    content: bytes

    def open(self, options: ReadOptions, known: Collection[str]) -> "TableFile":
        from nnctl.data.readers.text import text_table

        return text_table("text", IN_MEMORY, IN_MEMORY, BytesIO(self.content), b"", options, known)


Given = GivenArrays | GivenTable | GivenCsv
given: ContextVar[Given | None] = ContextVar("given", default=None)


@contextmanager
def as_standard_input(data: Given | None) -> Iterator[None]:
    token = given.set(data)
    try:
        yield
    finally:
        given.reset(token)


def label_type(target: str | None) -> LabelType | None:
    """That of given labels, if they would otherwise come back as whole numbers or booleans."""
    data, kinds = given.get(), set()
    if isinstance(data, GivenTable):
        kinds = set(map(type, data.distinct(str(target))))
    elif isinstance(data, GivenArrays) and (labels := data.arrays.get(str(target))) is not None and labels.ndim == 1:
        kinds = {type(labels[0].item())}
    return "str" if kinds == {str} else "float" if kinds == {float} else None


def _array(values: Any, name: str) -> Any:
    if is_sparse(values):
        return values
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"the rows of {name} differ in length") from None
    if not array.ndim:
        raise InputError(f"{name} must be a data frame, or an array with rows first; found {type(values).__name__}")
    if array.dtype.kind != "O":
        return array
    for place, value in np.ndenumerate(array):
        if value is None or value != value:
            raise InputError(f"row {place[0]} (counting from 0) of {name} is missing; remove it, or fill it in")
    return np.array(array.tolist())


def is_table(rows: Any) -> bool:
    """A data frame, a mapping of columns, or a list of rows that are mappings."""
    is_list_of_mappings = isinstance(rows, list) and bool(rows) and isinstance(rows[0], Mapping)
    return hasattr(rows, "columns") or isinstance(rows, Mapping) or is_list_of_mappings


def collected(rows: Any) -> Any:
    """The rows of a Polars LazyFrame. Anything else stays as it is."""
    return rows.collect() if hasattr(type(rows), "collect") else rows


def inputs_and_targets(data: Any) -> tuple[Any, Any]:
    x, y = data if isinstance(data, tuple) and len(data) == 2 else (data, None)
    if _is_reordered(x, y):
        warn(Notice("y has the index of X in another order, but rows are paired by position; pass y.loc[X.index]"))
    return collected(x), collected(y)


def _is_reordered(x: Any, y: Any) -> bool:
    if not (hasattr(x, "iloc") and hasattr(y, "iloc") and len(x) == len(y)):
        return False
    return not x.index.equals(y.index) and bool(x.index.is_unique and y.index.isin(x.index).all())


def target_columns(y: Any, names: Sequence[str] = ()) -> dict[str, Any]:
    """By the `names` that a config or a model has for them, or else by their own."""
    if y is None:
        return {}
    if hasattr(y, "columns"):
        own = {str(name): y[name] for name in getattr(y, "column_names", y.columns)}
    elif hasattr(y, "name"):
        own = {TARGET if y.name in (None, "") else str(y.name): y}
    elif (values := np.asarray(y.toarray() if is_sparse(y) else y)).ndim == 2:
        own = {f"{TARGET}_{number}": column for number, column in enumerate(values.T, 1)}
    else:
        own = {TARGET: values}
    if not names or set(names) == set(own):
        return own
    if len(names) != len(own):
        raise InputError(f"y has {len(own)} columns, but the targets are {', '.join(names)}")
    return dict(zip(names, own.values(), strict=True))


def given_for(schema: Schema | None, data: Any) -> Given:
    """Inputs and targets for a model that was trained on a table of this schema, or on arrays."""
    x, y = inputs_and_targets(data)
    if schema is None:
        return GivenTable.of(x) if is_table(x) and y is None else GivenArrays(x=x, y=y)
    if not is_table(x):
        names, rows = [field.name for field in schema.inputs], np.asarray(x.toarray() if is_sparse(x) else x, object)
        columns = rows.T if rows.ndim == 2 else rows[None]
        if columns.shape[:-1] != (len(names),):
            raise InputError(f"give a table with the columns {some_of(names, 20)}, or an array with one for each")
        x = dict(zip(names, columns, strict=True))
    return GivenTable.of(x, target_columns(y, [field.name for field in schema.targets]))
