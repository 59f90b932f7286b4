"""Columns as CSV or JSON Lines text, built by Arrow a block at a time, or as HDF5."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnctl.data.lazy_arrays import Spooled
from nnctl.data.tables.cells import as_text
from nnctl.data.tables.numbers import holds_numbers
from nnctl.errors import InputError
from nnctl.heads.base import Columns
from nnctl.ops.arrays import Array
from nnctl.prediction.inputs import Verbatim
from nnctl.prediction.predictor import with_rows

# What a spreadsheet would run, and the numbers among that, which it would not.
FORMULA = r"^(\s*[=+\-@][\s\S]|[\t\r])"
NUMBER = r"^\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*$"


def _arrow(column: Any) -> pa.ChunkedArray:
    if isinstance(column, Verbatim):
        return pa.chunked_array(
            [[cell if isinstance(cell, str | None) else json.dumps(cell) for cell in column.values]], pa.string()
        )
    if isinstance(column, np.ndarray) and any(isinstance(cell, bytes) for cell in column[:1]):
        column = [cell.decode(errors="backslashreplace") for cell in column.tolist()]
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _flat(columns: Columns) -> Iterator[tuple[str, Any]]:
    for name, column in columns.items():
        if isinstance(column, np.ndarray) and column.ndim == 2:
            yield from ((f"{name}_{index}", each) for index, each in enumerate(np.ascontiguousarray(column.T)))
        else:
            yield name, column


def _is_plain(cells: pa.ChunkedArray) -> bool:
    return holds_numbers(cells) or cells.type == pa.bool_()


def _csv_cells(column: Any) -> pa.ChunkedArray:
    cells = _arrow(column)
    text = pc.fill_null(as_text(cells), "")
    if _is_plain(cells) or not pc.any(pc.match_substring_regex(text, FORMULA + r'|[,;\t"\r\n]')).as_py():
        return text
    runs = pc.and_not(pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, NUMBER))
    text = pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, r'[,;\t"\r\n]'), quoted, text)


def _json_cells(column: Any) -> pa.ChunkedArray:
    if isinstance(column, Verbatim):
        return pa.chunked_array([["null" if cell != cell else json.dumps(cell) for cell in column.values]])
    cells = _arrow(column)
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_finite(cells), cells, None)
    text = as_text(cells)
    if not _is_plain(cells):
        coded = pc.dictionary_encode(text.combine_chunks())
        text = pa.chunked_array(
            [pa.array(map(json.dumps, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)]
        )
    return pc.fill_null(text, "null")


def _lines(*parts: pa.ChunkedArray | str) -> bytes:
    lines = pc.binary_join_element_wise(*parts, "\n", "").combine_chunks()
    return bytes(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer())


def csv_text(blocks: Iterable[Columns]) -> Iterator[bytes]:
    for index, columns in enumerate(blocks):
        names, cells = zip(*_flat(columns), strict=True)
        if index == 0:
            yield ",".join(_csv_cells(pa.chunked_array([names])).to_pylist()).encode() + b"\n"
        if len(cells[0]):
            yield _lines(pc.binary_join_element_wise(*map(_csv_cells, cells), ","))


def jsonl_text(blocks: Iterable[Columns]) -> Iterator[bytes]:
    for columns in with_rows(blocks):
        parts = [part for name, cells in _flat(columns) for part in (f", {json.dumps(name)}: ", _json_cells(cells))]
        yield _lines("{" + parts[0][2:], *parts[1:], "}")


def write_hdf5(blocks: Iterable[Columns], path: Path, matrix_key: str | None) -> None:
    """An array for each column; the one named `matrix_key` becomes `x`, ready to train on."""
    from nnctl.data.native import native_file, write_column

    numbers: dict[str, Spooled] = defaultdict(Spooled)
    kept: dict[str, list[Array]] = defaultdict(list)  # whose type may differ from block to block
    for columns in with_rows(blocks):
        for name, column in columns.items():
            if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
                numbers[name].append(column)
            elif holds_numbers(cells := _arrow(column)):
                kept[name].append(cells.to_numpy())
            else:
                kept[name].append(np.strings.encode(np.array(pc.fill_null(as_text(cells), "").to_pylist())))
    if not (numbers or kept):
        raise InputError("the input has no rows")
    if matrix_key not in (None, "x") and "x" in numbers | kept:
        raise InputError("a layer's outputs are stored as x, so a kept column cannot have that name")
    with native_file(path) as file:
        for name, column in (numbers | {name: np.concatenate(parts) for name, parts in kept.items()}).items():
            write_column(file, "x" if name == matrix_key else name.replace("/", "_"), column)
