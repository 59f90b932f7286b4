"""A table that is stored as arrays, as blocks of Arrow columns."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnctl.data.readers.array_tables import ArrayTable
from nnctl.data.readers.base import ReadOptions, Stored
from nnctl.data.readers.records import Cells, counted_from
from nnctl.errors import InputError
from nnctl.events import Progressed
from nnctl.ops.arrays import Array

BLOCK_BYTES = 8 << 20
TALLEST_BLOCK_BYTES = 64 << 20  # to which a block may grow, so that a chunk is not unpacked many times


def _text(values: Array) -> pa.Array:
    """Bytes that are not UTF-8 are taken as Windows-1252, as in a CSV."""
    try:
        return pa.array(values.tolist(), pa.binary()).cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([cell.decode("cp1252", "replace") for cell in values.tolist()], pa.string())


def _arrow(values: Array, name: str) -> pa.Array:
    if values.ndim > 1:
        flat = _arrow(values.reshape(-1), name)
        width = math.prod(values.shape[1:])
        return flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width)
    metadata = dict(values.dtype.metadata or {})
    if members := metadata.get("enum"):  # HDF5's categories
        indices = pc.index_in(values.astype(np.int64), pa.array(members.values(), pa.int64()))
        return pa.DictionaryArray.from_arrays(indices, list(members))
    if values.dtype.kind == "S" or metadata.get("vlen") in (str, bytes):
        return _text(values)
    if values.dtype.kind in "OU":
        values = values.tolist()
    elif values.dtype.kind == "f":
        values = values.astype(np.float32 if values.itemsize <= 4 else np.float64)
    elif values.dtype.kind == "M" and np.datetime_data(values.dtype)[0] in "YMWhm":  # units that Arrow lacks
        values = values.astype("datetime64[s]")
    else:
        values = values.astype(values.dtype.newbyteorder("="))
    try:
        return pa.array(values, from_pandas=True)  # by which NaN is null
    except pa.ArrowException:
        raise InputError(f"{name} holds values that are neither numbers, text nor dates; save the rest") from None


def _columns(column: str, values: Array, array: Stored) -> Iterator[tuple[str, pa.Array]]:
    """The fields of a compound array are columns, and those of a field are `field.inner`."""
    if axis := array.time_axis:
        values = np.datetime64(axis.origin, "us") + values * np.timedelta64(axis.unit, "us")
    if values.dtype.names is None:
        yield column, _arrow(values, f"column {column!r} of {array}")
    for field in values.dtype.names or ():
        yield from _columns(f"{column}.{field}" if column else field, values[field], array)


def array_blocks(table: ArrayTable, name: str, options: ReadOptions) -> Iterator[Cells]:
    arrays = {column: table.file.stored(key) for column, key in table.keys.items()}
    row_bytes = sum(math.prod(array.shape[1:]) * max(array.dtype.itemsize, 8) for array in arrays.values())
    chunk_rows = min(max(array.chunk_rows for array in arrays.values()), TALLEST_BLOCK_BYTES // row_bytes)
    block_rows = max(1, BLOCK_BYTES // row_bytes, chunk_rows)
    rows = next(iter(arrays.values())).shape[0]
    for index, blocks in enumerate(zip(*(array.blocks(block_rows) for array in arrays.values()), strict=True)):
        options.emit(Progressed(f"reading {name}", index * block_rows, rows))
        columns: dict[str, pa.Array] = {}
        for (column, array), block in zip(arrays.items(), blocks, strict=True):
            columns.update(_columns("", block.ravel(), array) if block.dtype.names else _columns(column, block, array))
        yield Cells(pa.table(columns), counted_from(name, index * block_rows))
