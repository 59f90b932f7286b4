"""The rows to predict for, a block at a time, from any source."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnctl.data.keys import Keys, split_of
from nnctl.data.lazy_arrays import LazyArray, Named
from nnctl.data.outliers import check_finite
from nnctl.data.readers.base import ReadOptions
from nnctl.data.readers.files import Files
from nnctl.data.readers.given import GivenArrays
from nnctl.data.readers.sparse import is_sparse
from nnctl.data.rows import Rows, ranges
from nnctl.data.samples import Samples
from nnctl.data.sources import TEST_FIRST, existing, find_keys, like_the_runs, read_arrays
from nnctl.data.tables.encoder import Encoder
from nnctl.data.tables.schema import Field, Schema
from nnctl.encoders.range_check import RangeCheck
from nnctl.errors import InputError
from nnctl.events import Listener, Notice, Progressed, ignore
from nnctl.file_settings import Source, listed
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array
from nnctl.prediction.findings import InputFindings

if TYPE_CHECKING:
    from nnctl.data.readers.records import Cells, TableFile

BLOCK_VALUES = 1 << 21  # of the inputs, and of the outputs, that are held at a time
_NAME_OF_DATA = re.compile(r"\S+\.(csv|tsv|txt|jsonl?|parquet|xlsx|h5|gz)")  # even if no such file is there


class Inputs(NamedTuple):
    x: Array  # encoded and arranged, but not yet scaled
    kept: dict[str, Any]  # columns to pass on, as NumPy or Arrow arrays
    y: Array | None = None  # as `Rows` hold them, where they are known
    folds: Array | None = None  # for an ensemble's own rows, each of which only the member that held it out predicts

    def slices(self, rows: int) -> Iterator["Inputs"]:
        """At least one, so that a table without rows still gives a header."""
        for start in range(0, len(self.x) or 1, rows):
            span = slice(start, start + rows)
            kept = {name: column[span] for name, column in self.kept.items()}
            y, folds = (None if each is None else each[span] for each in (self.y, self.folds))
            yield Inputs(self.x[span], kept, y, folds)


def from_rows(rows: Rows, keep: Sequence[str]) -> Iterator[Inputs]:
    """A split of a run's own data. Of its other columns only the rows' numbers are known, as `row`."""
    if others := [name for name in keep if name != "row"]:
        raise InputError(f"--split cannot keep {others[0]!r}; `--keep row` gives each row's number, counting from 0")
    for span in ranges(rows.x, rows.memory):
        if len(numbers := rows.numbers(span)):
            x, y = rows.read(span)
            folds = None if rows.folds is None else rows.folds[numbers]
            yield Inputs(x, dict.fromkeys(keep, numbers), y, folds)


def from_files(
    model: Model, paths: Sequence[str], key: str | None, keep: Sequence[str], emit: Listener
) -> Iterator[Inputs]:
    options = model.read_options(emit)
    files = Files(paths, options, beside=listed(key), apart=True, once=True)
    if files.are_tables:
        from nnctl.data.tables.parsing import reopener

        known = [*keep, *(field.name for field in (options.schema.inputs if options.schema else ()))]
        for table in files.tables(known):
            yield from _from_table(model, table, key, keep, options, reopener(files, table, known))
    for file in files.arrays:
        source = like_the_runs(file, Source(x=key), model.experiment.data, TEST_FIRST)
        keys = find_keys(file, source, TEST_FIRST, [model.experiment.data.weight], with_targets=False)
        if not key and len(set(map(split_of, file.shapes))) > 1:
            emit(Notice(f"predicting for {keys.x} in {file.name}; choose another with --x"))
        kept: dict[str, Any] = {name: np.array(labels, object) for name, labels in file.labels_of_rows(keys.x).items()}
        for name in (name for name in keep if name not in kept):
            kept[name] = read_arrays([file], keys._replace(y=existing(file, name))).y
            if math.prod(kept[name].shape[1:]) > 1:
                raise InputError(f"--keep takes one value a row, but {kept[name]} is {kept[name].shape}")
        yield from _from_array(model, model.prepared(read_arrays([file], keys), emit).x, kept, options)


def _from_array(model: Model, x: LazyArray, kept: dict[str, Any], options: ReadOptions) -> Iterator[Inputs]:
    check = RangeCheck(model.encoder)
    for rows in ranges(x, options.memory):
        options.emit(Progressed("predicting", rows.start, x.shape[0]))
        check_finite(block := x[rows], x, rows.start)
        check.update(block, x, rows.start)
        yield Inputs(block, {name: column[rows].ravel() for name, column in kept.items()})
    for notice in check.notices():
        options.emit(notice)


def _in_order(model: Model, file: "TableFile", key: str | None, keep: Sequence[str]) -> Schema:
    """For a model that was trained on an array: a table's lists, or else all its columns, in their order."""
    size = model.encoder.size
    in_lists = [name for name in file.names if name.startswith(f"{key}[") or (not key and name.endswith("]"))]
    for names in (in_lists, [name for name in file.names if name not in keep], file.names):
        if len(names) == size:
            return Schema([Field(name, "number") for name in names], [], file.names)
    raise InputError(
        f"{file.name} has {len(file.names)} columns, but the model takes {size} values; pass on others with --keep"
    )


