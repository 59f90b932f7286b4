"""Rows on a pipe are answered as they come, and with --keep-going a bad line does not end the stream."""

import io
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TABLE, blobs, dense, fit, fit_table, nnctl, table_text
from hypothesis import given
from hypothesis import strategies as st
from test_docs import blocks_of

from nnctl.api.predict import TrainedModel, as_text
from nnctl.errors import InputError
from nnctl.events import Notice, ignore
from nnctl.system.pipes import as_it_arrives

RECORDS = [dict(zip(TABLE, row, strict=True)) for row in zip(*TABLE.values(), strict=True)]
GOOD = [json.dumps(record).encode() for record in RECORDS[1:9]]
BAD = {
    b'{"size": 1.5, "weight"': "is not JSON",
    b"": "is empty",
    b"\xff\x81 no text": "is not JSON",
    b"[" * 100_000: "is not JSON",
    b"null": "is not one row",
    b'[{"size": 1}, {"size": 2}]': "is not one row",
    b"{}": "has no column",
    b'"words"': "has no column",
    b'{"id": 7, "weight": 2, "town": "Oslo"}': "has no column 'size'",
    b'{"id": 7, "size": "large", "weight": 2, "town": "Oslo"}': "which is not a number",
    b'{"id": 7, "size": {"a": 1}, "weight": 2, "town": "Oslo"}': "which is not a number",
    b'{"id": 7, "size": [1, 2], "weight": 2, "town": "Oslo"}': "'size'",
}


def answers_to(model, lines, keep=()):
    Path("rows.jsonl").write_bytes(b"".join(line + b"\n" for line in lines))
    text = b"".join(model.answer_lines(["rows.jsonl"], None, keep, None))
    return [json.loads(line) for line in text.splitlines()]


def test_each_bad_line_gets_an_error_and_the_others_their_usual_answers():
    run = fit_table()["run"]
    usual = nnctl("predict", run, "--format", "jsonl", "--keep", "id", input=b"\n".join(GOOD).decode()).stdout
    usual = [json.loads(line) for line in usual.splitlines()]
    lines = [line for index, bad in enumerate(BAD) for line in (bad, GOOD[index % len(GOOD)])]
    Path("rows.jsonl").write_bytes(b"\r\n".join(lines))
    done = nnctl("predict", run, "rows.jsonl", "--keep-going", "--keep", "id")
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode, len(answers)) == (0, len(lines))
    for index, cause in enumerate(BAD.values()):
        error, answer = answers[2 * index : 2 * index + 2]
        assert error["line"] == 2 * index + 1
        assert cause in error["error"]
        assert f"line {error['line']} of rows.jsonl" in error["error"]
        assert answer == pytest.approx(usual[index % len(GOOD)], abs=1e-6)
    assert answers[-2]["id"] == 7
    assert f"{len(BAD)} of {len(lines)} lines got an error" in done.stderr


VALUES = [None, 1, 2.5, 1e300, 10**30, True, "1.500", "2,5", "Oslo", "", "NA", [1], {}, "\ud800"]
DAYS = ["2024-03-04", "01/02/2024", "25/02/2024", "02/25/2024", 20240304, "soon", None]
ROWS = st.fixed_dictionaries(
    {"day": st.sampled_from(DAYS), "size": st.sampled_from(VALUES), "town": st.sampled_from(VALUES)},
    optional={key: st.sampled_from(VALUES[:7]) for key in ("weight", "Weight", "\ud800")},
)


def test_a_line_gets_the_answer_that_it_gets_alone():
    days = [f"2024-{1 + row % 12:02}-{1 + row % 28:02}" for row in range(120)]
    Path("table.csv").write_text(table_text(TABLE | {"day": days}), encoding="utf-8")
    model = TrainedModel(fit_table()["run"], ignore)

    @given(st.lists(ROWS, min_size=2, max_size=5))
    def check(rows):
        lines = [json.dumps(row).encode() for row in rows]
        for line, answer in zip(lines, answers_to(model, lines), strict=True):
            [alone] = answers_to(model, [line])
            assert answer.keys() == alone.keys()
            assert "error" in alone or answer == pytest.approx(alone, abs=1e-5)

    check()


def test_another_row_does_not_settle_a_date():
    days = [f"2024-{1 + row % 12:02}-{1 + row % 28:02}" for row in range(120)]
    Path("table.csv").write_text(table_text(TABLE | {"day": days}), encoding="utf-8")
    lines = [json.dumps(RECORDS[1] | {"day": day}).encode() for day in ("25/02/2024", "01/02/2024")]
    clear, unclear = answers_to(TrainedModel(fit_table()["run"], ignore), lines)
    assert "prediction" in clear
    assert "may begin with the day or with the month" in unclear["error"]


def test_gaps_are_counted_once_for_all_lines():
    events = []
    model = TrainedModel(fit_table()["checkpoint"], events.append)
    omitting = b'{"id": 1, "size": 1, "town": "Oslo"}'
    answers_to(model, [omitting, *BAD, omitting, *GOOD, omitting])
    notices = [event.text for event in events if isinstance(event, Notice)]
    assert "rows.jsonl: missing cells, filled in from the training rows: weight (3)" in notices


