import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import TABLE, blobs, dense, fit, fit_table, nnctl, table_text, weights_of, write_h5

import nnctl as library
from nnctl.api.evaluate import evaluate
from nnctl.api.init import init
from nnctl.api.predict import save
from nnctl.errors import InputError

X, Y = blobs()
RECORDS = [dict(zip(TABLE, row, strict=True)) for row in zip(*TABLE.values(), strict=True)]


def rows_of(done):
    assert done.returncode == 0, done.stderr
    return list(csv.DictReader(io.StringIO(done.stdout)))


def test_every_way_in_agrees_with_eval_after_the_data_is_gone():
    run = fit_table()["run"]
    Path("table.csv").rename("new.csv")
    scores, model = evaluate(Path(run), ["new.csv"]), library.load(run)
    from_file = rows_of(nnctl("predict", run, "new.csv", "--keep", "id"))
    assert list(from_file[0]) == ["id", "prediction", "p_ant", "p_bee", "p_cow"]
    assert (
        np.mean([row["prediction"] == kind for row, kind in zip(from_file, TABLE["kind"], strict=True)])
        == scores["accuracy"]
    )
    assert -np.log(
        [float(row[f"p_{kind}"]) for row, kind in zip(from_file, TABLE["kind"], strict=True)]
    ).mean() == pytest.approx(scores["loss"], rel=1e-5)
    reordered = table_text({"extra": TABLE["id"], **{key: TABLE[key] for key in ("town", "weight", "size", "id")}})
    assert rows_of(nnctl("predict", run, "--keep", "id", input=reordered)) == from_file
    expected = np.array([[float(row[f"p_{label}"]) for label in model.classes] for row in from_file])
    for x in (TABLE, RECORDS, "new.csv"):
        assert model.probabilities(x) == pytest.approx(expected, abs=1e-6)
    assert np.vstack([model.probabilities(record) for record in RECORDS[:12]]) == pytest.approx(expected[:12], abs=1e-6)
    assert model.predict(TABLE).tolist() == [row["prediction"] for row in from_file]


def test_a_missing_column_is_named_and_a_new_category_counted():
    run = fit_table()["run"]
    with pytest.raises(InputError, match="no column 'size'"):
        library.load(run).predict({"weight": [1], "town": ["Oslo"]})
    done = nnctl("predict", run, input="size,weight,town\n1,,Rome\n")
    assert len(rows_of(done)) == 1
    assert "categories: town (1)" in done.stderr


def test_rows_without_a_header_may_lack_the_target():
    Path("table.csv").write_text("".join(f"{label},{a},{b}\n" for label, (a, b, _, _) in zip(Y, X, strict=True)))
    model = library.load(fit_table(data={"y": "c1"})["run"])
    np.savetxt("new.csv", X[:, :2], delimiter=",")
    assert (model.predict("new.csv") == model.predict("table.csv")).all()
    assert (model.predict(X[:, :2]) == model.predict("table.csv")).all()


def test_text_stays_text_in_csv_and_is_exact_in_json():
    write_h5(x=X, y=np.array([b"=1+1", b"-1", b'a,"b"'])[Y])
    run, notes = fit(optimizer={"lr": 0.1})["run"], ["@cmd", "007", "-2.5"]
    lines = "\n".join(json.dumps({"=note": note, "x": x}) for note, x in zip(notes, X[::40].tolist(), strict=True))
    as_csv = rows_of(nnctl("predict", run, "--keep", "=note", input=lines))
    assert [(row["'=note"], row["prediction"]) for row in as_csv] == [
        ("'@cmd", "'=1+1"),
        ("007", "-1"),
        ("-2.5", 'a,"b"'),
    ]
    exact = map(
        json.loads, nnctl("predict", run, "--keep", "=note", "--format", "jsonl", input=lines).stdout.splitlines()
    )
    assert [(row["=note"], row["prediction"]) for row in exact] == list(
        zip(notes, ["=1+1", "-1", 'a,"b"'], strict=True)
    )


