"""A request's body as a model's input. Nothing in it is ever taken for the name of a file."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnctl.data.readers.given import Given, GivenArrays, GivenCsv, GivenTable, as_standard_input
from nnctl.data.tables.schema import Schema
from nnctl.errors import InputError
from nnctl.file_settings import STANDARD_INPUT
from nnctl.model.trained import Model
from nnctl.serving.images import image_folder, write_image
from nnctl.wording import some_of

CSV, JSON = "text/csv", "application/json"
FORMS = ("dataframe_records", "dataframe_split", "instances", "inputs")
MOST_ROWS = 100_000
MOST_CELLS = 10_000_000  # rows times distinct keys, which a small body can make huge


class TooLargeError(InputError):
    """Past one of a request's limits."""


class Body(NamedTuple):
    media_type: str
    content: bytes


def _check_rows(count: int) -> None:
    if count > MOST_ROWS:
        raise TooLargeError(f"a request may have at most {MOST_ROWS:,} rows; send them in several")


def _from_split(split: Any) -> list[Any]:
    if not (isinstance(split, dict) and isinstance(rows := split.get("data"), list)):
        raise InputError('dataframe_split must look like {"columns": ["a", "b"], "data": [[1, 2], [3, 4]]}')
    if (columns := split.get("columns")) is None:
        return rows
    if not isinstance(columns, list) or len(names := list(dict.fromkeys(map(str, columns)))) < len(columns):
        raise InputError("the columns of dataframe_split must be a list of different names")
    for number, row in enumerate(rows):
        if not isinstance(row, list) or len(row) != len(names):
            raise InputError(f"row {number} (counting from 0) must be a list with a value for each of the columns")
    return [dict(zip(names, row, strict=True)) for row in rows]


def json_rows(content: bytes) -> list[Any]:
    try:
        request = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not JSON: {error}") from None
    keys = [key for key, value in request.items() if value or key != "params"] if isinstance(request, dict) else []
    if len(keys) != 1 or keys[0] not in FORMS:
        raise InputError(f"the body must be an object with just one of the keys {', '.join(FORMS)}")
    rows = request[keys[0]]
    if keys[0] == "dataframe_split":
        rows = _from_split(rows)
    elif keys[0] == "inputs" and isinstance(rows, dict) and all(isinstance(each, list) for each in rows.values()):
        if len(set(map(len, rows.values()))) > 1:
            raise InputError("the columns of inputs differ in length")
        rows = [dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True)]
    if not isinstance(rows, list) or not rows:
        raise InputError(f"{keys[0]} must be a list of one row or more")
    _check_rows(len(rows))
    return rows


def _as_given(model: Model, rows: list[Any]) -> Given:
    encoding = model.encoder.encoding
    if all(isinstance(row, dict) for row in rows):
        if len(rows) * len(set(chain.from_iterable(rows))) > MOST_CELLS:
            raise TooLargeError(f"its rows times its columns pass the limit of {MOST_CELLS:,}; send them in several")
        return GivenTable.of(rows)
    if any(isinstance(row, dict) for row in rows):
        raise InputError("some rows are objects and some are not; write them all alike")
    if not encoding:
        return GivenArrays(x=rows)
    if len(inputs := encoding.schema.inputs) == 1 and not any(isinstance(row, list) for row in rows):
        return GivenTable.of({inputs[0].name: rows})
    if not all(isinstance(row, list) and len(row) == len(rows[0]) for row in rows):
        raise InputError("each row must be an object, or else all must be lists of one length")
    return GivenTable.of(np.array(rows, object))


def _with_image_files(schema: Schema, column: str, rows: list[Any], folder: Path) -> list[dict[str, Any]]:
    """With no other keys than the model's own, so that only a name from `write_image` can reach that column."""
    fields = schema.inputs
    if len(fields) == 1:
        rows = [row if isinstance(row, dict) else {column: row} for row in rows]
    required = {column, *(field.name for field in fields if not field.may_be_absent)}
    for number, row in enumerate(rows):
        if not (isinstance(row, dict) and required <= row.keys()):
            raise InputError(f"row {number} (counting from 0) must be an object with {some_of(sorted(required), 30)}")
    return [
        {field.name: row.get(field.name) for field in fields} | {column: write_image(folder, number, row[column])}
        for number, row in enumerate(rows)
    ]


@contextmanager
def opened(model: Model, body: Body) -> Iterator[list[str]]:
    """The paths by which the readers find this body, and nothing else."""
    schema = model.encoder.encoding and model.encoder.encoding.schema
    image_column = schema and schema.image_column
    with ExitStack() as stack:
        data: Given
        if body.media_type == CSV:
            if image_column:
                raise InputError(f"send JSON, with the content of each image in base64 as {image_column.name!r}")
            _check_rows(body.content.count(b"\n") - 1)
            data = GivenCsv(body.content)
        else:
            rows = json_rows(body.content)
            if schema and image_column:
                rows = _with_image_files(schema, image_column.name, rows, stack.enter_context(image_folder()))
            elif takes_images(model) and isinstance(rows[0], str):
                folder = stack.enter_context(image_folder())
                yield [write_image(folder, number, row) for number, row in enumerate(rows)]
                return
            data = _as_given(model, rows)
        stack.enter_context(as_standard_input(data))
        yield [STANDARD_INPUT]


def takes_images(model: Model) -> bool:
    return model.encoder.image_settings(model.reader_version) is not None
