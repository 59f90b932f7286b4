"""A table's encoding as a graph, with an input for each column. A gap is NaN, or empty text."""

from typing import Any

import numpy as np

from nnctl.data.tables.calendar import DAY, MONDAY, PERIODS, STEPS, Cycle, cycle_inputs
from nnctl.data.tables.encoding import Code, Encoding
from nnctl.data.tables.lookups import MISSING_KEY, NO_KEY, Lookup
from nnctl.data.tables.numbers import gap_codes
from nnctl.data.tables.schema import TRUTH, UNLISTED, Field, missing_cells
from nnctl.data.tables.target_encoding import FOLDS, HASH_FACTOR, HASH_MODULUS, TargetEncoding
from nnctl.export.builder import Builder, onnx_type
from nnctl.ops.arrays import Array

CASES = (str.upper, str.title, str)


def _encoded_labels(graph: Builder, cells: str, places: dict[Any, int], default: int) -> str:
    kind = "strings" if isinstance(next(iter(places)), str) else "int64s"
    keys: dict[str, Any] = {f"keys_{kind}": list(places)}
    return graph("ai.onnx.ml.LabelEncoder", cells, values_int64s=list(places.values()), default_int64=default, **keys)


def _looked_up(graph: Builder, field: Field, places: dict[str, int], default: int, table: Array) -> str:
    return graph("Gather", table, _encoded_labels(graph, graph.input(field.name, object, ()), places, default))


def _spellings(field: Field, missing: int) -> dict[str, int]:
    """Each cell that stands for a category, with that category's number."""
    places = {case(text): place for case in CASES for text, place in field.categories.items()}
    places |= {cell: field.categories[text] for cell, text in (field.aliases | field.spellings).items()}
    return places | dict.fromkeys(missing_cells(field), missing)


def _category(graph: Builder, field: Field, code: Code, precision: type) -> str:
    width = code.width(field)
    places = _spellings(field, width - 1 if code.missing else width)
    other = len(field.categories) if code.rare else width
    return _looked_up(graph, field, places, other, np.eye(width + 1, width, dtype=precision))


def _index(graph: Builder, field: Field, lookup: Lookup) -> str:
    """As `Lookup.indices`. A code's column is already an input of the graph."""
    if field.kind == "category":
        keys = _encoded_labels(graph, graph.input(field.name, object, ()), _spellings(field, MISSING_KEY), UNLISTED)
    else:
        cells = graph.cast(field.name, np.float64)
        is_whole = graph("Equal", cells, graph("Floor", cells))
        keys = graph("Where", is_whole, graph.cast(cells, np.int64), [NO_KEY])
        keys = graph("Where", _is_missing(graph, field, cells, np.float64), [MISSING_KEY], keys)
    return _encoded_labels(graph, keys, {NO_KEY: 0} | {key: place for place, key in enumerate(lookup.keys, 1)}, 0)


def _target_encoded(graph: Builder, encoding: TargetEncoding, indices: list[str]) -> list[str]:
    """As `TargetEncoding.inputs`."""
    sizes = encoding.sizes
    indices = [graph("Where", graph("Less", own, [size]), own, [0]) for own, size in zip(indices, sizes, strict=True)]
    hashes = graph("Identity", [0])
    for own in indices:
        hashes = graph("Mod", graph("Mul", graph("Add", graph("Add", hashes, own), [1]), [HASH_FACTOR]), [HASH_MODULUS])
    folds, blocks = graph("Mod", hashes, [FOLDS]), []
    for (first, *others), (known, table) in zip(encoding.columns, encoding.tables, strict=True):
        keys = indices[first]
        for column in others:
            keys = graph("Add", graph("Mul", keys, [sizes[column]]), indices[column])
        places = _encoded_labels(graph, keys, {key: place for place, key in enumerate(known.tolist())}, len(known))
        blocks.append(graph("Gather", table, graph("Add", graph("Mul", places, [FOLDS]), folds)))
    return blocks


