"""Tables with text, from `init` to the report."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import dense, fit_table, nnctl, same_weights, weights_of, write_config
from table_helpers import Notices, kinds, labelled, read_files, write
from test_export import assert_classifies_alike

from nnctl import load, train
from nnctl.api.data import import_data, info, read_options
from nnctl.api.evaluate import evaluate
from nnctl.api.explain import explain
from nnctl.api.export import export
from nnctl.api.gradcheck import gradcheck
from nnctl.api.init import init
from nnctl.api.report import report
from nnctl.errors import InputError
from nnctl.events import ignore

FILLERS = ["the", "a", "this", "that", "film", "book", "meal", "room", "was", "is", "seemed", "felt", "rather", "quite"]
FILLERS += ["very", "so", "today", "again", "here"]
BAG = [{"type": "embedding_bag", "size": 8, "token_dropout": 0.1}, dense()]
SEQUENCE = [{"type": "embedding", "size": 8}, {"type": "gru", "units": 8}, dense()]
QUICK = {"optimizer": {"lr": 0.03}, "train": {"epochs": 6}}


def reviews(rows=200, seed=0, words=("awful", "great"), fillers=FILLERS, space=" "):
    random = np.random.default_rng(seed)
    texts = [space.join(random.permutation([words[row % 2], *random.choice(fillers, 5)])) for row in range(rows)]
    return {"review": texts, "kind": [("bad", "good")[row % 2] for row in range(rows)]}


def mixed(rows=400, seed=0):
    """Good only if the text, the number and the category all are."""
    random, table = np.random.default_rng(seed), reviews(rows, seed)
    price, town = random.normal(size=rows).round(2), random.choice(["Oslo", "Rome", "Bern", "Kyiv"], rows)
    is_good = (np.arange(rows) % 2 == 1) & (price < 0.7) & (town != "Rome")
    return {"price": price.tolist(), **table, "town": town.tolist(), "kind": np.where(is_good, "good", "bad").tolist()}


def fit_text(table=None, layers=BAG, data=None, **keys):
    write(table or reviews())
    return fit_table(data, layers=layers, **(QUICK | keys))


def from_init(table):
    Path("config.yaml").write_text(init([write(table)], ["kind"]))
    return train("config.yaml")


def test_init_finds_text_alone_and_beside_other_columns():
    assert from_init(reviews())["val_accuracy"] > 0.95
    assert yaml.safe_load(Path("config.yaml").read_text())["data"]["columns"] == {"review": "text"}
    assert from_init(mixed())["val_accuracy"] > 0.93


def test_chinese():
    table = reviews(words=("很差", "很好"), fillers=list("这个那本电影书饭房间今天真的是"), space="")
    assert load(from_init(table)["run"]).predict(["房间很好", "今天的饭很差"]).tolist() == ["good", "bad"]


def test_a_number_is_predicted_from_text():
    table = reviews()
    assert from_init(table | {"kind": [1.5 + 3 * (row % 2) + row / 1000 for row in range(200)]})["val_rmse"] < 0.4


def test_what_is_taken_for_text():
    names = [f"name{row}x" for row in range(200)]
    columns = {"review": reviews()["review"], "answer": ["I do not agree", "I fully agree"] * 100, "name": names}
    found = {column["name"]: (column["type"], column["left_out"]) for column in info([write(columns)])["columns"]}
    assert found == {
        "review": ("text", None),
        "answer": ("category", None),
        "name": ("category", "free text or an identifier"),
    }
    assert "name: text" in init([write(labelled(name=names))], ["y"])


def test_a_config_without_text_keeps_its_meaning():
    write(mixed())
    assert kinds(read_files("table.csv", y="kind")) == {"price": "number", "town": "category"}
    assert kinds(read_files("table.csv", y="kind", x=["review"])) == {"review": "category"}
    assert weights_of(fit_table())["dense_1.weight"].shape[0] == 5


@pytest.mark.parametrize(
    "layers",
    [BAG, SEQUENCE, [dense(8, "tanh"), dense()], ["column_embedding", dense(8, "tanh"), dense()]],
    ids=["bag", "sequence", "dense", "column_embedding"],
)
def test_text_beside_other_columns_trains_exports_and_passes_the_gradient_check(layers):
    result = fit_text(mixed(1000), layers, {"columns": {"review": "text"}}, optimizer={"lr": 0.01})
    assert result["val_accuracy"] > 0.85
    new = mixed(20, seed=1)
    new["review"][0] = ""
    feed = {"price": np.array(new["price"], "float32"), "town": np.array(new["town"], object)}
    assert_classifies_alike(result, feed | {"review_tokens": load(result["run"]).tokens(new)}, new)
    export(Path(result["run"]), Path("model.onnx"), notices := Notices())
    assert "text is not tokenised inside this file: its input 'review_tokens'" in notices[-1]
    assert gradcheck("config.yaml")["passed"]


def test_a_checkpoint_takes_raw_sentences_in_python():
    model, sentences = load(fit_text()["run"]), ["A GREAT film!", "awful, just awful " * 40]
    forms = [sentences, np.array(sentences), pd.Series(sentences), {"review": sentences}]
    forms += [pd.DataFrame({"review": sentences}), write({"review": sentences}, "new.jsonl")]
    assert [model.predict(form).tolist() for form in forms] == [["good", "bad"]] * len(forms)
    assert model.predict(sentences[0]).tolist() == ["good"]
    assert len(model.predict([None, "", "NA"])) == 3
    with pytest.raises(InputError, match=r"missing\.csv"):
        model.predict("missing.csv")


@pytest.mark.parametrize("header", ["", "review\n"])
def test_a_checkpoint_takes_lines_on_the_command_line(header):
    lines = '"so great, this film"\n\nawful; the room\n' if header else 'so great, this "film\n\nawful; the room\n'
    done = nnctl("predict", fit_text()["run"], input=header + lines)
    answers = [row["prediction"] for row in csv.DictReader(io.StringIO(done.stdout))]
    assert (len(answers), answers[0], answers[2]) == (3, "good", "bad")


def test_many_blocks_of_new_rows_keep_their_own_text():
    new = reviews(1000, seed=1)
    assert load(fit_text()["run"]).predict(write(new, "new.csv")).tolist() == new["kind"]


@pytest.mark.parametrize("layers", [BAG, SEQUENCE], ids=["bag", "sequence"])
def test_empty_and_huge_cells_train(layers):
    table = reviews()
    table["review"][:3] = ["", "great, and\nlong " * 70_000, " "]
    result = fit_text(table, layers)
    assert result["val_accuracy"] > 0.9
    assert load(result["run"]).tokens(table).shape[1] <= 2048
    read_files("table.csv", listener=(notices := Notices()), y="kind", columns={"review": "text"})
    assert "has 1 text of over 20,000 characters" in notices[-1]


def test_held_out_rows_add_no_token():
    table = reviews()
    table["review"][-20:] = [f"{text} zebra" for text in table["review"][-20:]]
    model = load(fit_text(table, data={"split": "tail", "validation": 0.1})["run"])
    assert model.tokens(["zebra", "great"]).any(axis=1).tolist() == [False, True]


def test_copied_sentences_are_found_whatever_their_case_and_file():
    table, new = reviews(), reviews(60, seed=1)
    result = fit_text(table, data={"validation": 0})
    evaluate(Path(result["run"]), [write(new, "new.csv")], listener=(notices := Notices()))
    assert not [notice for notice in notices if "trained on" in notice]
    new["review"][:30] = [text.upper() for text in table["review"][100:130]]
    evaluate(Path(result["run"]), [write(new, "new.parquet")], listener=notices)
    assert "trained on 30 of the 60 rows" in notices[-1]


def test_explain_shuffles_a_text_as_a_whole():
    table = reviews() | {"other": reviews(seed=1, words=("some", "some"))["review"], "noise": [1, 2, 3, 4, 5] * 40}
    importance = explain(Path(fit_text(table)["run"]))["importance"]
    assert importance["review"] > 1 > 10 * max(importance["other"], importance["noise"])


def test_the_report_shows_misjudged_sentences_as_text():
    table = reviews()
    table["review"][-1] = "awful awful <script>alert(1)</script>"
    report([Path(fit_text(table, data={"split": "tail"})["run"])], Path("report.html"))
    page = Path("report.html").read_text()
    assert "awful awful &lt;script&gt;alert(1)&lt;/script&gt;" in page
    assert "<script>alert" not in page


def test_an_import_and_a_stream_hold_the_same_text():
    direct = fit_text(mixed())
    import_data(read_options(["table.csv"], ["data.columns={review: text}"], ignore, y="kind"), Path("data.h5"))
    assert same_weights(direct, train(write_config(layers=BAG, **QUICK)))
    assert fit_text(mixed(), train={"epochs": 6, "memory": "20kB"})["val_accuracy"] > 0.85


def test_a_run_resumes_exactly():
    whole = fit_text()
    half = fit_text(train={"epochs": 3})
    assert same_weights(whole, train("config.yaml", ["train.epochs=6"], half["run"], resume=True))


@pytest.mark.parametrize(
    "layers",
    [BAG, SEQUENCE, [BAG[0] | {"layers": ["column_embedding"]}, dense()]],
    ids=["bag", "sequence", "column_embedding"],
)
def test_a_run_from_another_starts_as_that_ended_and_learns_new_words(layers):
    source, known = fit_text(mixed(), layers), mixed(20, seed=2)
    new = reviews(words=("mies", "toll")) | {"price": [0.0, 0.1, 0.2, 0.3] * 50, "town": ["Oslo"] * 100 + ["Ulm"] * 100}
    write(new)
    start = train("config.yaml", ["train.epochs=0"], from_run=source["run"])
    assert load(start["run"]).probabilities(known) == pytest.approx(load(source["run"]).probabilities(known), abs=1e-6)
    assert train("config.yaml", ["train.epochs=10"], from_run=source["run"])["val_accuracy"] > 0.9


def test_data_info_counts_texts_and_gaps():
    table = reviews(30)
    table["review"][:3] = ["", "NA", table["review"][3]]
    entry = json.loads(nnctl("data", "info", write(table)).stdout)["columns"][0]
    assert entry == {"name": "review", "type": "text", "missing": 2, "distinct": 27, "left_out": None}


def test_what_cannot_take_text_says_so():
    with pytest.raises(InputError, match="an autoencoder cannot reproduce text"):
        fit_text(layers=[dense()], data={"columns": {"review": "text"}}, task="autoencoder")
    with pytest.raises(InputError, match="the table has no text and column 'town' is a category"):
        fit_text(mixed(), data={"columns": {"review": "ignore"}})
