"""Telling formats apart, reading through compression, and finding files."""

import bz2
import gzip
import io
import lzma
import pickle
import sqlite3
import tarfile
import wave
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TABLE, blobs, fit_table, nnctl, table_text, write_h5

from nnctl.api.data import info
from nnctl.data.readers.formats import kind_by_start
from nnctl.data.readers.paths import expand, undo_shell_order
from nnctl.errors import InputError


def zipped(content, **others):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in {"in/data": content, "__MACOSX/in/._data": "x", "README.md": "x", **others}.items():
            archive.writestr(name, member)
    return packed.getvalue()


COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zip": zipped}


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.h5", "t.npy", "t.npz"])
def test_compression_is_transparent(name, suffix):
    x, y = blobs()
    Path("t.csv").write_text(table_text())
    pd.DataFrame(TABLE).to_parquet("t.parquet")
    write_h5("t.h5", x=x, y=y)
    np.save("t.npy", x)
    np.savez("t.npz", x=x, y=y)
    content = COMPRESSORS[suffix](Path(name).read_bytes())
    Path(f"{name}.{suffix}").write_bytes(content)
    assert info([f"{name}.{suffix}"]) == info([name])
    Path(f"{name}.{suffix}").write_bytes(content[:-30])
    with pytest.raises(InputError, match="damaged or cut short"):
        info([f"{name}.{suffix}"])


@pytest.mark.parametrize("suffix", ["xz", "zip"])
def test_compressed_rows_on_a_pipe(suffix):
    run = fit_table()["run"]
    Path("packed").write_bytes(COMPRESSORS[suffix](Path("table.csv").read_bytes()))
    with Path("packed").open("rb") as file:
        piped = nnctl("predict", run, "-", stdin=file).stdout
    assert len(piped.splitlines()) == 121
    assert piped == nnctl("predict", run, "table.csv").stdout


@pytest.mark.parametrize(
    "first", ["PAR1", "BZh9", "BMI", "P1", "MATLAB 5", "GIF89a", "ORC", "ARROW1", "ID3", "[kg]", "{id}", "[0]", "PK"]
)
def test_a_header_may_begin_with_any_word(first):
    Path("t.csv").write_text(f"{first},b\n1,2\n3,4\n5,7\n")
    assert kind_by_start(Path("t.csv").read_bytes(), "t.csv") == "text"


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('// made by hand\n# twice\n{"a": 1}\n', "json"),
        ('[\n  {\n    "a": 1\n  }\n]', "json"),
        ("[1, 2.5, null]\n", "json"),
        ("[[1, 2],\n [3, 4]]", "json"),
        ("# a,b\n1,2\n", "text"),
        ("P1\n3\n4\n", "text"),
        ("1 12:30\n2 13:45\n", "text"),
        ("# by scikit-learn\n0\n1 1:0.5 7:2\n", "svmlight"),
        ("0 2:1\n", "svmlight"),
        ("% iris\n\n@RELATION iris\n", "arff"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_kinds_of_text(text, kind, encoding):
    assert kind_by_start(text.encode(encoding), "data") == kind


def write_foreign_files():
    Path("t.csv").write_text(table_text())
    with tarfile.open("tar", "w:gz") as archive:
        archive.add("t.csv")
    with closing(sqlite3.connect("sqlite")) as database:
        database.execute("create table t (a)")
    with wave.open("wav", "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(100))
    pd.DataFrame({"a": [1.0]}).to_stata("stata", version=118)
    Path("pickle").write_bytes(pickle.dumps([1, 2]))
    Path("docx").write_bytes(zipped("x", **{"word/document.xml": "x"}))
    Path("several").write_bytes(zipped("x", other="x"))
    Path("noise").write_bytes(np.random.default_rng(0).bytes(500))
    Path("t.sas7bdat").write_text(table_text())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tar", "tar archive; unpack"),
        ("sqlite", "SQLite"),
        ("wav", "WAV"),
        ("stata", "Stata"),
        ("pickle", "pickle"),
        ("docx", "Word"),
        ("several", "zip archive of 2 files"),
        ("noise", "not text"),
        ("t.sas7bdat", "SAS"),
    ],
)
def test_other_formats_are_refused_by_name(name, message):
    write_foreign_files()
    with pytest.raises(InputError, match=message):
        info([name])


def names(patterns, *version):
    return [path.name for path in expand(patterns, *version)]


def test_numbered_files_come_in_natural_order():
    Path("d").mkdir()
    for name in ("p10.xlsx", "p2.csv.xz", "p1.csv", "p1.csv.zip", "~$p10.xlsx", "metadata.json", "_SUCCESS", "p11.csv"):
        Path("d", name).touch()
    assert names(["d"]) == ["p1.csv", "p2.csv.xz", "p10.xlsx", "p11.csv"]
    assert names(["d/*[zx]"]) == ["p2.csv.xz", "p10.xlsx"]
    assert names(["d/p10.xlsx", "d/p2.csv.xz"]) == names(["d/*[zx]"], 1) == ["p10.xlsx", "p2.csv.xz"]
    assert names(["d"], 1) == ["p1.csv", "p11.csv"]


def test_only_the_order_of_a_shell_is_undone():
    natural = [f"x_{index}.npy" for index in range(12)]
    assert undo_shell_order([*sorted(natural), "y.npy"]) == [*natural, "y.npy"]
    assert undo_shell_order(["y.npy", *natural[::-1]]) == ["y.npy", *natural[::-1]]
