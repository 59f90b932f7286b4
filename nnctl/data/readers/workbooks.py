"""Excel and OpenDocument workbooks."""

import csv
import io
from collections.abc import Collection, Hashable
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from nnctl.data.readers.base import Reading, reporting
from nnctl.data.readers.records import TableFile
from nnctl.data.readers.text import text_table


def workbook_table(path: Path, name: str, identity: Hashable, reading: Reading, known: Collection[str]) -> TableFile:
    """The first sheet."""
    with reporting(name, CalamineError), path.open("rb") as file:
        rows = CalamineWorkbook.from_filelike(file).get_sheet_by_index(0).to_python()
    csv.writer(text := io.StringIO()).writerows(rows)
    return text_table("text", name, identity, io.BytesIO(text.getvalue().encode()), b"", reading, known)
