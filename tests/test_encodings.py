"""Text that is mostly signs, which looks like a mistake to a detector of encodings."""

from pathlib import Path

import pytest

from nnctl.api.data import info
from nnctl.errors import InputError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("cells", [("$3", "€4"), ("€", "€€"), ("±", "°"), ("§1", "½"), ("é", "Ü"), ("£££", "größer")])
def test_short_cells_of_signs_keep_their_characters(cells, encoding):
    rows = "".join(f"{cell}\t{kind}\n" for cell, kind in zip(cells, "ab", strict=True))
    Path("t.csv").write_text("v\tk\n" + rows * 12, encoding)
    assert info(["t.csv"], ["data.columns.v=category"])["columns"][0]["counts"] == dict.fromkeys(cells, 12)


@pytest.mark.parametrize(
    ("encoding", "cell"),
    [
        ("gbk", "服务很好"),
        ("big5", "服務很好"),
        ("cp932", "とても良い"),
        ("cp949", "아주 좋아요"),
        ("cp1251", "Очень хорошо"),
    ],
)
def test_another_script_is_not_read_as_a_western_one(encoding, cell):
    Path("t.csv").write_text("v,k\n" + f"{cell},a\n" * 12, encoding)
    with pytest.raises(InputError, match=r"name its encoding with data\.csv\.encoding"):
        info(["t.csv"])
    assert info(["t.csv"], [f"data.csv.encoding={encoding}", "data.columns.v=category"])["columns"][0]["counts"] == {
        cell: 12
    }
