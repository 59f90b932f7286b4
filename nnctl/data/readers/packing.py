"""netCDF's conventions for storing numbers: packed into small integers, with fill values for gaps, or as times."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from nnctl.data.readers.base import Stored, TimeAxis
from nnctl.errors import InputError
from nnctl.ops.arrays import Array

FILL_ATTRIBUTES = ("_FillValue", "missing_value")
PACKING_ATTRIBUTES = ("scale_factor", "add_offset")
DEFAULT_FILL = 9.969209968386869e36  # what netCDF leaves in floats that were never written
TIME_UNITS = re.compile(
    r"(days|hours|minutes|(?:milli|micro)?seconds) since (\d+)-(\d+)-(\d+)(?:[ T](\d+):(\d+):(\d+))?"
)
CALENDARS = ("standard", "gregorian", "proleptic_gregorian")


def _numbers(attributes: Mapping[str, Any], key: str, name: str) -> Array:
    values = np.ravel(attributes.get(key, ()))
    try:
        return values if values.dtype.kind in "iuf" else values.astype(float)
    except (TypeError, ValueError):
        raise InputError(f"the attribute {key} of {name} is {attributes[key]!r}; make it a number") from None


def _fills(attributes: Mapping[str, Any], name: str) -> Array:
    return np.concatenate([_numbers(attributes, key, name) for key in FILL_ATTRIBUTES])


class Unpacked(Stored):
    """packed · scale_factor + add_offset, with NaN for the fill values."""

    def __init__(self, packed: Stored, attributes: Mapping[str, Any]) -> None:
        scale, offset = (_numbers(attributes, key, packed.name) for key in PACKING_ATTRIBUTES)
        if max(len(scale), len(offset)) > 1:
            raise InputError(f"{packed} has several values as its scale_factor or add_offset; unpack it first")
        dtype = np.result_type(np.float32, packed.dtype, *scale, *offset)
        super().__init__(packed.name, packed.identity, packed.shape, dtype)
        self.chunk_rows = packed.chunk_rows
        self._packed = packed
        self._scale = scale[0] if len(scale) else 1
        self._offset = offset[0] if len(offset) else 0
        self._is_unsigned = packed.dtype.kind == "i" and attributes.get("_Unsigned") in ("true", b"true")
        fills = _fills(attributes, packed.name)
        # A float32 array's fill value is often written as a double.
        self._fills = fills.astype(packed.dtype) if packed.dtype.kind == "f" else fills

    def read(self, rows: slice) -> Array:
        packed = self._packed[rows]
        values = (packed.view(f"u{packed.itemsize}") if self._is_unsigned else packed).astype(self.dtype)
        values *= self._scale
        values += self._offset
        values[np.isin(packed, self._fills)] = np.nan
        return values

    def remark_on(self, row: int) -> str:
        packed = self._packed[row : row + 1]
        fills = packed[np.isin(packed, self._fills)]
        return f", where the fill value {fills[0]:g} marks a missing value," if len(fills) else ""


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _time_axis(attributes: Mapping[str, Any]) -> TimeAxis | None:
    """From units such as "days since 2020-01-01", in the usual calendar."""
    units = TIME_UNITS.match(_text(attributes.get("units")))
    if not units or _text(attributes.get("calendar", "standard")) not in CALENDARS:
        return None
    try:
        year, month, day, hour, minute, second = (int(field or 0) for field in units.groups()[1:])
        return TimeAxis(datetime(year, month, day, hour, minute, second), timedelta(**{units[1]: 1}))
    except ValueError:
        return None


def unpacking(column: Stored, attributes: Mapping[str, Any]) -> Stored:
    """The column as its attributes mean it."""
    if column.dtype.kind not in "iuf":
        return column
    is_packed = any(key in attributes for key in (*PACKING_ATTRIBUTES, "_Unsigned"))
    has_fills = not np.isnan(_fills(attributes, column.name)).all()
    column = Unpacked(column, attributes) if is_packed or has_fills else column
    column.time_axis = _time_axis(attributes)
    return column
