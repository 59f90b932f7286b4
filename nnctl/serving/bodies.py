"""A request's body as a model's input. Nothing in it is ever taken for the name of a file."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from nnctl.data.frequency import Frequency
from nnctl.data.readers.dialect import SAMPLE_LINES, sniff
from nnctl.data.readers.given import Given, GivenArrays, GivenCsv, GivenTable, as_standard_input
from nnctl.data.readers.records import numbered_names
from nnctl.data.tables.schema import Schema
from nnctl.errors import InputError
from nnctl.file_settings import STANDARD_INPUT, listed
from nnctl.model.trained import Model
from nnctl.serving.forms import json_rows
from nnctl.serving.images import image_files, takes_images
from nnctl.serving.limits import MOST_FURTHER_COLUMNS, check_table_size
from nnctl.wording import some_of

CSV, JSON = "text/csv", "application/json"
MOST_AXES = 8
MILLISECONDS_SINCE_1970 = range(10**11, 10**14)  # from 1973 to 5138, and so neither seconds nor microseconds

Record = dict[str, Any]


class Body(NamedTuple):
    media_type: str
    content: bytes


def _schema(model: Model) -> Schema | None:
    return model.encoder.encoding.schema if model.encoder.encoding else None


def _input_count(model: Model) -> int:
    schema = _schema(model)
    return len(schema.columns) if schema else model.encoder.size


def _leaves(cell: Any) -> list[Any]:
    """The values in nested lists. Lists of uneven depth, or deeper than any array, stay among them."""
    values = [cell]
    for _ in range(MOST_AXES):
        if all(isinstance(each, list) for each in values):
            values = list(chain.from_iterable(values))
    return values


def _is_array(cell: Any) -> bool:
    return not any(isinstance(each, list | dict) for each in _leaves(cell))


def _without_nested_cells(row: Record) -> Record:
    """No model takes them, and Arrow would make a column of every key in them."""
    nested = [name for name, cell in row.items() if isinstance(cell, list | dict) and not _is_array(cell)]
    return row | dict.fromkeys(nested, "{...}")


def _width(rows: list[Record]) -> int:
    """The table's columns, in which each place of a list is one."""
    widths = Counter(set(chain.from_iterable(rows)))
    for row in rows:
        for name, cell in row.items():
            if isinstance(cell, list):
                widths[name] = max(widths[name], len(_leaves(cell)))
    return widths.total()


def _date_columns(model: Model) -> list[str]:
    schema, data = _schema(model), model.experiment.data
    names = [field.name for field in schema.inputs if field.kind == "date"] if schema else []
    if data.window and data.window.frequency and Frequency.parse(data.window.frequency).unit:
        names += listed(data.time)
    return names


def _write_out_dates(rows: list[Record], name: str) -> None:
    """By default, pandas' `to_json` gives a date as milliseconds since 1970."""
    with_numbers = [row for row in rows if type(row.get(name)) is int]
    if max((abs(row[name]) for row in with_numbers), default=0) in MILLISECONDS_SINCE_1970:
        for row in with_numbers:
            row[name] = str(np.datetime64(row[name], "ms"))


def _as_table(model: Model, rows: list[Record]) -> GivenTable:
    rows = list(map(_without_nested_cells, rows))
    check_table_size(len(rows), _width(rows), _input_count(model))
    for name in _date_columns(model):
        _write_out_dates(rows, name)
    return GivenTable.of(rows)


def _as_array(rows: list[Any]) -> GivenArrays:
    kinds = set(map(type, _leaves(rows)))
    if kinds & {str, dict}:
        raise InputError("this model takes numbers, so write each row as a list of them")
    try:
        return GivenArrays(x=np.array(rows, np.int64 if kinds == {int} else np.float64))  # in which null is NaN
    except ValueError:
        raise InputError("the rows differ in shape; write them all alike") from None
    except OverflowError:
        raise InputError("a number is too large to compute with") from None


def _as_given(model: Model, rows: list[Any]) -> Given:
    schema = _schema(model)
    if all(isinstance(row, dict) for row in rows):
        return _as_table(model, rows)
    if any(isinstance(row, dict) for row in rows):
        raise InputError("some rows are objects and some are not; write them all alike")
    if not schema:
        return _as_array(rows)
    if len(schema.inputs) == 1 and not any(isinstance(row, list) for row in rows):
        return _as_table(model, [{schema.inputs[0].name: row} for row in rows])
    if not all(isinstance(row, list) and len(row) == len(rows[0]) for row in rows):
        raise InputError("each row must be an object, or else all must be lists of one length")
    names = numbered_names(len(rows[0]))
    return _as_table(model, [dict(zip(names, row, strict=True)) for row in rows])


def _as_csv(model: Model, content: bytes) -> GivenCsv:
    rows = max(content.count(b"\n"), content.count(b"\r")) - 1
    columns = 1
    if len(content) > MOST_FURTHER_COLUMNS:
        text = content.replace(b"\0", b"")  # which UTF-16 is full of
        first_rows = islice(sniff(text, None, ()).rows(text), SAMPLE_LINES)
        columns = max((len(row.cells) for row in first_rows), default=1)
    check_table_size(rows, columns, _input_count(model))
    return GivenCsv(content)


def _only_inputs(schema: Schema, column: str, rows: list[Any]) -> list[Record]:
    """With no other keys than the model's own, so that no other spelling of `column` can bring a path into it."""
    fields = schema.inputs
    if len(fields) == 1:
        rows = [row if isinstance(row, dict) else {column: row} for row in rows]
    required = {column, *(field.name for field in fields if not field.may_be_absent)}
    for number, row in enumerate(rows):
        if not (isinstance(row, dict) and required <= row.keys()):
            raise InputError(f"row {number} (counting from 0) must be an object with {some_of(sorted(required), 30)}")
    return [{field.name: row.get(field.name) for field in fields} for row in rows]


def _sole_value(row: Any) -> Any:
    """An image may come as the only column of a table, under any name."""
    return next(iter(row.values())) if isinstance(row, dict) and len(row) == 1 else row


@contextmanager
def opened(model: Model, body: Body) -> Iterator[list[str]]:
    """The paths by which the readers find this body, and nothing else."""
    schema = _schema(model)
    column = schema.image_column.name if schema and schema.image_column else None
    if body.media_type == CSV:
        if column is not None:
            raise InputError(f"send JSON, with the content of each image in base64 as {column!r}")
        with as_standard_input(_as_csv(model, body.content)):
            yield [STANDARD_INPUT]
        return
    rows = json_rows(body.content)
    if schema and column is not None:
        rows = _only_inputs(schema, column, rows)
        with image_files([row[column] for row in rows]) as paths:
            rows = [row | {column: path} for row, path in zip(rows, paths, strict=True)]
            with as_standard_input(_as_table(model, rows)):
                yield [STANDARD_INPUT]
    elif takes_images(model) and isinstance(_sole_value(rows[0]), str):
        with image_files(list(map(_sole_value, rows))) as paths:
            yield paths
    else:
        with as_standard_input(_as_given(model, rows)):
            yield [STANDARD_INPUT]