def test_lists_for_a_model_of_arrays_and_a_line_past_the_limit(monkeypatch):
    monkeypatch.setattr("nnctl.data.readers.lines.LONGEST_ROW", 100)
    monkeypatch.setattr("nnctl.data.readers.chunks.PIECE", 64)
    model = TrainedModel(fit()["run"], ignore)
    lines = [b"[1, 2, 3, 4]", b"[1, 2, 3]", b"[1, null, 3, 4]", b"[" + b"1," * 200 + b"1]", b'{"x": [1, 2, 3, 4]}']
    answers = answers_to(model, lines)
    assert ["error" in answer for answer in answers] == [False, True, True, True, False]
    assert "longer than the limit" in answers[3]["error"]
    assert answers[4]["p_0"] == pytest.approx(model.probabilities([[1, 2, 3, 4]])[0, 0], abs=1e-6)


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_each_line_is_answered_before_the_next_is_sent(form):
    header, *rows = table_text().splitlines()[:4]
    options = ["--keep-going"] if form == "jsonl" else ["--format", "jsonl"]
    lines = ["oops", *(line.decode() for line in GOOD[:2])] if form == "jsonl" else [f"{header}\n{rows[0]}", *rows[1:]]
    command = [sys.executable, "-m", "nnctl", "predict", fit_table()["checkpoint"], "--keep", "id", *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        answers = []
        for line in lines:
            print(line, file=process.stdin, flush=True)
            answers.append(json.loads(process.stdout.readline()))
        watchdog.cancel()
    assert [int(answer["id"]) for answer in answers[1:]] == [1001, 1002]
    assert process.returncode == 0


def line_by_line(monkeypatch, model, text):
    """The predictions for text on a pipe, and how many lines had been sent when the first came."""
    first, *rest = text.encode().splitlines(keepends=True)
    sent = [first]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(first))))
    monkeypatch.setattr(
        "nnctl.data.readers.text.pieces",
        lambda *_: (line for lines in ([first], (sent.append(each) or each for each in rest)) for line in lines),
    )
    pieces = as_text(model.stream(["-"], None, (), None), "jsonl")
    answers = next(pieces)
    waited_for = len(sent)
    return [json.loads(line) for line in (answers + b"".join(pieces)).splitlines()], waited_for


HEADER = "id,size,weight,town\n"
BODY = "1,1.5,2.5,Oslo\n2,-3.25,4,Zürich\n3,0.5,,no\n"
LAYOUTS = {
    "plain": (HEADER + BODY, 2),
    "no header": (BODY, 1),
    "titles": ("Export\nof Monday\nby hand\n\n" + HEADER + BODY, 7),
    "units": (HEADER + ",cm,kg,\n" + BODY, 3),
    "totals": (HEADER + BODY + "Total,-1.25,6.5,\n", 2),
    "gaps first": (HEADER + "0,,,Oslo\n" + BODY, 2),
    "row names": (HEADER + "".join(f"a,{line}" for line in BODY.splitlines(True)), 2),
    "decimal commas": ((HEADER + BODY).replace(",", ";").replace(".", ","), 2),
    "tabs": ((HEADER + BODY).replace(",", "\t"), 2),
    "single quotes later": (HEADER + BODY + "4,1,2,'Oslo'\n5,1,2,'no, no'\n", 2),
    "long": (HEADER + 70 * BODY, 2),
}


def test_csv_on_a_pipe_is_answered_early_and_as_a_file_is(monkeypatch):
    model = TrainedModel(fit_table()["checkpoint"], ignore)
    for name, (text, lines_needed) in LAYOUTS.items():
        Path("new.csv").write_text(text, encoding="utf-8")
        expected = model.probabilities("new.csv")[:, 0]
        with monkeypatch.context() as patches:
            answers, waited_for = line_by_line(patches, model, text)
        assert [answer["p_ant"] for answer in answers] == pytest.approx(expected, abs=1e-6), name
        assert waited_for == lines_needed, name


def test_a_header_of_numbers_is_not_taken_for_a_row_in_silence(monkeypatch):
    model = TrainedModel(fit(layers=[dense()])["checkpoint"], ignore)
    body = "".join(",".join(map(str, row)) + "\n" for row in np.round(blobs()[0][:20], 2))
    answers, waited_for = line_by_line(monkeypatch, model, "0,1,2,3\n" + body)
    assert (len(answers), waited_for) == (20, 2)
    with pytest.raises(InputError, match=r"first answers are wrong; .* data\.csv\.header"):
        line_by_line(monkeypatch, model, "400,410,425,470\n" + body)


def test_a_pipe_that_never_falls_silent_is_answered():
    reading, writing = os.pipe()
    is_answered = threading.Event()

    def write():
        with os.fdopen(writing, "wb", buffering=0) as pipe:
            for _ in range(10_000):
                if is_answered.is_set():
                    return
                pipe.write(b"row\n")
                time.sleep(0.001)

    writer = threading.Thread(target=write)
    with os.fdopen(reading, "rb") as pipe:
        writer.start()
        pieces = as_it_arrives(pipe, b"", 1 << 23)
        next(pieces)
        was_writing = writer.is_alive()
        is_answered.set()
        list(pieces)
    assert was_writing


def test_the_manuals_example():
    [session] = blocks_of(ROOT / "docs/streams.md", "console")
    lines = session.splitlines()
    Path("table.csv").write_text(table_text({key: TABLE[key] for key in ("id", "size", "town", "kind")}), "utf-8")
    done = nnctl("predict", fit_table()["checkpoint"], "--keep-going", "--keep", "id", input="\n".join(lines[1:4]))
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    shown = [json.loads(line) for line in lines[5:8]]
    assert [(each.get("id"), "prediction" in each, each.get("line")) for each in answers] == [
        (number, prediction is not None, line) for number, prediction, line in shown
    ]
    assert done.stderr.splitlines()[-1] == lines[8]
