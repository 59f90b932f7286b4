"""Tables whose columns come with types: partitioned Parquet, ARFF, and compound or column-wise arrays."""

from datetime import datetime
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import blobs, fit, same_weights, write_h5
from pyarrow import dataset, feather, orc, parquet
from scipy.io import savemat

from nnctl import load
from nnctl.api.data import info, read_options
from nnctl.api.evaluate import evaluate
from nnctl.api.init import init
from nnctl.data.readers import array_records
from nnctl.data.readers.records import Shortcut
from nnctl.data.sources import open_files
from nnctl.errors import InputError
from nnctl.events import ignore

X, Y = blobs()
COLUMNS = {
    "a": X[:, 0].astype(float),
    "b": X[:, 1].astype(float),
    "town": np.array(["Zürich", "Oslo"] * 60),
    "label": np.array(["ant", "bee", "cow"])[Y],
}


def opened(path, *overrides, **keys):
    options = read_options([path], overrides, ignore, **keys)
    return open_files(options.data, options)


def table_of(path, *overrides, **keys):
    files = opened(path, *overrides, **keys)
    return pa.concat_tables(
        cells.table for file in files.tables() for cells in (file.head, *file.rest(None, Shortcut()))
    )


def write_table(name):
    as_bytes = {key: np.strings.encode(each) if each.dtype.kind == "U" else each for key, each in COLUMNS.items()}
    records = np.rec.fromarrays(list(as_bytes.values()), names=list(COLUMNS))
    match name:
        case "columns.npz":
            np.savez_compressed(name, **COLUMNS)
        case "columns.h5":
            with h5py.File(name, "w") as file:
                file.create_group("events", track_order=True).update(as_bytes)
        case "columns.mat":
            savemat(name, COLUMNS)
        case "compound.h5":
            write_h5(name, {"run/events": records, "calibration": np.eye(3)})
        case "compound.npy":
            np.save(name, records)
        case "compound.npz":
            np.savez(name, records)
        case "t.feather":
            feather.write_feather(pa.table(COLUMNS), name)
        case "t.orc":
            orc.write_table(pa.table(COLUMNS), name)
        case "t.arrows":
            with pa.ipc.new_stream(name, pa.table(COLUMNS).schema) as writer:
                writer.write(pa.table(COLUMNS))


@pytest.mark.parametrize(
    "name",
    [
        *("columns.npz", "columns.h5", "columns.mat", "compound.h5", "compound.npy", "compound.npz"),
        *("t.feather", "t.orc", "t.arrows"),
    ],
)
def test_tables_work_as_in_parquet(name, monkeypatch):
    monkeypatch.setattr(array_records, "BLOCK_BYTES", 2000)
    write_table(name)
    parquet.write_table(pa.table(COLUMNS), "t.parquet")
    assert table_of(name).to_pydict() == pa.table(COLUMNS).to_pydict()
    assert info([name]) == info(["t.parquet"])
    assert "y: label" in init([name])
    for keys in ({"y": "label"}, {"x": ["b", "a"], "y": "label"}):
        plain, result = (fit(data={"path": path, **keys}) for path in ("t.parquet", name))
        assert same_weights(plain, result)
        assert evaluate(Path(result["run"]))["rows"] == 12
        assert evaluate(Path(plain["run"]), [name])["rows"] == 120
        assert (load(plain["run"]).predict(name) == load(plain["run"]).predict("t.parquet")).all()


@pytest.mark.parametrize(
    ("arrays", "keys", "is_table"),
    [
        ({"x": Y, "y": Y}, {}, False),
        ({"x": Y, "y": Y, "id": Y}, {}, False),
        ({"size": Y, "label": Y}, {}, False),
        ({"spectra": X, "label": Y, "id": Y, "day": Y}, {}, False),
        ({"a": Y, "b": Y, "c": Y}, {"x": "a", "y": "c"}, False),
        ({"a": Y, "b": Y, "c": Y}, {"y": "c"}, True),
        ({"x": Y, "y": Y, "z": Y, "label": Y}, {"y": "label"}, True),
        ({"spectra": X, "age": Y, "label": Y}, {"x": ["spectra", "age"], "y": "label"}, True),
    ],
)
def test_inputs_and_targets_stay_arrays(arrays, keys, is_table):
    np.savez("d.npz", **arrays)
    assert opened("d.npz", **keys).are_tables == is_table


