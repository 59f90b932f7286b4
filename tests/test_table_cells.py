"""What a table's headers and cells are taken to mean."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import fit_table
from table_helpers import Notices, cells, kinds, labelled, read, read_column, read_files, write

from nnctl import load
from nnctl.api.data import info
from nnctl.api.init import init
from nnctl.errors import InputError

RANDOM = np.random.default_rng(0)
A, B, C = RANDOM.normal(size=(3, 40)).round(2).tolist()


def labels(table):
    return [label.decode() for label in table.y[:].tolist()]


def test_a_header_of_numbers():
    write({"400": A, "410": B, "420": C, "label": ["oak", "elm"] * 20})
    assert yaml.safe_load(init(["table.csv"]))["data"]["y"] == "label"
    columns = info(["table.csv"])["columns"]
    assert [column["name"] for column in columns] == ["400", "410", "420", "label"]
    assert columns[-1]["counts"] == {"oak": 20, "elm": 20}


def test_where_a_header_cannot_be_told_that_is_said():
    write({"0.5": A, "-0.25": B, "1": C})
    assert info(["table.csv"], listener=(notices := Notices()))["rows"] == 41
    assert "found no header" in notices[0]
    assert info(["table.csv"], ["data.csv.header=true"])["rows"] == 40


def test_leading_zeros_make_categories():
    zips = ["33101", "90210"] * 150 + ["02134", "02134"]
    assert read_column(zips) == ("category", zips)
    model = load(fit_table(data={"y": "y"})["checkpoint"], notices := Notices())
    assert model.probabilities({"a": [2134]}) == pytest.approx(model.probabilities({"a": ["02134"]}))
    assert not notices


@pytest.mark.parametrize("stored", [pd.Categorical([10, 20, 30] * 4), ["10", "20", "30"] * 4])
def test_a_stored_type_is_honoured(stored):
    pd.DataFrame(labelled(a=stored, b=A[:12])).to_parquet("t.parquet")
    assert cells(read_files("t.parquet", y="y"), "a") == ["10", "20", "30"] * 4


@pytest.mark.parametrize("written", [["3.1", "3.10", "beta"], ["1,000", "1", "many"]])
def test_categories_that_are_equal_as_numbers_stay_distinct(written):
    assert read_column(written * 4) == ("category", written * 4)


def test_a_group_is_one_however_it_is_written():
    write(labelled(a=A[:2], patient=["17", "18"]), "one.csv")
    write(labelled(a=B[:2], patient=["18.0", "17.0"]), "two.csv")
    assert read_files("one.csv", "two.csv", y="y", split={"group": "patient"}).groups.tolist() == [0, 1, 1, 0]


def test_years_are_an_input_but_row_numbers_are_not():
    table = read_files(write(labelled(n=range(40), year=range(1820, 1860), built=range(1950, 1990), a=A)), y="y")
    assert list(kinds(table)) == ["year", "built", "a"]


def test_numbers_with_the_sum_of_row_numbers_are_an_input():
    table = read_files(write(labelled(score=[1, 1, 4, 4, 5, 6, 7, 7, 10, 10], a=A[:10])), y="y")
    assert list(kinds(table)) == ["score", "a"]


def test_an_identifier_is_described_as_what_it_is_left_out_for():
    write({"parcel": [f"{7919 * row:010}" for row in range(40)], "note": [f"row {row}" for row in range(40)], "a": A})
    assert [(column["type"], column["left_out"]) for column in info(["table.csv"])["columns"]] == [
        ("number", "an identifier or row index"),
        ("category", "free text or an identifier"),
        ("number", None),
    ]


def test_long_text_is_told_apart_by_any_part():
    links = [f"https://example.com/shop/{row:03}/reviews/of/this/product/sorted/by/date/page.html" for row in range(40)]
    assert read_files(write(labelled(link=links, a=A)), y="y").schema.left_out == {"link": "free text or an identifier"}


@pytest.mark.parametrize(
    ("written", "delimiter", "values"),
    [
        (["$3,979.80", "-$12", "($5.50)", "$6,300"], ",", [3979.8, -12, -5.5, 6300]),
        (["1.234,50 €", "12 €", "2.500 €"], ";", [1234.5, 12, 2500]),
        (["USD 1,200.5", "USD 7"], ",", [1200.5, 7]),
        (["12.5%", "-3 %", "100%"], ",", [0.125, -0.03, 1]),
        (["12,5%", "3%"], ";", [0.125, 0.03]),
        (["1 234 567,5", "12,25"], ";", [1234567.5, 12.25]),
        (["1.5", "#DIV/0!", "#N/A", "#VALUE!", "2"], ",", [1.5, None, None, None, 2]),
        (["1.5", "inf", "-Infinity", "NaN", "1e999"], ",", [1.5, None, None, None, None]),
        (["$1.5", "inf", "-∞"], ",", [1.5, None, None]),
    ],
)
@pytest.mark.parametrize("before", [0, 1500])
def test_numbers_as_people_write_them(written, delimiter, values, before):
    assert read_column(["7"] * before + written, delimiter=delimiter) == ("number", [7] * before + values)


def test_a_target_in_a_currency():
    table = read_files(write({"a": A[:3], "price": ["$6,300", "$4,900", "$350"]}), y="price")
    assert table.y[:].ravel().tolist() == [6300, 4900, 350]


def test_error_cells_are_counted():
    write(labelled(a=["#DIV/0!", "inf", "#REF!", *A[3:]]))
    assert info(["table.csv"])["columns"][0]["missing"] == 3
    load(fit_table(data={"y": "y"})["checkpoint"], notices := Notices()).predict("table.csv")
    assert "table.csv: missing cells, filled in from the training rows: a (3)" in notices


BODY = "".join(f"{a},{b},{('no', 'yes')[row % 2]}\n" for row, (a, b) in enumerate(zip(A, B, strict=True)))


@pytest.mark.parametrize(
    ("top", "notice"),
    [
        ("a,b,y\nmm,kg,\n", "t.csv: skipped line 2, which gives units or descriptions"),
        ("Sizes,,Result\na,b,y\n", "t.csv: skipped 1 line above the table"),
    ],
)
def test_a_second_header_row_is_skipped_and_counted(top, notice):
    table = read(top + BODY, y="y", listener=(notices := Notices()))
    assert (cells(table, "a"), notices) == (A, [notice])


def test_a_row_of_totals_is_not_predicted():
    Path("table.csv").write_text("a,b,y\n" + BODY)
    Path("new.csv").write_text("name,a,b\nfirst,0.5,1\nsecond,0.25,-1\nTotal,0.75,0\n")
    model = load(fit_table(data={"y": "y"})["checkpoint"], notices := Notices())
    assert len(model.predict("new.csv")) == 2
    assert notices == ["new.csv: skipped totals below the table, 'Total'"]


def test_na_as_a_class():
    table = read_files(write({"a": A[:6], "y": ["AS", "NA", "EU"] * 2}), y="y")
    assert (labels(table), table.keep) == (["AS", "NA", "EU"] * 2, None)
    write({"a": A[:6], "y": ["Asia", "NA", "Europe"] * 2})
    assert read_files("table.csv", y="y", listener=(notices := Notices())).keep.sum() == 4
    assert "if 'NA' is a class and not a gap, list all the classes in data.classes" in notices[0]
    assert labels(read_files("table.csv", y="y", classes=["Asia", "NA", "Europe"])) == ["Asia", "NA", "Europe"] * 2


@pytest.mark.parametrize(
    ("text", "first"),
    [("a,b,y\n" + BODY.replace("no", "'no'").replace("yes", "'yes'"), "a"), ("PAR1,b,y\n" + BODY, "PAR1")],
    ids=["single quotes", "Parquet's mark"],
)
def test_what_only_looks_like_another_format(text, first):
    table = read(text, y="y")
    assert (cells(table, first), labels(table)) == (A, ["no", "yes"] * 20)


def test_ranks_are_a_quantity():
    write({"a": RANDOM.normal(size=1000), "rank": RANDOM.permutation(1000) + 1})
    assert yaml.safe_load(init(["table.csv"], ["rank"]))["task"] == "regression"


def test_two_notations_in_one_column_are_refused_with_both_places():
    with pytest.raises(InputError, match=r"line 4 .* holds '2.500'.*line 2 .* holds '1.5', but line 3 .* holds '1,5'"):
        read_column(["1.5", "1,5", "2.500"], delimiter=";")


@pytest.mark.parametrize("odd", ["{} ", "\t{}", "{}\u00a0", "#VALUE!", "-infinity"], ids=repr)
@pytest.mark.parametrize("row", [300, 2999])
def test_one_padded_cell_or_gap_among_many_distinct_dates(odd, row):
    written = [str(np.datetime64(day, "D")) for day in range(3000)]
    expected = [86_400 * day for day in range(3000)]
    written[row] = odd.format(written[row])
    expected[row] = expected[row] if "{}" in odd else None
    assert read_column(written) == ("date", expected)


@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
def test_gaps_in_many_rows_of_numbers_on_both_sides_of_a_category(name):
    first = [row + 0.5 for row in range(1500)]
    last = [-value for value in first]
    first[700], last[1499] = float("inf"), None
    table = read_files(write(labelled(first=first, kind=["a", "b", "c"] * 500, last=last), name), y="y")
    assert cells(table, "first") == [*first[:700], None, *first[701:]]
    assert cells(table, "kind") == ["a", "b", "c"] * 500
    assert cells(table, "last") == last