def _boolean(graph: Builder, field: Field, code: Code, precision: type) -> str:
    places = {case(word): int(truth) for word, truth in TRUTH.items() for case in CASES}
    values_and_flags: Array = np.array([[0, 0], [1, 0], [code.fill, 1]], precision)
    return _looked_up(graph, field, places, 2, values_and_flags[:, : code.width(field)].copy())


def _calendar(graph: Builder, seconds: str, missing: str, cycle: Cycle) -> str:
    """As `step_in_cycle`, and then the step's inputs."""
    since_monday = graph("Sub", seconds, np.array(MONDAY, float))
    steps = graph("Floor", graph("Div", since_monday, np.array(PERIODS[cycle] / STEPS[cycle])))
    steps = graph("Mod", graph("Cast", steps, to=onnx_type(np.int64)), [STEPS[cycle]])
    steps = graph("Squeeze", graph("Where", missing, [STEPS[cycle]], steps), [1])
    return graph("Gather", cycle_inputs(cycle).astype(np.float32), steps)


def _is_missing(graph: Builder, field: Field, cells: str, dtype: type) -> str:
    missing = graph("IsNaN", cells)
    for gap in (np.inf, -np.inf, *gap_codes(*field.missing)):
        missing = graph("Or", missing, graph("Equal", cells, np.array(gap, dtype)))
    return missing


def _quantity(graph: Builder, field: Field, code: Code, precision: type, *, clips: bool) -> list[str]:
    """A number, or a date as seconds since 1970, for which float32 is too coarse."""
    given = np.float64 if field.kind == "date" else precision
    cells = graph("Unsqueeze", graph.input(field.name, given, ()), [1])
    missing = _is_missing(graph, field, cells, given)
    value = filled = graph("Where", missing, np.array(code.fill, given), cells)
    if clips and code.extremes:
        value = graph("Clip", value, *(np.array(bound, given) for bound in code.bounds(field)))
    blocks = [graph("Div", value, np.array(DAY, given)) if field.kind == "date" else value]
    blocks += [_calendar(graph, filled, missing, cycle) for cycle in code.cycles]
    blocks += [missing] if code.missing else []
    return [graph("Cast", block, to=onnx_type(precision)) for block in blocks]


def tokens_input(encoding: Encoding) -> str:
    return "_".join([*encoding.schema.text_columns, "tokens"])


def tokens_note(encoding: Encoding | None) -> str | None:
    """ONNX has no operators for normalising and hashing text."""
    if not (encoding and encoding.text):
        return None
    return (
        f"text is not tokenised inside this file: its input {tokens_input(encoding)!r} takes {encoding.text.length} "
        "int64 indices a row, with 0 as padding. In Python, nnctl.load(CHECKPOINT).tokens(rows) gives them"
    )


def table_inputs(graph: Builder, encoding: Encoding, precision: type) -> str:
    """(rows, inputs), not yet scaled."""
    blocks = []
    for field, code in encoding.columns:
        if field.kind in ("number", "date"):
            blocks += _quantity(graph, field, code, precision, clips=encoding.clips)
        elif code.width(field):
            blocks.append((_category if field.kind == "category" else _boolean)(graph, field, code, precision))
    indices = [_index(graph, encoding.schema.inputs[lookup.field], lookup) for lookup in encoding.lookups]
    encoded = _target_encoded(graph, encoding.target_encoding, indices) if encoding.target_encoding else []
    blocks += [graph.cast(block, precision) for block in (*encoded, *(graph("Unsqueeze", own, [1]) for own in indices))]
    if encoding.text:
        blocks.append(graph.cast(graph.input(tokens_input(encoding), np.int64, [encoding.text.length]), precision))
    if encoding.image and (column := encoding.schema.image_column):
        blocks.append(graph("Flatten", graph.input(column.name, precision, encoding.image.shape)))
    return graph("Concat", *blocks, axis=1)
