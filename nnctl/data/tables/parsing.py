"""A table file's blocks as numbers, by a schema."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnctl.data.readers.base import ReadOptions
from nnctl.data.readers.files import Files
from nnctl.data.readers.records import Cells, Shortcut, TableFile
from nnctl.data.streaming import prefetched
from nnctl.data.tables.categories import Vocabulary, kept_cells
from nnctl.data.tables.cells import ColumnCells
from nnctl.data.tables.encoder import as_index
from nnctl.data.tables.image_cells import folder_of_images, image_cells
from nnctl.data.tables.notations import NOTATIONS, Alternatives, Notations, UnsettledError
from nnctl.data.tables.numbers import WITH_UNIT, as_marks, currencies, matches
from nnctl.data.tables.schema import IN_LIST, KINDS_WITH_CELLS, UNLISTED, Field, Notation, Schema
from nnctl.errors import InputError
from nnctl.file_settings import listed
from nnctl.ops.arrays import Array
from nnctl.wording import suggest

CACHED_VALUES = 1 << 17
FEWEST_ROWS = 512  # that repay what Arrow spends on each column of a batch
UNLIKELY_MARKS: dict[str | None, Notation] = {",": ",", ";": "."}  # the decimal mark that each delimiter speaks against


def require(file: TableFile, names: Sequence[str], present: Collection[str] = (), taken: Collection[str] = ()) -> None:
    """`present` are further columns of its later rows. Those that are `taken` are in use, and so not suggested."""
    having = {*file.names, *present}
    having |= {IN_LIST.sub("", name) for name in having}
    taken = set(taken)
    if missing := [name for name in names if name not in having and IN_LIST.sub("", name) not in file.names]:
        header = "" if file.headed else " (it has no header, so its columns are c1, c2 and so on)"
        free = [name for name in file.names if name not in taken][:200]
        others = f"; it also lacks {', '.join(missing[1:9])}" if missing[1:] else ""
        cure = suggest(missing[0], free) if free else "add it"
        raise InputError(f"{file.name} has no column {missing[0]!r}{header}; {cure}{others}")


def match_columns(file: TableFile, schema: Schema) -> None:
    """Without a header, columns are known by their place, with or without the targets."""
    if file.headed:
        file.respell(schema.columns)
        return
    targets = {each.name for each in schema.targets}
    without_targets = [name for name in schema.columns if name not in targets]
    orders = schema.columns, without_targets, [each.name for each in schema.inputs]
    file.rename(next((order for order in orders if len(order) == len(file.names)), file.names))


def reopener(files: Files, file: TableFile, known: Collection[str]) -> Callable[[], TableFile] | None:
    if file.is_pipe:
        return None
    return lambda: next(each for each in files.tables(known) if each.identity == file.identity)


class Block:
    """Some rows of a table, whose columns are looked into when they are first asked for."""

    def __init__(self, cells: Cells, missing: Callable[[str], Sequence[str]]) -> None:
        self.cells, self.rows = cells, len(cells.table)
        self.names: list[str] = cells.table.column_names
        self._missing = missing
        self._columns: dict[str, ColumnCells] = {}

    @cached_property
    def _stored(self) -> dict[str, pa.ChunkedArray]:
        return dict(zip(self.names, self.cells.table.columns, strict=True))

    @cached_property
    def float_columns(self) -> dict[str, int]:
        """The places of the columns that are numbers as they stand: float64, with no number that means a gap."""
        columns = enumerate(zip(self.names, self.cells.table.schema.types, strict=True))
        return {name: place for place, (name, kind) in columns if pa.types.is_float64(kind) and not self._missing(name)}

    def floats(self, names: Sequence[str]) -> Iterator[tuple[slice, Array]]:
        """Some of the `float_columns` side by side, a range of rows at a time. NaN is a gap."""
        table = self.cells.table.select([self.float_columns[name] for name in names])
        start = 0
        for batch in filter(len, table.to_batches(max(FEWEST_ROWS, CACHED_VALUES // len(names)))):
            values = batch.to_tensor(null_to_nan=True).to_numpy()
            is_infinite = np.isinf(values)
            yield (
                slice(start, start + len(batch)),
                np.where(is_infinite, np.nan, values) if is_infinite.any() else values,
            )
            start += len(batch)

    def __getitem__(self, name: str) -> ColumnCells:
        if name not in self._columns:
            cells = self._stored[name] if name in self._stored else self._in_place_of(name)
            self._columns[name] = ColumnCells(name, cells, self.cells.place, self._missing(name))
        return self._columns[name]

    def lists(self, name: str) -> ColumnCells:
        """Whole again, if they were numbers of one length and so became columns."""
        if not (parts := [self._stored[each].to_pylist() for each in self.names if each.startswith(f"{name}[")]):
            return self[name]
        lists = [None if row[0] is None else row for row in zip(*parts, strict=True)]
        return ColumnCells(name, pa.chunked_array([lists]), self.cells.place, self._missing(name))

    def _in_place_of(self, name: str) -> pa.ChunkedArray:
        """Lists of the wrong length, which no kind can read, or else gaps."""
        if (first := self._stored.get(f"{name}[0]")) is not None:
            place = self.cells.place(int(as_marks(first.combine_chunks().is_valid()).argmax()))
            raise InputError(f"{place} has a list in {name!r}, which takes one value a row; give it one")
        return self._stored.get(IN_LIST.sub("", name), pa.chunked_array([pa.nulls(self.rows)]))


def missing_by_column(schema: Schema | None, options: ReadOptions) -> Callable[[str], Sequence[str]]:
    """The further cells that mean a gap: those stated now, and those stated in training."""
    stated = listed(options.data.table.missing)
    missing = {each.name: stated + each.missing for each in (schema.inputs + schema.targets if schema else ())}
    return lambda name: missing.get(name, stated)


def _stored_notations(file: TableFile, schema: Schema, options: ReadOptions) -> dict[str, Notation]:
    """Those of training, unless this file's delimiter says that it was written elsewhere."""
    fields = schema.inputs + schema.targets
    unlikely = None if file.delimiter == schema.delimiter else UNLIKELY_MARKS.get(file.delimiter)
    notations = {each.name: each.notation for each in fields if each.notation and each.notation != unlikely}
    if (stated := options.stored_dialect.decimal) and stated != file.delimiter:
        notations |= {each.name: stated for each in fields if each.kind == "number"}
    return notations


