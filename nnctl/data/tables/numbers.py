"""Numbers as people write them: with either decimal mark, thousands set apart, a currency or a percent sign."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnctl.data.tables.notations import Alternatives
from nnctl.ops.arrays import Array

TRIED_FIRST = 64  # cells
SPACING = " '’\u00a0\u202f"
_SPACE = "[ \u00a0\u202f]"
_SYMBOL = "(?:[A-Z]{0,2}[$]|[€£¥₹₩₽₺₪฿])"
_NAME = "(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|CZK|zł|Kč|kr)"  # needs a space: EUR001 is a code
CURRENCY = f"(?:{_SYMBOL}|{_NAME})"
_DIGITS = rf"[.,]?\d(?:[\d.,{SPACING}]*[\d.,])?(?:[eE][-+]?\d+)?"
# Accountants write a negative number in brackets, or with the minus sign after it.
_BEFORE = f"[-+−(]?(?:{_SYMBOL}{_SPACE}?|{_NAME}{_SPACE})?[-+−(]?"
_AFTER = f"(?:{_SPACE}?(?:%|{_SYMBOL})|{_SPACE}{_NAME})?[-)]?"
NUMBER = f"^(?P<before>{_BEFORE})(?P<digits>{_DIGITS})(?P<after>{_AFTER})$"
THREE_DECIMALS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
WITH_UNIT = r"^[-+−]?\d+([.,]\d+)*( [^\d\s]{1,5}|(?i:[kmc]?[gml]|lbs?|ft|°[cf]?))$"
NOT_FINITE = [
    sign + case(word)
    for sign in ("", "-", "+", "−")
    for word in ("inf", "infinity", "∞", "NaN")
    for case in (str, str.lower, str.upper, str.title)
]


def _digits_pattern(mark: str, other: str) -> str:
    """Thousands are set apart by spaces or by the other mark. Indian numbers have pairs of digits before the last 3."""
    whole = rf"[1-9]\d{{0,2}}([{SPACING}{other}]\d{{3}})+|[1-9]\d?([{other}]\d\d)+[{other}]\d{{3}}|\d+"
    return rf"^(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


def holds_numbers(cells: pa.ChunkedArray) -> bool:
    kind = cells.type
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind)
    )


def as_marks(marks: pa.Array) -> Array:
    """False for nulls."""
    return np.asarray((marks.fill_null(False) if marks.null_count else marks).to_numpy(zero_copy_only=False))


def matches(text: pa.Array, pattern: str) -> Array:
    return as_marks(pc.match_substring_regex(text, pattern))


def as_floats(cells: pa.Array | pa.ChunkedArray) -> Array:
    """NaN for nulls."""
    floats = cells if pa.types.is_float64(cells.type) else pc.cast(cells, pa.float64(), safe=False)
    return np.asarray(floats.to_numpy(zero_copy_only=False))


def cast_or_none(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        if len(text) > TRIED_FIRST:
            text[:TRIED_FIRST].cast(kind)  # Arrow is slow to fail on many cells
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def plain_numbers(text: pa.Array) -> Alternatives | None:
    """If no cell has more than a sign, a decimal point and an exponent."""
    if (floats := cast_or_none(text, pa.float64())) is None:
        return None
    values = as_floats(floats)
    if not (has_point := as_marks(pc.match_substring(text, "."))).any():
        return Alternatives.certain(values)
    thousands = np.where(matches(text, THREE_DECIMALS), np.round(values * 1000), np.nan)
    return Alternatives(values, np.where(has_point, thousands, values), usually_first=True)


def _with_mark(digits: pa.Array, mark: str, other: str) -> Array:
    valid = pc.if_else(pc.match_substring_regex(digits, _digits_pattern(mark, other)), digits, None)
    return as_floats(pc.replace_substring(pc.replace_substring_regex(valid, f"[{SPACING}{other}]", ""), ",", "."))


def _decorated(text: pa.Array) -> Alternatives:
    parts = pc.extract_regex(text, NUMBER)
    before, digits, after = parts.flatten()
    signs = pc.binary_join_element_wise(before, after, "|")
    factor = np.where(matches(signs, r"[-−(]"), -1.0, 1.0)
    factor[matches(signs, r"^[^(]*\)|\([^)]*$|[-−(].*[-−(]")] = np.nan  # signs that do not go together
    divisor = np.where(matches(after, "%"), 100.0, 1.0)
    with_point = _with_mark(digits, ".", ",") * factor / divisor
    with_comma = _with_mark(digits, ",", ".") * factor / divisor
    # Nobody writes dollars or pounds with three digits after a decimal comma.
    with_comma[matches(before, r"^[-+−(]?(US)?[$£¥₹]") & matches(digits, r"^[1-9]\d*,\d{3}$")] = np.nan
    return Alternatives(with_point, with_comma, ~matches(digits, ",") & ~matches(signs, CURRENCY))


def read_numbers(text: pa.Array) -> Alternatives:
    """With a decimal point, and with a decimal comma."""
    if not (are_numbers := matches(text, NUMBER)).any():
        return Alternatives.certain(np.full(len(text), np.nan))
    return _decorated(pc.if_else(are_numbers, text, None))


@lru_cache
def gap_codes(*missing: str) -> list[float]:
    """The numbers among the cells that were said to mean a gap."""
    values = read_numbers(pa.array(missing, pa.string())).either
    return list(values[~np.isnan(values)])


def currencies(text: pa.Array) -> pa.Array:
    """Of cells that are numbers: each one's currency, or null."""
    return pc.extract_regex(text, f"(?P<currency>{CURRENCY})").flatten()[0]
