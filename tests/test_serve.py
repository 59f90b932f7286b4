"""The server, as a process on loopback, against `predict`."""

import base64
import http.client
import io
import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import TABLE, blobs, dense, fit, fit_table, nnctl, table_text, write_config
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from PIL import Image

from nnctl import load
from nnctl import train as train_in_memory
from nnctl.api.opening import open_model
from nnctl.api.train import train
from nnctl.events import ignore
from nnctl.serving import answers as answers_module
from nnctl.serving import forms, images
from nnctl.serving.answers import Answerer
from nnctl.serving.bodies import CSV, JSON, Body
from nnctl.serving.openapi import openapi_document

RECORDS = json.loads(pd.DataFrame(TABLE).drop(columns="kind").to_json(orient="records"))


@contextmanager
def server(run, *options):
    command = [sys.executable, "-m", "nnctl", "serve", run, "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert url.startswith("http://127.0.0.1:")
            yield process, int(url.rpartition(":")[2])
        finally:
            process.kill()


def request(port, body=None, path="/invocations", media_type=JSON):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        content = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, content, {"Content-Type": media_type})
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def model_of(result):
    return open_model(Path(result["run"]), ignore).model


def answers(result, *requests):
    """To one batch. A string is CSV."""
    batch = [
        Body(CSV, each.encode()) if isinstance(each, str) else Body(JSON, json.dumps(each).encode())
        for each in requests
    ]
    return [(answer.status, json.loads(answer.content)) for answer in Answerer(model_of(result))(batch)]


def predicted(result, *arguments):
    done = nnctl("predict", result["run"], *arguments, "--format", "jsonl", check=True)
    return [pytest.approx(json.loads(line), abs=1e-5) for line in done.stdout.splitlines()]


def test_every_form_and_many_clients_get_what_predict_gives():
    result = fit_table()
    expected = predicted(result, "table.csv")
    split = {"columns": list(RECORDS[0]), "data": [list(row.values()) for row in RECORDS]}
    columns = {name: [row[name] for row in RECORDS] for name in RECORDS[0]}
    bodies = [{"dataframe_records": RECORDS, "params": {}}, {"dataframe_split": split}, {"instances": RECORDS}]
    with server(result["run"]) as (_, port), ThreadPoolExecutor(16) as clients:
        assert request(port, path="/ping")[0] == 200
        for body in [*bodies, {"inputs": columns}, {"instances": split["data"]}]:
            assert request(port, body) == (200, {"predictions": expected})
        assert request(port, table_text().encode(), media_type=CSV) == (200, {"predictions": expected})
        one_by_one = clients.map(lambda row: request(port, {"instances": [row]})[1]["predictions"][0], RECORDS)
        assert list(one_by_one) == expected
        assert request(port, path="/nothing") == (404, {"error": "Not Found"})
        assert request(port, "a", media_type="text/plain")[0] == 400


def test_large_bodies_are_refused_and_a_signal_lets_requests_finish():
    result = fit_table()
    body = json.dumps({"instances": RECORDS}).encode()
    with server(result["run"], "--max-body", "1") as (process, port):
        for framing, start in [
            ("Content-Length: 1000001", b""),
            ("Transfer-Encoding: chunked", b"F4241\r\n" + b" " * 1000001),
        ]:
            with socket.create_connection(("127.0.0.1", port), 60) as client:
                client.sendall(f"POST /invocations HTTP/1.1\r\nHost: a\r\n{framing}\r\n\r\n".encode() + start)
                assert client.recv(100).startswith(b"HTTP/1.1 413")
        taken = nnctl("serve", result["run"], "--port", port)
        assert (taken.returncode, "choose another --host or --port" in taken.stderr) == (2, True)
        with socket.create_connection(("127.0.0.1", port), 60) as client, client.makefile("rb") as answer:
            head = (
                f"POST /invocations HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
            )
            client.sendall(head.encode())
            assert answer.readline().startswith(b"HTTP/1.1 100")
            process.send_signal(signal.SIGTERM)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            client.sendall(body)
            assert len(json.loads(answer.read().rpartition(b"\r\n")[2])["predictions"]) == len(RECORDS)
        assert process.wait(60) == 128 + signal.SIGTERM