def _from_table(
    model: Model,
    file: "TableFile",
    key: str | None,
    keep: Sequence[str],
    options: ReadOptions,
    reopen: "Callable[[], TableFile] | None" = None,
) -> Iterator[Inputs]:
    findings = InputFindings(model, file.name)
    yield from table_inputs(model, file, key, keep, options, findings.add, reopen)
    for notice in (*map(Notice, file.notices), *findings.notices()):
        options.emit(notice)


def table_inputs(
    model: Model,
    file: "TableFile",
    key: str | None,
    keep: Sequence[str],
    options: ReadOptions,
    note: Callable[[Array, Callable[[int], str]], None],
    reopen: "Callable[[], TableFile] | None" = None,
) -> Iterator[Inputs]:
    """`note` is shown each block, as `InputFindings.add` takes it."""
    from nnctl.data.tables.parsing import parsed_blocks

    encoding = model.encoder.encoding
    schema = encoding.schema.without_cells() if encoding else _in_order(model, file, key, keep)
    encoder = Encoder(encoding, schema, len(schema.inputs), file.name) if encoding else None
    for cells, raw in parsed_blocks(file, schema, keep, options, reopen):
        kept = {name: _kept(cells, name) for name in keep}
        if encoder:
            note(raw, cells.place)
            yield from _in_slices(raw, kept, encoder, encoder.encoding.width)
        elif (gaps := np.isnan(raw).any(axis=1)).any():
            raise InputError(f"{cells.place(int(gaps.argmax()))} has an empty cell, which this model cannot fill in")
        else:
            x = _arranged(model, raw).x[:] if len(raw) else raw
            note(x, cells.place)
            yield Inputs(x, kept)


def _in_slices(raw: Array, kept: dict[str, Any], encoder: Encoder, width: int) -> Iterator[Inputs]:
    """One-hot rows can be far wider than the text that they come from."""
    for piece in Inputs(raw, kept).slices(max(1, BLOCK_VALUES // width)):
        yield piece._replace(x=encoder(piece.x))


@dataclass(frozen=True)
class Verbatim:
    """JSON values of any types, to be written as they came."""

    values: list[Any]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Verbatim":
        return Verbatim(self.values[rows])


def _kept(cells: "Cells", name: str) -> Any:
    kinds = {type(row[name]) for row in cells.rows or () if name in row}
    is_plain = len(kinds) < 2 and kinds <= {str, int, bool} and name in cells.table.column_names
    return cells.table[name] if is_plain or not cells.rows else Verbatim([row.get(name) for row in cells.rows])


def _arranged(model: Model, x: LazyArray) -> Samples:
    return model.prepared(Samples(Named(x, "the input"), None, Keys("", None), {}), ignore)


def from_python(model: Model, rows: Any, emit: Listener) -> Iterator[Inputs]:
    """A path, an array with rows first, or any table that `python_records` takes."""
    schema = model.encoder.encoding and model.encoder.encoding.schema
    if schema and (column := schema.only_text_column) and (sentences := _sentences(rows)):
        rows = {column: sentences}
    if paths := as_paths(rows):
        return from_files(model, paths, None, (), emit)
    takes_a_table = model.encoder.encoding is not None
    if is_sparse(rows) and not takes_a_table:
        matrix = GivenArrays(x=rows).column("x")
        return _from_array(model, _arranged(model, matrix).x, {}, model.read_options(emit))
    has_names = hasattr(rows, "columns") or (hasattr(rows, "iloc") and takes_a_table)
    if not has_names and (array := as_numbers(rows)) is not None and not (takes_a_table and array.ndim == 2):
        if array.ndim == 1 and model.encoder.size > 1:
            raise InputError("the input's first axis must count its rows; for one row, pass [row]")
        return _from_array(model, _arranged(model, array).x, {}, model.read_options(emit))
    from nnctl.data.readers.objects import python_records

    return _from_table(model, python_records(rows, model.reader_version), None, (), model.read_options(emit))


def as_paths(rows: object) -> list[str]:
    """None, unless they stand for files."""
    if isinstance(rows, str | Path):
        return [str(rows)]
    return list(map(str, rows)) if isinstance(rows, list | tuple) and all(map(_is_file, rows)) else []


def _sentences(rows: Any) -> list[Any] | None:
    """One sentence, or a list, array or series of them. A single string that names a file is a path."""
    if isinstance(rows, str):
        return None if _is_file(rows) or _NAME_OF_DATA.fullmatch(rows) else [rows]
    is_flat = isinstance(rows, list | tuple) or getattr(rows, "ndim", None) == 1
    return list(rows) if is_flat and all(isinstance(row, str | float | None) for row in rows) else None


def _is_file(row: object) -> bool:
    return isinstance(row, str | Path) and os.path.isfile(row)  # noqa: PTH113, which would fail on a long sentence


def as_numbers(rows: Any) -> Array | None:
    try:
        array = np.asarray(rows)
    except ValueError:
        raise InputError("the input's rows differ in length") from None
    return array if array.ndim and array.dtype.kind in "biuf" else None
