"""Nothing about a table depends on which of its rows come first, or on where its blocks and files end."""

import json
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from helpers import fit_table
from hypothesis import given, settings
from hypothesis import strategies as st
from table_helpers import Notices, cells, kinds, labelled, read, read_column, read_files, write

from nnctl import load
from nnctl.data.readers import chunks, parquet
from nnctl.data.tables import cells as cells_module
from nnctl.errors import InputError
from nnctl.runs.checkpoint import load_checkpoint

ROWS = 320  # more than a CSV file's head


@pytest.fixture
def _small_blocks(monkeypatch):
    monkeypatch.setattr(chunks, "PIECE", 1000)
    monkeypatch.setattr(parquet, "BLOCK_VALUES", 1)


def dotted(size):
    return f"{size:,}".replace(",", ".")


def test_thousands_that_only_come_late():
    sizes = [*range(200, 950, 3), 2990, 12_500, 1_250_000]
    assert read_column(list(map(dotted, sizes)), delimiter=";") == ("number", sizes)


def test_late_thousands_that_nothing_settles_are_asked_about():
    written = list(map(dotted, [*range(200, 950, 3), 2990]))
    for order in (written, written[::-1]):
        with pytest.raises(InputError, match=r"line \d+ of table.csv: column 'a' holds '2.990'.*data.csv.decimal"):
            read_column(order, delimiter=";")
    assert read_column(written, delimiter=";", csv={"decimal": ","})[1][-1] == 2990


# A file with commas between its cells was written elsewhere than the training data.
@pytest.mark.parametrize(("delimiter", "size"), [(";", 2500), (",", 2.5)])
def test_a_row_scores_the_same_wherever_it_stands(delimiter, size):
    sizes = range(200, 3000, 10)
    write({"size": list(map(dotted, sizes)), "kind": [f"{each // 7},5" for each in sizes]}, delimiter=";")
    model = load(fit_table(data={"csv": {"decimal": ","}})["run"])
    written = ["2.500", *["300"] * 249, "2.500"]
    predictions = model.predict(write({"size": written, "note": ["x"] * 251}, "new.csv", delimiter))
    assert predictions[[0, 250]] == pytest.approx(model.predict({"size": [size, size]}))


@pytest.mark.usefixtures("_small_blocks")
def test_a_json_key_that_comes_late_is_used():
    rows = [{"a": row / 7, "y": row % 2} | ({"late": row / 4} if row >= 300 else {}) for row in range(ROWS)]
    table = read("\n".join(map(json.dumps, rows)), "t.jsonl", y="y")
    assert cells(table, "late") == [row.get("late") for row in rows]


def test_a_column_that_one_file_lacks_is_named():
    names = write(labelled(a=[0.5, 1.5]), "one.csv"), write(labelled(a=[2.5, 3.5], b=[7.5, 8.5]), "two.csv")
    for order in (names, names[::-1]):
        assert kinds(read_files(*order, y="y", listener=(notices := Notices()))) == {"a": "number"}
        assert notices[0].startswith("column 'b' is left out: one.csv lacks it")
    assert cells(read_files(*names, y="y", columns={"b": "number"}), "b") == [None, None, 7.5, 8.5]


def test_the_commonest_category_may_come_last():
    towns = [f"town {number}" for number in range(110_000)] + ["zwolle"] * 20_000
    write({"town": towns, "kind": ["city" if town == "zwolle" else "village" for town in towns]})
    result = fit_table(
        data={"max_categories": 1}, train={"epochs": 1, "batch_size": 512}, optimizer={"type": "adam", "lr": 0.05}
    )
    [field] = load_checkpoint(Path(result["checkpoint"])).preprocessing.encoding.schema.inputs
    assert (list(field.categories), result["val_accuracy"]) == (["zwolle"], 1)


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize("null", [0, 300])
def test_a_null_list_is_a_gap_in_its_own_row(null):
    lists = [None if row == null else [row / 2, 1.5] for row in range(ROWS)]
    table = read_files(write(labelled(v=lists), "t.parquet"), y="y")
    assert cells(table, "v[0]") == [None if row == null else row / 2 for row in range(ROWS)]