def test_a_bad_request_is_named_and_spares_the_rest_of_its_batch(monkeypatch):
    monkeypatch.setattr(forms, "MOST_ROWS", 50)
    result, good = fit_table(data={"clip": False}), {"instances": RECORDS[1:3]}
    bad = {
        "has no column 'size'": {"instances": [{"town": "Oslo"}]},
        "holds 'big', which is not a number": {"instances": [RECORDS[1] | {"size": "big"}]},
        "too large to compute with": {"instances": [RECORDS[1] | {"size": 1e300, "weight": -1e300}]},
        "just one of the keys": {"rows": RECORDS},
        "one row or more": {"instances": "table.csv"},
        "row 0 (counting from 0) must be a list": {"dataframe_split": {"columns": ["size"], "data": [[1, 2]]}},
        "no rows": "size,weight,town\n",
        "at most 50 rows": {"instances": RECORDS},
    }
    first, *refusals, last = answers(result, good, *bad.values(), good)
    assert first == last == (200, {"predictions": predicted(result, "table.csv")[1:3]})
    assert [status for status, _ in refusals] == [400] * 7 + [413]
    for message, (_, answer) in zip(bad, refusals, strict=True):
        assert message in answer["error"]


def test_any_json_is_answered_or_refused_and_plain_rows_are_read_as_the_reader_reads_them():
    flags = {"flag": ["yes", "no"] * 60, "code": ["007", "12", "3.10"] * 40}
    Path("table.csv").write_text(table_text(TABLE | flags))
    model = model_of(fit_table())
    answerer, without_short_cut = Answerer(model), Answerer(model)
    without_short_cut._plain_rows = None
    words = st.sampled_from(["Oslo", " oslo.", "NA", "", "Yes", "0", "7", "007", "12.0", "3.1", "1,5", "\ud800"])
    plain = st.none() | st.booleans() | st.integers(-2, 13) | st.floats() | words
    cells = plain | st.integers() | st.recursive(plain, lambda each: st.lists(each) | st.dictionaries(words, each))
    row = RECORDS[1] | {"flag": True, "code": 12}
    rows = st.dictionaries(st.sampled_from(list(row)), plain | cells, max_size=2).map(lambda changes: row | changes)

    @given(st.sampled_from(forms.FORMS), st.lists(rows, min_size=1, max_size=1) | st.lists(rows | cells) | cells)
    def check(form, content):
        batch = [Body(JSON, json.dumps({form: content}).encode())]
        assert answerer(batch)[0].status in (200, 400)
        assert answerer(batch) == without_short_cut(batch)

    check()
    for name in row:
        for cell in [None, True, 0, 1, 7, 12, 12.0, 3.1, "Oslo", " oslo.", "NA", "", "Yes", "t", "7", "12.0", "3.1"]:
            batch = [Body(JSON, json.dumps({"instances": [row | {name: cell}]}).encode())]
            assert answerer(batch) == without_short_cut(batch)


def test_the_document_describes_columns_categories_ranges_and_answers():
    result = fit_table(data={"validation": 0})
    schemas = openapi_document(model_of(result), 1000)["components"]["schemas"]
    columns = schemas["Row"]["properties"]
    assert (columns["size"]["x-minimum"], columns["size"]["x-maximum"]) == (min(TABLE["size"]), max(TABLE["size"]))
    assert {each.casefold() for each in columns["town"]["examples"]} == {"zürich", "oslo", "no"}
    assert schemas["Row"]["required"] == ["size", "town"]
    Draft202012Validator(schemas["Row"]).validate(RECORDS[0])
    ((_, answer),) = answers(result, {"instances": RECORDS[:1]})
    Draft202012Validator(schemas["Prediction"]).validate(answer["predictions"][0])
    assert answer["predictions"][0].keys() == schemas["Prediction"]["properties"].keys()


def test_arrays_take_no_file_by_name_or_by_content():
    result, (x, _) = fit(), blobs()
    assert answers(result, {"instances": x.tolist()}) == [(200, {"predictions": predicted(result, "data.h5")})]
    linking = io.BytesIO()
    with h5py.File(linking, "w") as file:
        file["x"] = h5py.ExternalLink(str(Path("data.h5").absolute()), "train/x")
    assert Answerer(model_of(result))([Body(CSV, linking.getvalue())])[0].status == 400
    assert [status for status, _ in answers(result, {"instances": ["data.h5"]}, "data.h5")] == [400, 400]


