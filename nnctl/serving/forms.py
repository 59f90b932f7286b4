"""The rows of a JSON body, in any of the forms that MLflow's scoring server takes."""

import json
from typing import Any

from nnctl.errors import InputError
from nnctl.serving.limits import MOST_ROWS, check_limit

FORMS = ("dataframe_records", "dataframe_split", "instances", "inputs")


def _from_split(split: Any) -> list[Any]:
    if not (isinstance(split, dict) and isinstance(rows := split.get("data"), list)):
        raise InputError('dataframe_split must look like {"columns": ["a", "b"], "data": [[1, 2], [3, 4]]}')
    if (columns := split.get("columns")) is None:
        return rows
    if not isinstance(columns, list) or len(names := list(dict.fromkeys(map(str, columns)))) < len(columns):
        raise InputError("the columns of dataframe_split must be a list of different names")
    check_limit(len(rows), MOST_ROWS, "rows")
    for number, row in enumerate(rows):
        if not isinstance(row, list) or len(row) != len(names):
            raise InputError(f"row {number} (counting from 0) must be a list with a value for each of the columns")
    return [dict(zip(names, row, strict=True)) for row in rows]


def _from_columns(columns: dict[str, list[Any]]) -> list[Any]:
    lengths = set(map(len, columns.values()))
    if len(lengths) > 1:
        raise InputError("the columns differ in length; give each a value for every row")
    check_limit(max(lengths, default=0), MOST_ROWS, "rows")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _rows_in(form: str, value: Any) -> Any:
    if form == "dataframe_split":
        return _from_split(value)
    if isinstance(value, dict) and all(isinstance(each, list) for each in value.values()):
        return _from_columns(value)
    is_one_row = form == "inputs" and isinstance(value, dict | str)
    return [value] if is_one_row else value


def json_rows(content: bytes) -> list[Any]:
    try:
        request = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not JSON: {error}") from None
    if isinstance(request, dict) and request.pop("params", None):
        raise InputError("the model takes no params; a threshold or an interval is an option of `nnctl serve`")
    if not (isinstance(request, dict) and len(request) == 1 and request.keys() <= set(FORMS)):
        raise InputError(f"the body must be an object with just one of the keys {', '.join(FORMS)}")
    [(form, value)] = request.items()
    rows = _rows_in(form, value)
    if not isinstance(rows, list) or not rows:
        raise InputError(f"{form} must be a list of one row or more")
    check_limit(len(rows), MOST_ROWS, "rows")
    return rows