def test_an_identifier_with_a_late_letter_is_left_out():
    invoices = [500_000 + row // 3 for row in range(ROWS)] + ["C500040"]
    table = read_files(write(labelled(InvoiceNo=invoices, a=np.arange(ROWS + 1) / 8)), y="y")
    assert table.schema.left_out == {"InvoiceNo": "an identifier or row index"}


def day(number, form):
    return (datetime(2023, 1, 1) + timedelta(hours=int(number))).strftime(form)


# For each sort of column: its usual cell, and a rare one that changes how the column must be read.
COLUMNS = {
    "padded": (lambda n: str(10_000 + n % 5), "02134"),
    "thousands": (lambda n: f"{1 + n % 9}.{100 + n % 900}", "1.250.000"),
    "decimals": (lambda n: str(n % 500), "2.25"),
    "words": (lambda n: str(n % 3), "many"),
    "versions": (lambda n: ("3.1", "3.10", "3.0")[n % 3], "beta"),
    "flag": (lambda n: str(n % 2), "TRUE"),
    "gaps": (lambda n: "", "7.5"),
    "errors": (lambda n: f"{n / 4:.2f}", "#DIV/0!"),
    "money": (lambda n: str(n % 700), "$1,200.50"),
    "invoice": (lambda n: str(500_000 + n % 90), "C500040"),
    "order": (lambda n: f"{1 + n % 12:02}/{1 + n // 12 % 12:02}/2023", "03/25/2023"),
    "stamp": (lambda n: day(n, "%Y-%m-%d %H:%M:%S"), "5 March 2023"),
    "zoned": (lambda n: day(n, "%Y-%m-%dT%H:%M:%SZ"), "2023-03-05T10:00:00"),
    "compact": (lambda n: day(n, "%Y%m%d"), "20231399"),
    "town": (lambda n: ("Oslo", "OSLO", "Rome", "")[n % 4], "Bern"),
    "note": (lambda n: f"remark {n}", "none"),
}


def random_table(names, random):
    table = {"row": list(map(str, range(ROWS))), "x": [f"{value:.2f}" for value in random.normal(size=ROWS)]}
    for name in names:
        usual, rare = COLUMNS[name]
        table[name] = [usual(n) for n in random.integers(10_000, size=ROWS - 1).tolist()] + [rare]
    return labelled(**table)


def in_files(table, order, files, suffix):
    parts = np.array_split(order, files)
    return [
        write({name: [column[row] for row in part] for name, column in table.items()}, f"part{index}{suffix}")
        for index, part in enumerate(parts)
    ]


def decided(table):
    """Categories are numbered as they come, so only their set is compared."""
    inputs = [replace(field, categories=set(field.categories)) for field in table.schema.inputs]
    return inputs, table.schema.left_out, table.schema.columns


@settings(max_examples=15)
@given(
    names=st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=6, unique=True),
    seed=st.integers(0, 1000),
    rare_row=st.sampled_from([0, 1, 150, 250, ROWS - 1]),
    files=st.integers(1, 3),
    piece=st.sampled_from([1500, 6000, chunks.PIECE]),
    suffix=st.sampled_from([".csv", ".csv", ".jsonl", ".parquet"]),
)
def test_order_blocks_and_files_change_nothing(names, seed, rare_row, files, piece, suffix):
    random = np.random.default_rng(seed)
    table = random_table(names, random)
    order = np.insert(random.permutation(ROWS - 1), rare_row, ROWS - 1)
    whole = write(table, f"whole{suffix}")
    # A step on all the rows at once is the same in any order.
    keys = {"train": {"epochs": 1, "batch_size": ROWS}, "optimizer": "sgd"}
    expected = read_files(whole, y="y")
    model = load(fit_table(data={"path": whole, "y": "y", "validation": 0}, **keys)["checkpoint"], Notices())
    probabilities = model.probabilities(whole)
    with (
        patch.object(chunks, "PIECE", piece),
        patch.object(parquet, "BLOCK_VALUES", 1),
        patch.object(cells_module, "SAMPLED_ROWS", 16),
    ):
        paths = in_files(table, order, files, suffix)
        found = read_files(*paths, y="y")
        assert decided(found) == decided(expected)
        for name in kinds(expected):
            assert cells(found, name) == np.array(cells(expected, name), object)[order].tolist()
        assert model.probabilities(paths) == pytest.approx(probabilities[order], abs=1e-5)
        retrained = load(fit_table(data={"path": paths, "y": "y", "validation": 0}, **keys)["checkpoint"], Notices())
        assert retrained.probabilities(whole) == pytest.approx(probabilities, abs=1e-5)
