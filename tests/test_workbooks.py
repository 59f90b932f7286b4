"""Excel workbooks."""

from datetime import date, datetime
from pathlib import Path

import openpyxl
import pytest
from helpers import TABLE, fit_table, same_weights

from nnctl import load
from nnctl.api.data import info
from nnctl.api.init import init
from nnctl.errors import InputError
from nnctl.events import ignore

ROWS = [list(TABLE), *map(list, zip(*TABLE.values(), strict=True))]


def write_workbook(path="book.xlsx", hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.active = len(sheets) - 1
    book.save(path)
    return path


@pytest.mark.parametrize(
    "sheets",
    [
        {"data": ROWS},
        {"data": [["Insects of 2024"], [], *ROWS, [], ["Total", 12, 34]]},
        {"data": [[], [], *([None, None, *row] for row in ROWS)]},
        {"notes": [["Ask Ann"], ["before use"]], "empty": [], "data": ROWS},
        {"towns": [["name", "people"], *([f"t{row}", row] for row in range(200))], "data": ROWS},
        {"old": ROWS[:50], "data": ROWS, "hidden": ["old"]},
    ],
    ids=["plain", "title and total", "away from the corner", "notes first", "another table first", "hidden sheet"],
)
def test_a_workbook_trains_and_predicts_as_its_csv(sheets):
    from_csv = fit_table()
    assert same_weights(from_csv, fit_table({"path": write_workbook(**sheets)}))
    model = load(from_csv["run"], ignore)
    assert (model.probabilities("book.xlsx") == model.probabilities("table.csv")).all()


def test_other_sheets_are_named_and_can_be_chosen():
    write_workbook(**{"2023": ROWS[:41], "2024": ROWS})
    events = []
    assert info(["book.xlsx"], listener=events.append)["rows"] == 40
    assert "read the sheet '2023', and not '2024'; data.csv.sheet" in str(events)
    assert info(["book.xlsx"], ["data.csv.sheet=2024"])["rows"] == 120
    with pytest.raises(InputError, match=r"no sheet '2025'.*2024"):
        info(["book.xlsx"], ["data.csv.sheet=2025"])


def test_new_rows_need_not_be_on_a_sheet_named_as_in_training():
    write_workbook(old=ROWS[:41], new=ROWS)
    model = load(fit_table({"path": "book.xlsx", "csv": {"sheet": "new"}})["run"], ignore)
    assert len(model.predict("book.xlsx")) == 120
    assert len(model.predict(write_workbook("later.xlsx", Sheet1=ROWS[:8]))) == 7


def test_stored_dates_booleans_and_errors():
    days = [date(2024, 1 + row % 12, 1 + row % 11) for row in range(40)]
    sizes = ["#DIV/0!", 1.125, *range(38)]
    rows = [
        [day, datetime(2024, 1, 2, row % 24), row % 3 == 0, size, "ab"[row % 2]]
        for row, (day, size) in enumerate(zip(days, sizes, strict=True))
    ]
    rows.insert(0, ["day", "time", "open", "size", "kind"])
    Path("table.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    config = init([write_workbook(data=rows)])
    assert "calendar inputs: day, time." in config
    assert "Booleans: open." in config
    assert same_weights(fit_table(), fit_table({"path": "book.xlsx"}))


def test_a_stored_number_has_no_thousands_mark():
    sizes = [1.125, 2.375, 3.625] * 40
    table = TABLE | {"size": sizes}
    Path("table.csv").write_text(
        "size;kind\n"
        + "".join(f"{size};{kind}\n".replace(".", ",") for size, kind in zip(sizes, TABLE["kind"], strict=True))
    )
    model = load(fit_table({"csv": {"decimal": ","}})["run"], ignore)
    write_workbook(data=[list(table), *zip(*table.values(), strict=True)])
    assert model.probabilities("book.xlsx") == pytest.approx(model.probabilities(table))
    described = info(["book.xlsx"], ["data.csv.decimal=,"])["columns"]
    assert [column["max"] for column in described if column["name"] == "size"] == [3.625]


def test_empty_and_damaged_workbooks():
    with pytest.raises(InputError, match="is empty"):
        info([write_workbook(data=[])])
    Path("book.xlsx").write_bytes(Path(write_workbook(data=ROWS)).read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged or cut short"):
        info(["book.xlsx"])