def write_images():
    names = [f"photos/{'dark' if number % 2 else 'light'}/{number}.png" for number in range(12)]
    for number, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(number).integers(256 >> number % 2, size=(8, 8, 3), dtype="uint8")).save(
            name
        )
    return names, [base64.b64encode(Path(name).read_bytes()).decode() for name in names]


def test_images_come_as_content_and_never_as_paths():
    names, contents = write_images()
    result = train(write_config(data={"path": "photos"}))
    sent = [contents[0], f"data:image/png;base64,{contents[1]}"]
    cut_short = base64.b64encode(Path(names[0]).read_bytes()[:60]).decode()
    (_, answer), by_path, broken = answers(result, *({"instances": each} for each in (sent, names[:1], [cut_short])))
    found = [row["p_dark"] for row in answer["predictions"]]
    assert found == pytest.approx(load(result["run"]).columns(names[:2])["p_dark"], abs=1e-5)
    assert list(answer["predictions"][0]) == ["prediction", "p_dark", "p_light"]
    assert (by_path[0], broken[0]) == (400, 400)
    assert "/" not in broken[1]["error"]


def test_a_column_of_images_takes_content_alone():
    names, contents = write_images()
    table = {"photo": names, "size": [1.5 * number for number in range(12)], "kind": ["a", "b"] * 6}
    Path("table.csv").write_text(table_text(table))
    layers = [{"type": "image_column", "layers": ["global_avg_pool"]}, dense()]
    result = fit_table(data={"columns": {"photo": "image"}}, layers=layers)
    path = str(Path(names[0]).absolute())
    rows = [{"photo": contents[0], "size": 0, "PHOTO": path}, {"photo": path, "size": 0}, {"Photo": path, "size": 0}]
    good, *bad = answers(result, *({"instances": [row]} for row in rows), f"photo,size\n{path},0\n")
    assert good == (200, {"predictions": predicted(result, "table.csv")[:1]})
    assert [status for status, _ in bad] == [400] * 3


def test_a_sentence_that_names_a_file_is_a_sentence():
    table = {"text": ["a fine day", "table.csv", "a foul night", "very foul"] * 5, "kind": ["a", "a", "b", "b"] * 5}
    Path("table.csv").write_text(table_text(table))
    result = fit_table(data={"columns": {"text": "text"}}, layers=["embedding_bag", dense()])
    assert answers(result, {"instances": ["table.csv"]}) == [
        (200, {"predictions": predicted(result, "table.csv")[1:2]})
    ]


def test_a_forecast_follows_the_history_that_is_sent():
    times = pd.date_range("2024-01-01", periods=120, freq="h").astype(str).tolist()
    history = {"time": times, "load": np.sin(np.arange(120) / 3).round(3).tolist()}
    Path("table.csv").write_text(table_text(history))
    data = {"y": "load", "time": "time", "window": {"length": 12, "horizon": 3}}
    result = fit_table(task="forecast", data=data)
    expected = (200, {"predictions": predicted(result, "table.csv")})
    assert answers(result, {"inputs": history}, table_text(history)) == [expected] * 2
    assert len(expected[1]["predictions"]) == 3
    in_milliseconds = history | {"time": [int(pd.Timestamp(time).timestamp()) * 1000 for time in times]}
    assert answers(result, {"inputs": in_milliseconds}) == [expected]
    assert "time" in openapi_document(model_of(result), 1)["components"]["schemas"]["Row"]["properties"]


