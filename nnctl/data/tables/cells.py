"""A column's cells as numbers or as categories, however people have written them."""

import re
import unicodedata
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnctl.core.arrays import Array
from nnctl.data.tables.schema import MISSING

# These may be categories, but among numbers they can only mean a gap.
MISSING_NUMBERS = [*MISSING, "na", "None", "none", "NAN", "-", "--", "–", "—", "."]
SPACING = " '’\u00a0\u202f"
PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,14})([.,]\d+)?$")


def number_pattern(decimal: str | None, *, grouped: bool) -> str:
    """With `grouped`, thousands may be set apart by spaces, or by whichever of . and , is not the decimal mark."""
    mark, other = ("," if decimal == "," else r"\."), {".": ",", ",": ".", None: ""}[decimal]
    whole = rf"([1-9]\d{{0,2}}([{SPACING}{other}]\d{{3}})+|\d+)" if grouped else r"\d+"
    return rf"^[-+−]?({whole}({mark}\d*)?|{mark}\d+)([eE][-+]?\d+)?$"


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return pc.cast(cells, pa.string())
    except pa.ArrowException:  # bytes or nested values, which can still tell rows apart
        return pa.chunked_array([[None if cell is None else str(cell) for cell in cells.to_pylist()]], pa.string())


def holds_numbers(cells: pa.ChunkedArray) -> bool:
    kind = cells.type
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind)
    )


def _floats(cells: pa.ChunkedArray) -> Array:
    return np.asarray(pc.cast(cells, pa.float64(), safe=False).to_numpy())


def _parsed(text: pa.ChunkedArray, decimal: str | None) -> Array:
    """NaN for what is no number."""
    if decimal != ",":
        with suppress(pa.ArrowInvalid):  # plain numbers need no more
            return _floats(text)
    text = pc.if_else(pc.match_substring_regex(text, number_pattern(decimal, grouped=True)), text, None)
    text = pc.replace_substring_regex(text, f"[{SPACING}+{'.' if decimal == ',' else ','}]", "")
    return _floats(pc.replace_substring(pc.replace_substring(text, ",", "."), "−", "-"))


def as_numbers(cells: pa.ChunkedArray, decimal: str | None) -> tuple[Array, Array]:
    """The values, NaN where missing, and a mark on each cell that is neither a finite number nor missing."""
    if holds_numbers(cells):
        values = _floats(cells)
        return values, np.isinf(values)
    text = pc.utf8_trim_whitespace(as_text(cells))
    is_missing = pc.or_(pc.is_null(text), pc.is_in(text, pa.array(MISSING_NUMBERS)))
    values = _parsed(pc.if_else(is_missing, None, text), decimal)
    return values, ~(np.isfinite(values) | is_missing.to_numpy())


def folded(text: str) -> str:
    """Without the case or final stop that typing adds, except in short codes, where Co is not CO."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".") if len(text) > 2 else text


def _category(text: str) -> str:
    """One spelling for a value that is written in several: 3, 3.0 and 3,0; true and TRUE."""
    return repr(float(text.replace(",", "."))).removesuffix(".0") if PLAIN_NUMBER.match(text) else folded(text)


def as_categories(cells: pa.ChunkedArray, *, as_written: bool = False) -> tuple[dict[str, str | None], Array]:
    """What each distinct cell stands for, None if it is missing, and each cell's index among them."""
    coded = pc.dictionary_encode(pc.fill_null(as_text(cells), "").combine_chunks())
    texts = {cell: unicodedata.normalize("NFC", cell.strip()) for cell in coded.dictionary.to_pylist()}
    values = {
        cell: None if text in MISSING else text if as_written else _category(text) for cell, text in texts.items()
    }
    return values, coded.indices.to_numpy()
