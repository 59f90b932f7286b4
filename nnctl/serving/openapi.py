"""The OpenAPI document of a model's server.

Categories and ranges are those of training. They are given as information, not as constraints, since a model takes
other values too.
"""

from typing import Any

import numpy as np

from nnctl import __version__
from nnctl.data.series.reading import EACH_ROW
from nnctl.data.tables.calendar import written_date
from nnctl.data.tables.encoding import Code
from nnctl.data.tables.schema import Field
from nnctl.file_settings import listed
from nnctl.model.trained import Model
from nnctl.ops.arrays import Shape, describe_shape
from nnctl.serving.bodies import CSV, JSON
from nnctl.serving.images import takes_images
from nnctl.serving.limits import MOST_ROWS

JsonSchema = dict[str, Any]

MOST_CATEGORIES = 1000  # that are listed for a column
IMAGE: JsonSchema = {"type": "string", "contentEncoding": "base64", "description": "The content of an image file."}
TYPES = {"number": "number", "boolean": "boolean"}  # a column of any other kind holds strings


def _list_of(items: JsonSchema, **keys: object) -> JsonSchema:
    return {"type": "array", "items": items, **keys}


def _object(**properties: JsonSchema) -> JsonSchema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _column(field: Field, code: Code) -> JsonSchema:
    if field.kind == "image":
        return IMAGE
    schema: JsonSchema = {"type": [TYPES.get(field.kind, "string"), "null"], "description": f"A {field.kind}."}
    if field.kind == "category":
        categories = list(field.categories)
        schema["type"] = ["string", "number", "null"]
        schema["description"] += f" The model knows {len(categories):,}, and takes any other as unknown."
        schema["examples"] = categories[:MOST_CATEGORIES]
    if field.kind == "date":
        schema["type"] = ["string", "integer", "null"]
        schema["description"] += " A number is milliseconds since 1970."
    if code.extremes:
        low, high = map(written_date, code.extremes) if field.kind == "date" else code.extremes
        schema["description"] += f" In training it went from {low} to {high}."
        schema |= {"x-minimum": low, "x-maximum": high, "examples": [low, high]}
    return schema


def _nested(shape: Shape) -> JsonSchema:
    return _list_of(_nested(shape[1:]), minItems=shape[0], maxItems=shape[0]) if shape else {"type": "number"}


def _row(model: Model) -> JsonSchema:
    data, encoder = model.experiment.data, model.encoder
    if not encoder.encoding:
        if data.series == EACH_ROW:
            return {"type": "array", "description": "A whole series, step by step. Shorter ones end in nulls."}
        if data.is_series:
            return {"description": "One step of a series: its values, in the order of the training data."}
        array = _nested(encoder.stored_shape) | {"description": f"{describe_shape(encoder.stored_shape)} numbers."}
        return {"oneOf": [IMAGE, array]} if takes_images(model) else array
    columns = {field.name: _column(field, code) for field, code in encoder.encoding.columns}
    required = [field.name for field in encoder.encoding.schema.inputs if not field.may_be_absent]
    if data.is_series:
        required = list(dict.fromkeys([*required, *listed(data.series), *listed(data.time)]))
        columns |= {name: {"description": "Names the series of this step."} for name in listed(data.series)}
        columns |= {name: {"description": "The step's time."} for name in listed(data.time)}
    return {"type": "object", "properties": columns, "required": required}


def _prediction(model: Model) -> JsonSchema:
    schema: JsonSchema = {"type": "object", "description": "The columns that `nnctl predict` gives."}
    if model.experiment.data.is_series:
        return schema | {"description": "The series' name and time, and then the columns that `nnctl predict` gives."}
    outputs = np.ones((1, model.head.size))
    columns = model.head.decode(model.head.reduce(outputs, outputs))
    types = {"f": "number", "i": "integer", "u": "integer", "b": "boolean"}
    properties = {name: {"type": types.get(column.dtype.kind, "string")} for name, column in columns.items()}
    if model.head.classes and "prediction" in properties:
        properties["prediction"]["enum"] = model.head.classes  # type: ignore[assignment]
    return schema | {"properties": properties}


def _response(description: str, schema: JsonSchema) -> JsonSchema:
    return {"description": description, "content": {JSON: {"schema": schema}}}


def openapi_document(model: Model, most_bytes: int) -> dict[str, Any]:
    rows = _list_of({"$ref": "#/components/schemas/Row"}, minItems=1, maxItems=MOST_ROWS)
    split = _object(columns=_list_of({"type": ["string", "integer"]}), data=_list_of(_list_of({})))
    columns = {"type": "object", "additionalProperties": _list_of({}), "description": "The values of each column."}
    forms = [
        _object(dataframe_records=rows),
        _object(dataframe_split=split),
        _object(instances=rows),
        _object(inputs={"oneOf": [rows, columns]}),
    ]
    error = _object(error={"type": "string"})
    predictions = _object(predictions=_list_of({"$ref": "#/components/schemas/Prediction"}))
    invocations = {
        "summary": "Predict for some rows.",
        "requestBody": {
            "required": True,
            "content": {JSON: {"schema": {"oneOf": forms}}, CSV: {"schema": {"type": "string"}}},
        },
        "responses": {
            "200": _response("The predictions, in the order of the rows.", predictions),
            "400": _response("The request is wrong.", error),
            "413": _response(f"The body has over {most_bytes:,} bytes, or too many rows, cells or pixels.", error),
        },
    }
    ping = {"summary": "Tell whether the model is ready.", "responses": {"200": {"description": "It is."}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": f"An nnctl model for {model.head.task}", "version": __version__},
        "paths": {"/invocations": {"post": invocations}, "/ping": {"get": ping}},
        "components": {"schemas": {"Row": _row(model), "Prediction": _prediction(model)}},
    }