def test_the_gaps_of_a_series_may_not_make_it_endless(monkeypatch):
    monkeypatch.setattr(answers_module, "MOST_STEPS", 200)
    Path("table.csv").write_text(table_text({"time": list(range(120)), "load": np.sin(np.arange(120)).tolist()}))
    result = fit_table(task="forecast", data={"y": "load", "time": "time", "window": {"length": 12, "horizon": 3}})
    [(status, answer)] = answers(result, {"inputs": {"time": [n + n // 2 * 50 for n in range(60)], "load": [0] * 60}})
    assert (status, "limit of 200 steps" in answer["error"]) == (400, True)


def test_series_of_different_lengths_end_in_nulls(monkeypatch):
    x, y = blobs()
    config = {"data": {"series": "row"}, "layers": [{"type": "gru", "units": 4}, "dense"], "train": {"epochs": 1}}
    result = train_in_memory(config, data=(x, y))
    padded, short, empty = answers(result, *({"inputs": [row]} for row in ([1, 2, None], [1, 2], [None, None])))
    assert padded == short
    assert (padded[0], empty[0]) == (200, 400)
    monkeypatch.setattr(answers_module, "MOST_STEPS", 50)
    [(_, answer)] = answers(result, {"inputs": [[1] * 10, *[[1] + [None] * 9] * 10]})
    assert "padded to the longest" in answer["error"]


def test_dates_may_come_as_pandas_writes_them_and_one_row_needs_no_list():
    days = pd.date_range("2020-01-01", periods=len(RECORDS))[np.random.default_rng(0).permutation(len(RECORDS))]
    Path("table.csv").write_text(table_text(TABLE | {"day": days.astype(str).tolist()}))
    result, seconds = fit_table(), int(days[1].timestamp())
    in_milliseconds, in_seconds = answers(
        result, *({"inputs": RECORDS[1] | {"day": n}} for n in (seconds * 1000, seconds))
    )
    assert in_milliseconds == (200, {"predictions": predicted(result, "table.csv")[1:2]})
    assert in_seconds[0] == 400

    answerer, without_short_cut = Answerer(model_of(result)), Answerer(model_of(result))
    without_short_cut._plain_rows = None
    times = ["", " 10:30:00", "T10:30:00.125", "T10:30:00Z", "T10:30:00+02:00", "T24:00:00", "T10:61:00"]
    for day in ["2020-02-30", "20200203T103000", "2020-W05-1", *(f"2020-02-03{time}" for time in times)]:
        batch = [Body(JSON, json.dumps({"inputs": RECORDS[1] | {"day": day}}).encode())]
        assert answerer(batch) == without_short_cut(batch)


def test_a_small_body_cannot_ask_for_much_memory(monkeypatch):
    row = RECORDS[1]
    too_large = [
        {"instances": [row | {"list": [0] * 5000}, *[{}] * 5000]},
        {"instances": [[0] * 20_000]},
        "size,weight,town" + ",a" * 20_000 + "\n" + "1," * 20_002 + "1",
        "size,weight,town\r" + "1,,\r" * 100_001,
    ]
    result = fit_table()
    assert [status for status, _ in answers(result, *too_large)] == [413] * 4
    nested = [row | {"note": {f"key {number}": 1}, "deep": json.loads("[" * 500 + "]" * 500)} for number in range(50)]
    assert answers(result, {"instances": nested}) == answers(result, {"instances": [row] * 50})
    monkeypatch.setattr(answers_module, "MOST_CELLS", 100)
    assert answers(result, {"instances": RECORDS})[0][0] == 413


def test_an_array_takes_only_numbers():
    [(status, answer)] = answers(fit(), {"instances": [["x" * 100_000] + [1] * 100_000]})
    assert (status, "takes numbers" in answer["error"]) == (400, True)


def test_an_image_may_be_a_table_of_one_column_and_pixels_are_limited(monkeypatch):
    monkeypatch.setattr(images, "MOST_PIXELS", 100)
    _, contents = write_images()
    requests = contents[:1], [{"image": contents[0]}], contents[:2]
    bare, in_table, two = answers(
        train(write_config(data={"path": "photos"})), *({"inputs": each} for each in requests)
    )
    assert in_table[1]["predictions"] == [pytest.approx(bare[1]["predictions"][0], abs=1e-6)]
    assert two[0] == 413


def test_odd_csv_is_refused():
    odd = ['"', "sep=é\nsizeéweightétown\n1é2éOslo\n", "size;weight,town\n" + "1;\0,'a'\n" * 2000]
    assert [status for status, _ in answers(fit_table(), *odd)] == [400] * 3


def test_no_row_of_a_csv_is_left_without_an_answer():
    start = "size,weight,town\n1,2,Oslo\n"
    (_, refused), (_, answered) = answers(fit_table(), start + ",,\n3,4,Oslo\n", start + "\n3,4,Oslo\n\n")
    assert "skipped 1 empty row" in refused["error"]
    assert len(answered["predictions"]) == 2
