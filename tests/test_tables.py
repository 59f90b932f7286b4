"""Tables as people save and type them."""

import gzip
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import TABLE, fit_table, same_weights, table_text
from pyarrow import parquet
from table_helpers import read

from nnctl.api.data import import_data, info, read_options
from nnctl.api.evaluate import evaluate
from nnctl.api.init import init
from nnctl.api.train import train
from nnctl.data.readers import chunks
from nnctl.data.sources import open_splits
from nnctl.data.splits import draw_shares
from nnctl.errors import InputError
from nnctl.events import Notice, ignore
from nnctl.runs.checkpoint import load_checkpoint

CLEAN = table_text()
HEADER, *ROWS = CLEAN.splitlines()


def essence(table):
    fields = [(field.name, field.kind, list(field.categories)) for field in table.schema.inputs]
    return fields, np.nan_to_num(table.x[:], nan=-99).tolist(), table.y[:].tolist()


SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "runs of spaces": "\n".join(
        "  " + "   ".join(cell or "NA" for cell in line.split(",")) for line in [HEADER, *ROWS]
    ),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted, with spaces": "\n".join(
        ", ".join(f'"{cell}"' for cell in line.split(",")) for line in [HEADER, *ROWS]
    ),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "mixed case": CLEAN.replace("Oslo", "OSLO", 3).replace("kind", "Kind"),
    "row names of R": "\n".join([HEADER, *(f"{index},{row}" for index, row in enumerate(ROWS, 1))]),
    "commas after rows only": "\n".join([HEADER, *(row + "," for row in ROWS)]),
    "old mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Survey of 2026, final\n\n" + CLEAN,
    "padded title and empty rows": "Survey,,,,\n,,,,\n" + CLEAN.replace(ROWS[5], f",,,,\n\n{ROWS[5]}") + ",,,,\n",
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "question marks": CLEAN.replace(",,", ",?,"),
    "row index": "\n".join(f"{index - 1 if index else ''},{line}" for index, line in enumerate([HEADER, *ROWS])),
    "json lines": "\n".join(
        json.dumps(dict(zip(TABLE, row, strict=True))) for row in zip(*TABLE.values(), strict=True)
    ),
}


@pytest.mark.parametrize("piece", [chunks.PIECE, 1500])
@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_read_as_the_clean_file(form, piece, monkeypatch):
    clean = essence(read(CLEAN, y="kind"))
    assert clean[0] == [
        ("size", "number", []),
        ("weight", "number", []),
        ("town", "category", ["zürich", "oslo", "no"]),
    ]
    assert clean[1][:2] == [[TABLE["size"][0], -99, 0], [TABLE["size"][1], TABLE["weight"][1], 1]]
    monkeypatch.setattr(chunks, "PIECE", piece)
    assert essence(read(SAVED[form], y="kind")) == clean


def test_parquet_several_files_and_an_import_train_alike():
    plain = fit_table()
    parquet.write_table(pa.table(TABLE), "t.parquet")
    Path("a.csv").write_text("\n".join([HEADER, *ROWS[:50]]))
    Path("b.csv").write_text("\n".join(",".join(line.split(",")[::-1]) for line in [HEADER, *ROWS[50:]]))
    import_data(read_options(["table.csv"], (), ignore, y="kind"), Path("t.h5"))
    for data in ({"path": "t.parquet"}, {"path": ["a.csv", "b.csv"]}, {"path": "t.h5", "y": None}):
        result = fit_table(data=data)
        assert same_weights(plain, result)
        assert evaluate(Path(result["run"]), ["table.csv"])["loss"] == evaluate(Path(plain["run"]), ["t.h5"])["loss"]


def test_a_store_can_size_its_chunks_by_the_first_block():
    Path("t.csv").write_text("a,kind\n" + "0.5,x\n1.5,y\n" * 500)
    sizes = []

    def store(blocks):
        sizes.extend(map(len, blocks))
        return np.empty((sum(sizes), 1))

    open_splits(replace(read_options(["t.csv"], (), ignore, y="kind"), store=store), with_targets=True)
    assert sizes == [1000]


def test_quoted_line_ends_and_thousands(monkeypatch):
    monkeypatch.setattr(chunks, "PIECE", 64)
    table = read("n,note,y\n" + '"1,234.5","two\nlines, here",1\n7,5" disk,0\n'.replace('5" disk', "plain") * 20, y="y")
    assert table.x[:].tolist() == [[1234.5, 0], [7, 1]] * 20