def test_each_json_line_is_answered_as_it_arrives_and_a_closed_pipe_is_quiet():
    command = [sys.executable, "-m", "nnctl", "predict", fit_table()["checkpoint"], "--format", "jsonl", "--keep", "id"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        for record in RECORDS[1:4]:
            print(json.dumps(record), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["id"] == record["id"]
        process.stdout.close()
        print(json.dumps(RECORDS[4]), file=process.stdin, flush=True)
        assert (process.wait(30), process.stderr.read()) == (0, "")


@pytest.mark.parametrize("y", [1000 + 50 * X[:, 0], X[:, :2] * [1, 1000]])
def test_values_come_back_in_their_own_units(y):
    write_h5(x=X, y=y)
    run = fit(layers=[dense()], optimizer="lbfgs", train={"epochs": 30})["run"]
    assert library.load(run).predict(X) == pytest.approx(y, abs=0.1)


def test_several_labels_and_one_output_for_two_classes():
    labels = np.stack([Y == 0, Y > 0, Y < 2], 1)
    write_h5(x=X, y=labels)
    model = library.load(library.train({"data": {"path": "data.h5"}, "layers": ["dense"], "optimizer": "lbfgs"})["run"])
    assert (model.predict(X) == labels).all()
    assert model.columns(X[:1])["prediction"].tolist() == ["0;2"]
    write_h5(x=X, y=np.where(Y, 1, -1))
    model = library.load(fit(layers=[dense(1, "sigmoid")], optimizer="lbfgs", train={"epochs": 20})["run"])
    assert (model.predict(X) == np.where(Y, 1, -1)).all()
    assert model.probabilities(X).sum(1) == pytest.approx(1)


def test_anomalies_stand_out_against_a_threshold_from_validation_rows():
    random = np.random.default_rng(0)
    usual = random.normal(size=(1500, 2)) @ random.normal(size=(2, 8)) + 0.05 * random.normal(size=(1500, 8))
    write_h5(arrays={"train/x": usual[:1000], "validation/x": usual[1000:]})
    Path("c.yaml").write_text(init(["data.h5"]))
    result = library.train("c.yaml", ["train.epochs=10"])
    model = library.load(result["run"])
    errors = model.predict(usual[1000:])
    assert model.threshold == pytest.approx(np.quantile(errors, 0.99))
    assert errors.mean() == pytest.approx(evaluate(Path(result["run"]))["loss"] * 2 / 8, rel=1e-4)
    assert model.columns(2 * random.normal(size=(50, 8)))["anomaly"].all()


def test_a_layers_outputs_go_to_csv_or_hdf5_but_never_over_an_input():
    write_h5(arrays={"x": X, "y": Y, "name": np.array([b"a", b"b", b"c"])[Y]})
    result = fit(data={"normalize": "none"})
    model, weights = library.load(result["run"]), weights_of(result, "best")
    expected = np.tanh(X @ weights["dense_1.weight"] + weights["dense_1.bias"])
    save(model.stream(["data.h5"], None, ["name"], "dense_1"), Path("f.h5"), None, "dense_1")
    save(model.stream(["data.h5"], None, [], "dense_1"), Path("f.csv"), None, "dense_1")
    with h5py.File("f.h5") as file:
        assert file["x"][:] == pytest.approx(expected, abs=1e-5)
        assert file["name"][-1] == b"c"
    assert np.loadtxt("f.csv", delimiter=",", skiprows=1) == pytest.approx(expected, abs=1e-5)
    for output, message in (
        ("data.h5", "one of the inputs"),
        (result["checkpoint"], "one of the inputs"),
        ("f.h5", "--force"),
    ):
        with pytest.raises(InputError, match=message):
            model.check_output(Path(output), ["-"], force=False)
    with pytest.raises(InputError, match=r"row 1 .* NaN"):
        model.predict([X[0], X[1] * np.nan])


def test_the_dialect_of_new_rows_is_their_own():
    Path("table.csv").write_bytes(table_text().replace(",", ";").replace(".", ",").encode("cp1252"))
    model = library.load(fit_table(data={"csv": {"decimal": ",", "delimiter": ";", "encoding": "cp1252"}})["run"])
    expected = model.probabilities({"size": 1.234, "weight": 1, "town": "Zürich"})
    for text in ('size,weight,town,note\n1.234,1,Zürich,"1,5"\n', "size;weight;town\n1,234;1;Zürich\n"):
        Path("new.csv").write_text(text)
        assert (model.probabilities("new.csv") == expected).all()


def test_every_file_named_is_scored_and_kept_values_are_exact():
    run = fit()["run"]
    for name in ("X_train", "extra"):
        np.save(name, X)
    assert len(library.load(run).predict(["X_train.npy", "extra.npy"])) == 240
    values = [1234567890123456789, "null", {"a": [1]}, None, 1.0]
    lines = "\n".join(
        json.dumps({"id": value, "x": [0, 0, 0, 0], "tags": ["t"] * index}) for index, value in enumerate(values)
    )
    answers = nnctl("predict", run, "--keep", "id", "--format", "jsonl", input=lines).stdout.splitlines()
    assert [json.loads(line)["id"] for line in answers] == values


def test_a_table_without_rows_gives_a_header_alone():
    run, header = fit_table()["run"], table_text().splitlines(keepends=True)[0]
    assert nnctl("predict", run, "--keep", "id", input=header).stdout == "id,prediction,p_ant,p_bee,p_cow\n"
    assert nnctl("predict", run, "--format", "jsonl", input=header).stdout == ""


def test_a_few_rows_wait_for_neither_the_compiler_nor_random_numbers():
    command = [sys.executable, "-X", "importtime", "-m", "nnctl", "predict", fit_table()["run"], "table.csv"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "nnctl.prediction.predictor" in imported
    assert not imported & {"llvmlite", "numpy.random"}