class Parser:
    """Reads one file by a schema."""

    def __init__(
        self, file: TableFile, schema: Schema, options: ReadOptions, reopen: Callable[[], TableFile] | None = None
    ) -> None:
        """With `reopen`, a cell that the rows so far leave ambiguous is settled by those further down."""
        self._file, self._schema, self._reopen = file, schema, reopen
        self._is_training = not (options.schema or options.as_array)
        self._fields = schema.inputs + schema.targets
        self._missing = missing_by_column(schema, options)
        self._folder: Path | None = None  # of its images
        stored = _stored_notations(file, schema, options)
        self._notations = Notations(options.data.table, stored, trusts_points=file.delimiter != ";")

    def block(self, cells: Cells) -> Block:
        return Block(cells, self._missing)

    def shortcut(self, names: Collection[str], whole: Collection[str] = ()) -> Shortcut:
        """For these columns of numbers, with the decimal mark that most are expected to have."""
        marks = {name: self._notations.expected(Field(name, "number")) for name in names}
        [(mark, _)] = Counter(marks.values()).most_common(1) or [(None, 0)]
        return Shortcut([name for name in names if marks[name] == mark], mark, whole)

    def rest(self, wanted: Collection[str] | None, shortcut: Shortcut) -> Iterator[Block]:
        blocks = self._file.rest(wanted, shortcut)
        # A thread that waits on a pipe could not be stopped.
        return map(self.block, blocks if self._file.is_pipe else prefetched(blocks))

    def _observe(self, block: Block, fields: Sequence[Field]) -> None:
        for field in fields:
            if field.kind in NOTATIONS and not (cells := block[field.name]).is_typed:
                self._notations.observe(field, _alternatives(field, cells), cells.quote)

    def _look_ahead(self, reopen: Callable[[], TableFile]) -> None:
        file = reopen()
        file.rename(self._file.names)
        for cells in file.rest({each.name for each in self._fields}, Shortcut()):
            self._observe(self.block(cells), self._fields)

    def parse(self, block: Block, fields: Sequence[Field], vocabularies: Mapping[str, Vocabulary]) -> Array:
        """(rows, fields) numbers."""
        are_floats = np.array([field.kind == "number" and field.name in block.float_columns for field in fields], bool)
        others = list(compress(fields, ~are_floats))
        columns = self._columns(block, others, vocabularies)
        if not are_floats.any():
            return columns.T
        values = np.empty((block.rows, len(fields)))
        float_places, other_places = as_index(np.flatnonzero(are_floats)), as_index(np.flatnonzero(~are_floats))
        for rows, floats in block.floats([field.name for field in compress(fields, are_floats)]):
            values[rows, float_places] = floats
            values[rows, other_places] = columns.T[rows]
        return values

    def _columns(self, block: Block, fields: Sequence[Field], vocabularies: Mapping[str, Vocabulary]) -> Array:
        """(fields, rows) numbers."""
        self._observe(block, fields)
        columns = np.empty((len(fields), block.rows))
        for field, column in zip(fields, columns, strict=True):
            cells = block.lists(field.name) if field.is_list else block[field.name]
            if field.kind == "category":
                column[:] = vocabularies[field.name].indices(cells)
            elif field.kind == "image":
                self._folder = self._folder or folder_of_images(self._file, field.name)
                column[:] = image_cells(field, cells.cells, self._folder, block.cells.place)
            elif field.kind in KINDS_WITH_CELLS:
                column[:] = kept_cells(field, cells)
            elif field.kind == "boolean":
                column[:] = cells.by_row(np.where(np.isnan(cells.booleans) & ~cells.gaps, UNLISTED, cells.booleans))
            else:
                column[:] = cells.by_row(self._values(field, cells))
        return columns

    def _settled(self, field: Field, cells: ColumnCells) -> Array:
        try:
            return self._notations.values(field, _alternatives(field, cells), cells.quote)
        except UnsettledError:
            if not (reopen := self._reopen):
                raise
        self._reopen = None
        self._look_ahead(reopen)
        return self._settled(field, cells)

    def _values(self, field: Field, cells: ColumnCells) -> Array:
        if field.kind == "number" and cells.is_numeric:
            return cells.numbers.first
        values = self._settled(field, cells)
        if (unread := np.isnan(values)).any():
            unread &= ~cells.gaps
        if unread.any() and field.kind == "number":
            values = np.where(unread, cells.booleans, values)
            unread &= np.isnan(values)
        if unread.any():
            raise self._unreadable(field, cells, unread)
        if field.currency and (others := as_marks(pc.not_equal(currencies(cells.text), field.currency))).any():
            raise InputError(
                f"{cells.quote(others)}, but its amounts are in {field.currency}; convert them to one currency"
            )
        return values

    def _unreadable(self, field: Field, cells: ColumnCells, marks: Array) -> InputError:
        place = cells.quote(marks)
        if pa.types.is_nested(cells.cells.type):
            return InputError(f"{place}, but it takes one {field.kind} a row, or lists that all have one length")
        if not cells.is_typed and cells.text.filter(marks)[0].as_py().casefold() == field.name.casefold():
            return InputError(f"{place}, so the header is repeated there; remove that line, or list the files apart")
        if field.kind == "number" and not cells.is_typed and matches(cells.text.filter(marks), WITH_UNIT).all():
            return InputError(f"{place}, a number with a unit; write all of the column in one unit, and leave that out")
        example = "2024-01-31" if field.kind == "date" else "1234.5"
        cures = [f"write it like {example}", "list it in data.csv.missing if it means a gap"]
        if self._is_training and field in self._schema.inputs:
            cures.append("set the column to `ignore` or `category` in data.columns")
        return InputError(f"{place}, which is not a {field.kind}; {', or '.join(cures)}")


