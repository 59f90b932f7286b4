"""Text that is mostly signs, which looks like a mistake to a detector of encodings."""

from pathlib import Path

import pytest

from nnctl.api.data import info


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("cells", [("$3", "€4"), ("€", "€€"), ("±", "°"), ("§1", "½"), ("é", "Ü")])
def test_short_cells_of_signs_keep_their_characters(cells, encoding):
    rows = "".join(f"{cell}\t{kind}\n" for cell, kind in zip(cells, "ab", strict=True))
    Path("t.csv").write_text("v\tk\n" + rows * 12, encoding)
    assert info(["t.csv"], ["data.columns.v=category"])["columns"][0]["counts"] == dict.fromkeys(cells, 12)
