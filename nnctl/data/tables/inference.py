"""Which of a table's columns are numbers, which categories, and which of no use, going by its first block."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnctl.core.arrays import Array
from nnctl.data.readers.base import Reading
from nnctl.data.readers.records import Cells, TableFile
from nnctl.data.tables.cells import as_categories, as_numbers, as_text, holds_numbers
from nnctl.data.tables.schema import Field, Kind, Schema
from nnctl.errors import InputError
from nnctl.wording import suggest

FEW = 20  # distinct values, up to which text is never taken for free text
SAMPLE_CELLS = 200_000
IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid)|index|idx|row(id|_?n[a-z]*|\.names)?|no\.?|#|unnamed: \d+|__index.*)$|.*[a-z](Id|ID)$"
)
CODE = r"^\s*(0\d|\d{16})"  # digits that would not survive as a number
DECORATED_NUMBER = re.compile(r"[-+(]?[$€£¥]? ?[-+]?\d+([.,]\d+)*( ?[%$€£]|\)| [^\d\s]{1,4})?$")


def not_a_number(cells: Cells, name: str, row: int) -> InputError:
    return InputError(
        f"{cells.place(row)}: column {name!r} holds {cells.table[name][row].as_py()!r}, which is not a finite number; "
        f"write it plainly, leave it empty, or train with `data.columns: {{{name}: category}}`"
    )


def require(file: TableFile, names: Sequence[str]) -> None:
    present = set(file.names)
    if missing := [name for name in names if name not in present]:
        header = "" if file.headed else " (it has no header, so its columns are c1, c2 and so on)"
        others = f"; it also lacks {', '.join(missing[1:9])}" if missing[1:] else ""
        raise InputError(
            f"{file.name} has no column {missing[0]!r}{header}; {suggest(missing[0], file.names[:200])}{others}"
        )


def _kind(file: TableFile, head: Cells, whole: Cells, name: str, *, is_target: bool) -> Kind:
    cells = head.table[name]
    values, odd = as_numbers(cells, file.decimal)
    if not odd.any() and np.isnan(values).all() and len(whole.table) > len(head.table):  # a sparse column
        return _kind(file, whole, whole, name, is_target=is_target)
    if not odd.any():
        is_code = is_target and not holds_numbers(cells) and pc.any(pc.match_substring_regex(cells, CODE)).as_py()
        return "category" if is_code else "number"
    numbers, words = values[~np.isnan(values)], pc.unique(as_text(cells).filter(pa.array(odd))).to_pylist()
    # A few words among many numbers, or numbers with units, are a mistake rather than categories.
    strays = len(np.unique(numbers)) > max(5, 2 * len(words)) and len(numbers) > 4 * odd.sum()
    have_units = len(words) > 5 and all(DECORATED_NUMBER.match(word.strip()) for word in words)
    if strays or have_units or holds_numbers(cells):
        raise not_a_number(head, name, int(odd.argmax()))
    return "category"


def _is_identifier(file: TableFile, name: str, values: Array) -> bool:
    if len(values) < 3 or (values != np.round(values)).any():
        return False
    distinct, steps, is_first = len(np.unique(values)) / len(values), np.diff(values), name == file.names[0]
    if IDENTIFIER_NAME.match(name):
        return distinct > 0.5
    counts_up = len(values) >= 10 and ((steps == 1).all() or (is_first and (steps > 0).all()))
    return bool(counts_up or (is_first and not file.headed and distinct > 0.9 and values.min() >= 10_000))


def _why_useless(file: TableFile, head: Cells, field: Field) -> str | None:
    if field.kind == "number":
        values = as_numbers(head.table[field.name], file.decimal)[0]
        if np.isnan(values).all():
            return "empty" if field.name.startswith("Unnamed: ") else None
        return "an identifier or row index" if _is_identifier(file, field.name, values[~np.isnan(values)]) else None
    cells, indices = as_categories(head.table[field.name])
    texts = list(cells.values())
    distinct, present = len(set(texts) - {None}), np.array([text is not None for text in texts])[indices].sum()
    is_free = distinct > present / 2 and (distinct > FEW or distinct == present >= 10)
    return "free text or an identifier" if is_free else None


def _with_lists_spread(wanted: Sequence[str], names: Sequence[str]) -> Iterator[str]:
    """The name of a column of lists stands for all their values."""
    present = set(names)
    for name in wanted:
        spread = [] if name in present else [other for other in names if other.startswith(f"{name}[")]
        yield from spread or [name]


def infer_schema(file: TableFile, x: Sequence[str] | None, y: Sequence[str], reading: Reading) -> Schema:
    stated, group = reading.data.columns or {}, reading.data.group
    x = x and list(_with_lists_spread(x, file.names))
    require(file, [*(x or ()), *y, *stated, *filter(None, [group])])
    if both := set(x or ()) & set(y):
        raise InputError(f"column {both.pop()!r} is both an input and a target")
    if not len((whole := file.head).table):
        raise InputError(f"{file.name} has no rows")
    head = whole._replace(table=whole.table[: max(1000, SAMPLE_CELLS // len(file.names))])

    def field(name: str) -> Field:
        kind = "number" if reading.as_array and name not in y else stated.get(name)
        return Field(
            name, kind if kind in ("number", "category") else _kind(file, head, whole, name, is_target=name in y)
        )

    left_out = {name: "set to ignore" for name, kind in stated.items() if kind == "ignore"}
    if group and not x:
        left_out[group] = "the group of the split"
    inputs = [field(name) for name in x or file.names if name not in y and name not in left_out]
    if not (x or reading.as_array):
        useless = {
            each.name: why for each in inputs if each.name not in stated and (why := _why_useless(file, head, each))
        }
        # A curve's only input may well count up.
        left_out |= useless if len(useless) < len(inputs) or (inputs[:1] and inputs[-1].kind == "category") else {}
    if not (inputs := [each for each in inputs if each.name not in left_out]):
        raise InputError(f"{file.name} has no columns left to learn from; list the inputs with data.x")
    targets = [field(name) for name in y]
    if len(targets) > 1 and (text := [each.name for each in targets if each.kind == "category"]):
        raise InputError(f"several targets must all be numbers, but column {text[0]!r} holds text")
    return Schema(inputs, targets, file.names, left_out)