def test_stored_types_and_fill_values():
    colours = h5py.enum_dtype({"red": 3, "blue": 7}, "u1")
    fields = [("colour", colours), ("ok", bool), ("at", [("x", ">f4")]), ("name", h5py.string_dtype())]
    records = np.array([(7, True, (0.5,), "é"), (3, False, (1.5,), "b")], fields)
    with h5py.File(write_h5("d.h5", {"compound": records, "g/n": [4, -9], "g/m": [1, 2]}), "a") as file:
        file["g/n"].attrs["_FillValue"] = -9
    table = table_of("d.h5", y="colour")
    assert table.to_pydict() == {"colour": ["blue", "red"], "ok": [True, False], "at.x": [0.5, 1.5], "name": ["é", "b"]}
    assert pa.types.is_dictionary(table["colour"].type)
    assert table_of("d.h5", "data.csv.sheet=g").to_pydict() == {"m": [1, 2], "n": [4, None]}
    with pytest.raises(InputError, match=r"several tables \(compound, g\); choose one with data.csv.sheet"):
        opened("d.h5")
    np.savez("d.npz", day=np.array(["2024-02-29T10", "NaT"], "datetime64[h]"), a=[1, 2], b=[1, 2])
    assert table_of("d.npz")["day"].to_pylist() == [datetime(2024, 2, 29, 10), None]


def test_the_booleans_of_pytables():
    rows = np.array([(0.5, 1), (1.5, 0)], [("a", "f8"), ("ok", "u1")])
    compound = h5py.h5t.create(h5py.h5t.COMPOUND, 9)
    compound.insert(b"a", 0, h5py.h5t.IEEE_F64LE)
    one_bit = h5py.h5t.decode(h5py.h5t.STD_B8LE.encode().replace(b"\x08", b"\x01"))  # its precision
    compound.insert(b"ok", 8, one_bit)
    with h5py.File("d.h5", "w") as file:
        stored = h5py.h5d.create(file.id, b"t", compound, h5py.h5s.create_simple((2,)))
        stored.write(h5py.h5s.ALL, h5py.h5s.ALL, rows, compound)
    assert table_of("d.h5").to_pydict() == {"a": [0.5, 1.5], "ok": [1, 0]}


def test_the_times_of_netcdf():
    with h5py.File(write_h5("d.nc", {"time": [0.5, 60, np.nan], "a": [1, 2, 3], "b": [1, 2, 3]}), "a") as file:
        file["time"].attrs["units"] = "days since 2024-1-1 06:00:00"
    assert table_of("d.nc")["time"].to_pylist() == [datetime(2024, 1, 1, 18), datetime(2024, 3, 1, 6), None]


def test_a_column_that_is_too_short_is_not_dropped():
    np.savez("d.npz", a=Y, b=Y[:-1], c=Y, label=Y, class_names=["p", "q", "r"])
    with pytest.raises(InputError, match=r"b in d\.npz has 119 rows, but the other columns have 120"):
        opened("d.npz", y="label")
    assert table_of("d.npz", x=["a", "c"], y="label").column_names == ["a", "c", "label"]


@pytest.mark.parametrize("path", ["d", "d/*", "d/**", "d/**/*.parquet", "d/*/*/*"])
def test_hive_partitions(path):
    frame = pd.DataFrame({"row": range(24), "month": [2, 10, None] * 8, "town": ["a/b", "São Paulo"] * 12})
    parquet.write_to_dataset(pa.table(frame.astype({"month": "Int32"})), "d", ["month", "town"])
    for junk in ("d/_SUCCESS", "d/month=2/.part.crc"):
        Path(junk).touch()
    expected = dataset.dataset("d", partitioning="hive").to_table().sort_by("row")
    parquet.write_table(expected.select(["row"])[:0], "d/month=2/town=a%2Fb/empty.parquet")
    table = table_of(path)
    assert table.sort_by("row").to_pydict() == expected.to_pydict()
    assert table["month"].unique().to_pylist() == [2, 10, None]


ARFF = """% Comments come first.
@RELATION two words
@ATTRIBUTE\t'the size'\tINTEGER
@attribute town {Zürich,'New York'}
@attribute note string
@attribute day date "dd/MM/yyyy"

@DATA
1.5, 'New York', 'a, b', 01/02/2024
% and between rows
?,?,?,?
{2 x, 3 03/02/2024}
"""


def test_arff():
    Path("d.arff").write_text(ARFF)
    table = table_of("d.arff")
    assert table.to_pydict() == {
        "the size": [1.5, None, 0],
        "town": ["New York", None, "Zürich"],
        "note": ["a, b", None, "x"],
        "day": [datetime(2024, 2, 1), None, datetime(2024, 2, 3)],
    }
    assert pa.types.is_dictionary(table["town"].type)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("?,?,?,?", "?,Oslo,?,?", "line 11 .* does not declare"),
        ("?,?,?,?", "?,?", "line 11 .* one value for each"),
        ("?,?,?,?", "x,?,?,?", "line 11 .* text in a numeric"),
        ("note string", "note relational", "line 5 .* relational"),
    ],
)
def test_bad_arff(old, new, message):
    Path("d.arff").write_text(ARFF.replace(old, new))
    with pytest.raises(InputError, match=message):
        table_of("d.arff")