def test_a_first_row_of_data_is_data():
    table = read("\n".join(ROWS), y="c5")
    assert (table.x.shape, [field.name for field in table.schema.inputs]) == ((120, 3), ["c2", "c3", "c4"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(ROWS[7], "7,1.5"), "line 9 of t.csv has 2 cells, but the table has 5"),
        (CLEAN.replace(ROWS[7], "\n7,12 kg,1,Oslo,ant"), "line 10 of t.csv: column 'size' holds '12 kg'"),
        (CLEAN.replace(ROWS[7], "7,big,1,Oslo,ant"), "holds 'big', which is not a number; .* data.csv.missing"),
        (CLEAN + HEADER, "line 122 .* the header is repeated"),
        (CLEAN.replace(ROWS[7], "7,12 kg,1,Oslo,ant"), "a number with a unit"),
        (CLEAN.replace("weight", "size"), "names two columns 'size'"),
        (CLEAN.replace("kind", "kinds"), "no column 'kind'; did you mean 'kinds'"),
        ("a;kind\n1,234;x\n2,500;y\n", "line 2 of t.csv: column 'a' holds '1,234', which may have decimals or"),
        ("a,kind\n" + "".join(f"${n}.50,x\n" for n in range(9)) + "€5,y", r"holds '€5', but its amounts are in \$"),
        (CLEAN.replace("ant", "Ant", 1), "both 'Ant' and 'ant'"),
        (
            CLEAN.replace(ROWS[7], ROWS[7].replace("ant", '"ant')).replace(ROWS[11], ROWS[11] + '"'),
            "line 9 .* opens a quote",
        ),
        ("a,kind\nx,p\ny,q\na,kind\n", "repeats its header"),
        (HEADER, "has no rows"),
        ('{"a": 1, "kind": 0}\n{"a": ', "line 2 of t.csv is not JSON"),
        (b"\x00\x01\xfe\xff" * 9, "not a kind of file|not text|binary"),
    ],
    ids=range(15),
)
def test_what_cannot_be_read_names_its_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content, y="kind")


def test_what_is_left_out_is_reported():
    events = []
    text = "\n".join([HEADER + ",note", *(f"{row},remark {index}" for index, row in enumerate(ROWS))])
    table = read("Title\n" + text.replace("ant,remark 3\n", "NA,remark 3\n"), listener=events.append, y="kind")
    assert table.keep.sum() == 119
    assert [event.text for event in events if isinstance(event, Notice)] == [
        "t.csv: skipped 1 line above the table",
        "column 'id' is left out: an identifier or row index",
        "column 'note' is left out: free text or an identifier",
        "t.csv: left out 1 row with no kind; if 'NA' is a class and not a gap, list all the classes in data.classes",
    ]


def test_encoding_is_fitted_on_training_rows_and_bounded():
    Path("table.csv").write_text("n,c,zip,kind\n0,a,7,x\n2,a,7,y\n,b,8,x\n4,c,7.0,y\n100,z,9,x\n")
    data = {
        "split": "tail",
        "validation": 0.2,
        "max_categories": 2,
        "columns": {"zip": "category"},
        "normalize": "none",
    }
    encoding = load_checkpoint(Path(fit_table(data=data)["checkpoint"])).preprocessing.encoding
    assert [list(field.categories) for field in encoding.schema.inputs] == [[], ["a", "b"], ["7", "8"]]
    assert [(code.fill, code.missing, code.rare) for code in encoding.codes] == [(2, 1, 0), (0, 0, 1), (0, 0, 0)]
    assert encoding.starts == [0, 2, 5, 7]


def test_groups_stay_together_and_the_tail_is_the_end():
    def marks(**keys):
        table = read(CLEAN, y="kind", **keys)
        return draw_shares(table, read_options(["t.csv"], (), ignore, validation=0.3, test=0.3, **keys).data, None)

    towns = [set(np.array(TABLE["town"])[mark]) for mark in marks(split={"group": "town"}).values()]
    assert sorted(map(len, towns)) == [1, 1, 1]
    assert len(set.union(*towns)) == 3
    tail = marks(split="tail")
    assert [np.flatnonzero(tail[name])[[0, -1]].tolist() for name in ("train", "validation", "test")] == [
        [0, 47],
        [48, 83],
        [84, 119],
    ]
    with pytest.raises(InputError, match="no training row of the class 'cow'"):
        fit_table(data={"split": "tail", "test": 0.4})


def test_eval_on_a_tables_own_rows_and_on_a_held_out_file():
    Path("test.csv").write_text(table_text(TABLE | {"size": [size + 0.001 for size in TABLE["size"]]}))
    result = fit_table(data={"test": {"path": "test.csv"}})
    run = Path(result["run"])
    assert evaluate(run)["loss"] == evaluate(run, ["test.csv"])["loss"]
    assert evaluate(run / "last.safetensors", split="validation")["loss"] == pytest.approx(result["last"]["val_loss"])
    Path("table.csv").write_text(CLEAN.replace("Oslo", "Rome", 1))
    with pytest.raises(InputError, match="changed"):
        evaluate(run)


def test_info():
    Path("t.csv").write_text(CLEAN)
    columns = {entry["name"]: entry for entry in info(["t.csv"])["columns"]}
    assert (columns["weight"]["missing"], columns["size"]["max"]) == (12, max(TABLE["size"]))
    assert columns["kind"]["counts"] == {"ant": 40, "bee": 40, "cow": 40}
    assert columns["id"]["left_out"]
    assert list(columns["town"]["counts"]) == ["Zürich", "Oslo", "no"]


@pytest.mark.parametrize(("target", "metric"), [("kind", "val_accuracy"), ("size", "val_r2")])
def test_init_writes_a_config_that_trains_from_anywhere(target, metric):
    Path("t.csv").write_text(CLEAN.replace("town", '"to\nwn: #"'))
    Path("elsewhere").mkdir()
    Path("elsewhere/c.yaml").write_text(init(["t.csv"], [target]))
    assert train("elsewhere/c.yaml")[metric] > 0.8
