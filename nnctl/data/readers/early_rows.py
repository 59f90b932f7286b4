"""Delimited text from a pipe, whose next line may be long in coming, so its first rows are answered without it.

A file's layout is decided on its first 200 lines. Here it is decided on as few as leave no doubt, and then held against
those that follow. So a row reads as it would in a file, or the stream is refused.
"""

from nnctl.data.readers.dialect import Row
from nnctl.data.readers.header import Header, is_value
from nnctl.data.tables.schema import GAPS, Schema


def leaves_no_doubt(header: Header, rows: list[Row], schema: Schema | None, *, is_stated: bool) -> bool:
    """Whether the last of the rows is data, and no title, header or line of units. `is_stated` is of the header."""
    line, cells = rows[-1]
    if line < header.first_line or len(cells) != len(header.names):
        return False
    if header.is_present:
        return _fits_below(header, cells, schema)
    # pandas numbers the columns that have no names.
    may_be_header = not any(map(is_value, cells)) or (len(cells) > 3 and cells == _numerals(len(cells)))
    return (is_stated or not may_be_header) and (not schema or len(schema.inputs) <= len(cells) <= len(schema.columns))


def _numerals(many: int) -> list[str]:
    return [str(number) for number in range(many)]


def _fits_below(header: Header, cells: list[str], schema: Schema | None) -> bool:
    if not schema:
        return any(map(is_value, cells))
    kinds = {each.name.casefold(): each.kind for each in schema.inputs}
    known = [
        (kinds[name.casefold()], cell)
        for name, cell in zip(header.names, cells, strict=True)
        if name.casefold() in kinds
    ]
    values = [cell for kind, cell in known if kind in ("number", "date") and cell not in GAPS]
    return bool(known) and (not values or any(map(is_value, values)))
