"""Excel and OpenDocument workbooks. A sheet is read as CSV would be, since it has the same titles, units and totals."""

import csv
import io
from collections.abc import Collection, Hashable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from nnctl.data.readers.base import Reading, reporting
from nnctl.data.readers.delimited import DelimitedFile
from nnctl.data.readers.header import MOST_TITLES
from nnctl.data.readers.records import TableFile
from nnctl.errors import InputError
from nnctl.wording import some_of, suggest

BLOCK_CELLS = 200_000


def _written(cell: Any) -> Any:
    """Every number is stored as a float."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16 else cell


def _as_csv(sheet: CalamineSheet) -> Iterator[bytes]:
    rows = sheet.iter_rows()
    while block := list(islice(rows, max(1, BLOCK_CELLS // sheet.width))):
        csv.writer(text := io.StringIO()).writerows(
            map(_written, row) if any(cell != "" for cell in row) else () for row in block
        )
        yield text.getvalue().encode()


def _fitness(sheet: CalamineSheet, known: Collection[str]) -> tuple[int, bool]:
    """How many of the expected names it has, and whether it is more than a few notes."""
    words = {str(_written(cell)).strip().casefold() for row in sheet.to_python(nrows=MOST_TITLES) for cell in row}
    return len(words.intersection(map(str.casefold, known))), sheet.width > 1 and sheet.height > 10


def _sheets(workbook: CalamineWorkbook, name: str, stated: str | None) -> list[CalamineSheet]:
    """Those that may be meant."""
    if stated and stated not in workbook.sheet_names:
        raise InputError(f"{name} has no sheet {stated!r}; {suggest(stated, workbook.sheet_names)}")
    visible = [each.name for each in workbook.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    return [sheet for sheet in map(workbook.get_sheet_by_name, [stated] if stated else visible) if sheet.height]


def workbook_table(path: Path, name: str, identity: Hashable, reading: Reading, known: Collection[str]) -> TableFile:
    with reporting(name, CalamineError), path.open("rb") as file:
        sheets = _sheets(CalamineWorkbook.from_filelike(file), name, reading.data.table.sheet)
    if not sheets:
        raise InputError(f"{name} is empty")
    sheet = max(sheets, key=lambda each: _fitness(each, known))
    as_csv = replace(reading, data=reading.data.replace(csv=reading.data.table.replace(delimiter=",")))
    table = DelimitedFile(name, identity, _as_csv(sheet), as_csv, known)
    if others := [repr(each.name) for each in sheets if each is not sheet]:
        table.notices.append(
            f"{name}: read the sheet {sheet.name!r}, and not {some_of(others, 5)}; data.csv.sheet names another"
        )
    return table
