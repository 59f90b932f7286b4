"""Python gets the command line's errors, and its notices as warnings."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, TABLE, blobs, fit, fit_table, table_text, write_h5

import nnctl
from nnctl.events import ignore

FRAME = pd.DataFrame(TABLE)


@pytest.mark.parametrize("lacking", [FRAME.drop(columns="weight"), FRAME.drop(columns="weight").to_dict("list")])
def test_a_frame_may_not_lack_a_column_that_had_gaps_in_training(lacking):
    model = nnctl.load(fit_table()["run"])
    pd.DataFrame(lacking).to_csv("new.csv", index=False)
    for rows in (lacking, "new.csv"):
        with pytest.raises(nnctl.NnctlError, match="has no column 'weight'"):
            model.predict(rows)


@pytest.mark.parametrize("path", ["table.csv", "table.parquet", "table.jsonl", "data.h5"])
def test_boolean_targets_come_back_as_booleans(path):
    x, y = blobs(classes=2)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "d": x[:, 3], "y": y == 0})
    frame.to_csv("table.csv", index=False)
    frame.to_parquet("table.parquet")
    frame.to_json("table.jsonl", orient="records", lines=True)
    write_h5(x=x, y=y == 0)
    data = {} if path == "data.h5" else {"path": path, "y": "y"}
    model = nnctl.load(fit(data=data, optimizer={"lr": 0.1})["run"])
    assert model.predict(x).dtype == bool
    assert (model.predict(x) == (y == 0)).all()
    assert list(map(repr, model.classes)) == ["False", "True"]
    assert ((model.probabilities(x)[:, 1] > 0.5) == (y == 0)).all()


def test_unseen_categories_are_a_warning_and_known_ones_are_not():
    model = nnctl.load(fit_table()["run"])
    complete = FRAME.dropna()
    with pytest.warns(nnctl.NnctlWarning, match=r"unseen or rare categories: town \(3\)"):
        model.predict(complete[:3].assign(town="Rome"))
    with warnings.catch_warnings(action="error"):
        assert len(model.predict(complete)) == 108


@pytest.mark.parametrize("rows", [FRAME, np.ones((500, 3))], ids=["frame", "array"])
def test_data_in_place_of_a_path_is_refused_with_a_cure(rows):
    with pytest.raises(nnctl.NnctlError, match="names its data by a path; pass data in memory as"):
        nnctl.train({"data": {"path": rows, "y": "kind"}, "layers": SMALL})


@pytest.mark.parametrize("path", [TABLE, FRAME["size"]], ids=["mapping", "series"])
def test_other_data_in_place_of_a_path_is_an_error_of_nnctl(path):
    with pytest.raises(nnctl.NnctlError, match="path"):
        nnctl.train({"data": {"path": path, "y": "kind"}, "layers": SMALL}, listener=ignore)
    assert not Path("runs").exists()


@pytest.mark.parametrize("form", ["{}", "{}/*.csv"], ids=["path", "glob"])
@pytest.mark.parametrize("before", [[], ["table.csv"]], ids=["alone", "in a list"])
def test_text_in_place_of_a_path_is_refused_with_a_cure(form, before):
    Path("table.csv").write_text(table_text())
    path = form.format(table_text())
    with pytest.raises(nnctl.NnctlError, match="too long to name a file; if it is the data itself") as refusal:
        nnctl.train({"data": {"path": [*before, path] if before else path, "y": "kind"}, "layers": SMALL})
    assert len(str(refusal.value)) < 300