def _alternatives(field: Field, cells: ColumnCells) -> Alternatives:
    return cells.dates if field.kind == "date" else cells.numbers


def parsed_blocks(
    file: TableFile,
    schema: Schema,
    as_text: Collection[str],
    options: ReadOptions,
    reopen: Callable[[], TableFile] | None,
) -> Iterator[tuple[Cells, Array]]:
    """Each block with its inputs, by a schema that is settled. The columns `as_text` come as they were written.

    The fields keep the `cells` of only the latest block.
    """
    match_columns(file, schema)
    names = [each.name for each in schema.inputs]
    needed = [each.name for each in schema.inputs if not (file.may_omit and each.may_be_absent)]
    require(file, [*needed, *as_text], taken=schema.columns)
    parser = Parser(file, schema, options, reopen)
    vocabularies = {each.name: Vocabulary(each) for each in schema.inputs if each.kind == "category"}
    yield file.head, parser.parse(parser.block(file.head), schema.inputs, vocabularies)
    numbers = [each.name for each in schema.inputs if each.kind == "number" and each.name not in as_text]
    for block in parser.rest({*names, *as_text}, parser.shortcut(numbers)):
        for field in schema.inputs:
            field.cells.clear()
        yield block.cells, parser.parse(block, schema.inputs, vocabularies)
