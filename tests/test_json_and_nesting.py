"""JSON in its usual layouts, nested columns, and rows that are too long."""

import json
from datetime import date, datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from helpers import TABLE, fit_table, nnctl, same_weights, table_text
from pyarrow import parquet
from table_helpers import read_column

from nnctl import NnctlWarning, load
from nnctl.api.data import info
from nnctl.api.init import init
from nnctl.data.readers import json_text
from nnctl.data.readers.objects import from_columns
from nnctl.errors import InputError
from nnctl.events import ignore

RECORDS = [dict(zip(TABLE, row, strict=True)) for row in zip(*TABLE.values(), strict=True)]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
LAYOUTS = {
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2),
    "a row on each line of an array": "[" + LINES.strip().replace("\n", ",\n") + "]\n",
    "wrapped array": json.dumps({"count": 120, "results": RECORDS}, indent=1),
    "columns": json.dumps(TABLE),
    **{f"pandas {each}": pd.DataFrame(TABLE).to_json(orient=each) for each in ("columns", "index", "split", "table")},
    "comment first": "# exported today, by Ann\n" + LINES,
    "comments between": "// a\n" + LINES.replace("\n", "\n# b\n", 3),
    "code fence": f"```jsonl\n{LINES}```\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_json_trains_and_predicts_as_its_csv(layout):
    Path("table.json").write_text(LAYOUTS[layout])
    from_csv = fit_table()
    assert same_weights(from_csv, fit_table({"path": "table.json"}))
    model = load(from_csv["run"], ignore)
    assert (model.probabilities("table.json") == model.probabilities("table.csv")).all()


def test_a_document_on_a_pipe():
    run = fit_table()["run"]
    expected = nnctl("predict", run, "table.csv").stdout
    assert len(expected.splitlines()) == 121
    for layout in ("indented array", "pandas split", "columns"):
        assert nnctl("predict", run, input=LAYOUTS[layout] + "\n").stdout == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Export of today\n" + LINES, "line 1 of table.json is not JSON"),
        (LINES[20:], "line 1 of table.json is not JSON"),
        (LINES[:-20], "line 120 of table.json is not JSON"),
        ('# note\n[\n {"a": 1},\n {"a": 2,}\n]', "line 4 of table.json is not JSON"),
        ("[[1, 2],\n [3]]", "1 to 2 values"),
        ("[]", "has no rows"),
    ],
    ids=["title", "first row cut", "last row cut", "stray comma", "ragged", "no rows"],
)
def test_bad_json_is_never_read_as_csv(text, message):
    Path("table.json").write_text(text)
    with pytest.raises(InputError, match=message):
        info(["table.json"])


def test_a_large_document_is_refused_with_the_limit(monkeypatch):
    monkeypatch.setattr(json_text, "LARGEST_DOCUMENT", 1000)
    Path("table.json").write_text(LAYOUTS["indented array"])
    with pytest.raises(InputError, match=r"limit of 1,000 bytes.*JSON Lines"):
        info(["table.json"])


@pytest.mark.parametrize(("start", "end"), [(b"a,b\n1,2\n3,", b"\n"), (b'{"a": 1}\n{"a": 2}\n{"a": "', b'"}\n')])
def test_a_line_of_70_mib_is_refused_with_the_limit(start, end):
    Path("long").write_bytes(start + b"x" * (70 << 20) + end)
    with pytest.raises(InputError, match="line 3 of long is longer than the limit of 67,108,864 bytes"):
        info(["long"])
    Path("long").unlink()


NESTED = {
    "map": pa.array([[("a", row)] for row in range(120)], pa.map_(pa.string(), pa.int64())),
    "struct": pa.array([{"at": datetime(2024, 1, 1), "n": row % 3} for row in range(120)]),
    "struct of far times": pa.StructArray.from_arrays([pa.array([2**62] * 120, pa.timestamp("ms"))], ["at"]),
    "ragged lists": pa.array([[1.0] * (row % 3) for row in range(120)]),
    "lists of structs": pa.array([[{"n": row % 3}] for row in range(120)]),
}


@pytest.mark.parametrize("kind", NESTED)
def test_a_nested_parquet_column_is_left_out_with_a_notice(kind):
    parquet.write_table(pa.table({"extra": NESTED[kind], **TABLE}), "table.parquet")
    Path("table.csv").write_text(table_text())
    with pytest.warns(NnctlWarning) as notices:
        result = fit_table({"path": "table.parquet"})
    assert any("column 'extra' is left out: nested" in str(each.message) for each in notices)
    assert same_weights(result, fit_table())
    assert "extra (nested" in init(["table.parquet"])
    assert info(["table.parquet"])["rows"] == len(load(result["run"], ignore).predict("table.parquet")) == 120


@pytest.mark.parametrize("values", [[True, 403.6], [403.6, True], [None, 403.6, True]], ids=str)
def test_booleans_among_decimals_are_categories_in_any_order(values):
    written = {True: "true", 403.6: "403.6", None: None}
    assert read_column(values * 20, "table.jsonl") == ("category", [written[value] for value in values] * 20)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (403.6, True, ["403.6", "true"]),
        ([403.6, 1.5], [2.5, True], ["[403.6, 1.5]", "[2.5, true]"]),
        (date(2020, 1, 2), 3, ["2020-01-02", "3"]),
        (date(2020, 1, 2), datetime(2020, 1, 2, 5), ["2020-01-02", "2020-01-02 05:00:00"]),
        (403.6, 3, [403.6, 3.0]),
    ],
)
def test_no_value_is_converted_to_the_type_of_the_row_above(one, other, expected):
    for step in (1, -1):
        values = [one, other][::step]
        for columns in ({"a": values}, pd.DataFrame({"a": pd.Series(values, dtype=object)})):
            assert from_columns(columns, str).table["a"].to_pylist() == expected[::step]
