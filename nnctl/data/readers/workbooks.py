"""Excel and OpenDocument workbooks. A sheet is read as CSV would be, since it has the same titles, units and totals."""

import csv
import io
from collections.abc import Collection, Hashable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from nnctl.data.readers.base import ReadOptions, reporting
from nnctl.data.readers.delimited import DelimitedFile
from nnctl.data.readers.header import MOST_TITLES
from nnctl.data.readers.records import TableFile
from nnctl.errors import InputError
from nnctl.wording import some_of, suggest

BLOCK_CELLS = 200_000


def _written(cell: Any, decimal: str | None = None) -> Any:
    """Every number is stored as a float. It must read the same by the `decimal` mark that was stated for text."""
    if not isinstance(cell, float):
        return cell
    if cell.is_integer() and abs(cell) < 1e16:
        return int(cell)
    return repr(cell).replace(".", ",") if decimal == "," else cell


def _as_csv(sheet: CalamineSheet, decimal: str | None) -> Iterator[bytes]:
    rows = sheet.iter_rows()
    while block := list(islice(rows, max(1, BLOCK_CELLS // sheet.width))):
        csv.writer(text := io.StringIO()).writerows(
            [_written(cell, decimal) for cell in row] if any(cell != "" for cell in row) else () for row in block
        )
        yield text.getvalue().encode()


def _fitness(sheet: CalamineSheet, known: Collection[str], trained_on: str | None) -> tuple[int, bool, bool]:
    """How many of the expected names it has, whether it is named as in training, and whether it is more than notes."""
    words = {str(_written(cell)).strip().casefold() for row in sheet.to_python(nrows=MOST_TITLES) for cell in row}
    expected = words.intersection(map(str.casefold, known))
    return len(expected), sheet.name == trained_on, sheet.width > 1 and sheet.height > 10


def _sheets(workbook: CalamineWorkbook, name: str, stated: str | None) -> list[CalamineSheet]:
    """Those that may be meant."""
    if stated and stated not in workbook.sheet_names:
        raise InputError(f"{name} has no sheet {stated!r}; {suggest(stated, workbook.sheet_names)}")
    visible = [each.name for each in workbook.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    sheets = (workbook.get_sheet_by_name(each, load_merged_cells=False) for each in ([stated] if stated else visible))
    return [sheet for sheet in sheets if sheet.height]


def workbook_table(
    path: Path, name: str, identity: Hashable, options: ReadOptions, known: Collection[str]
) -> TableFile:
    with reporting(name, CalamineError), path.open("rb") as file:
        sheets = _sheets(CalamineWorkbook.from_filelike(file), name, options.data.table.sheet)
    if not sheets:
        raise InputError(f"{name} is empty")
    sheet = max(sheets, key=lambda each: _fitness(each, known, options.stored_dialect.sheet))
    as_csv = replace(options, data=options.data.replace(csv=options.data.table.replace(delimiter=",")))
    table = DelimitedFile(name, identity, _as_csv(sheet, options.data.table.decimal), as_csv, known)
    if others := [repr(each.name) for each in sheets if each is not sheet]:
        table.notices.append(
            f"{name}: read the sheet {sheet.name!r}, and not {some_of(others, 5)}; data.csv.sheet names another"
        )
    return table
