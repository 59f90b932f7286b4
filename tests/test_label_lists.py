"""Several labels in one cell."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import yaml
from helpers import dense, write_config

from nnctl import load
from nnctl.api.evaluate import evaluate
from nnctl.api.export import export
from nnctl.api.init import init
from nnctl.api.train import train
from nnctl.data.label_lists import LabelLists, look_like_label_lists
from nnctl.data.lazy_arrays import Coded, Named
from nnctl.errors import InputError

HOLDS = np.random.default_rng(0).random((120, 3)) < 0.5
INPUTS = pd.DataFrame(HOLDS + np.random.default_rng(1).normal(0, 0.05, HOLDS.shape), columns=list("abc"))
PETS = ["cat", "dog", "sea lion"]


def column(*cells):
    return Named(Coded(np.arange(len(cells)), cells), "the column")


def write_table(path, labels, written, rows=slice(None)):
    table = INPUTS.assign(tags=[written(np.compress(row, labels).tolist()) for row in HOLDS])[rows]
    if path.endswith("jsonl"):
        table.to_json(path, orient="records", lines=True)
    else:
        (table.to_csv if path.endswith("csv") else table.to_parquet)(path, index=False)
    return path


def fit(path):
    keys = {"optimizer": {"type": "adam", "lr": 0.1}, "train": {"epochs": 15, "batch_size": 16}}
    return train(write_config(data={"path": path, "y": "tags"}, task="multilabel", layers=[dense()], **keys))


@pytest.mark.parametrize(
    ("path", "labels", "written"),
    [
        ("t.csv", PETS, ";".join),
        ("t.csv", PETS, ", ".join),
        ("t.csv", ["clear", "primary", "road"], " ".join),
        ("t.csv", ["1", "2", "3"], ",".join),
        ("t.csv", PETS, repr),
        ("t.jsonl", PETS, list),
        ("t.parquet", PETS, list),
        ("t.parquet", [4, 5, 6], list),
    ],
)
def test_each_way_to_write_them_is_learned_scored_and_predicted(path, labels, written):
    run = Path(fit(write_table(path, labels, written))["run"])
    assert (load(run).predict(path) == HOLDS).all()
    scores = evaluate(run, [path])
    assert (scores["rows"], scores["accuracy"]) == (len(HOLDS), 1)  # also those without any label
    assert [scores["per_class"][str(label)]["rows"] for label in labels] == HOLDS.sum(axis=0).tolist()
    two_each = write_table(f"two-{path}", labels, written, HOLDS.sum(axis=1) == 2)
    assert evaluate(run, [two_each])["accuracy"] == 1


def test_init_recognises_them_and_the_export_names_them():
    config = yaml.safe_load(init([write_table("t.csv", PETS, "|".join)]))
    assert config["task"] == "multilabel"
    export(Path(fit("t.csv")["run"]), Path("model.onnx"))
    session = onnxruntime.InferenceSession("model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == PETS
    assert (session.run(["prediction"], {name: INPUTS[name].to_numpy("float32") for name in "abc"})[0] == HOLDS).all()


def test_a_table_without_any_label_is_not_scored():
    run = Path(fit(write_table("t.csv", PETS, ";".join))["run"])
    with pytest.raises(InputError, match="has a value for tags"):
        evaluate(run, [write_table("empty.csv", PETS, lambda labels: "")])


@pytest.mark.parametrize("cell", ["['a b' 'c']", '["a b","c"]', "('a b', 'c')", '{"a b",c}', "[a b, c]", "c; a b;"])
def test_lists_as_other_programs_print_them(cell):
    assert LabelLists.fit(column(cell)).labels == ["a b", "c"]


def test_json_escapes_are_read_as_json():
    assert LabelLists.fit(column(r'["a\/b", "\ud83d\udc31"]')).labels == ["a/b", "🐱"]


@pytest.mark.parametrize(
    "cells",
    [
        ["cat", "dog"],
        ["Smith, Jo", "Smith, Al", "Lee, Jo", "Lee, Al"],
        ["very good", "good", "bad", "very bad"],
        ["animal", "animal|cat", "animal|dog"],
        ["[0, 10]", "[10, 20]"],
    ],
)
def test_single_labels_are_not_taken_for_lists(cells):
    assert not look_like_label_lists(column(*cells))


def test_a_new_label_and_lists_of_marks_are_refused():
    lists, cells = LabelLists.fit(column("cat;dog")), column("dog", "cat;cow")
    assert lists.encode(cells, np.array([True, False]))[:1].tolist() == [[0, 1]]
    with pytest.raises(InputError, match=r"row 1 .* 'cow', which no training row has"):
        lists.encode(cells, None)
    with pytest.raises(InputError, match="both 'Cat' and 'cat'"):
        LabelLists.fit(column("Cat", "cat;dog"))
    with pytest.raises(InputError, match="lists of 0 and 1"):
        LabelLists.fit(column("[0, 1, 0]", "[1, 1, 0]"))
