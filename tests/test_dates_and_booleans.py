"""Dates and booleans from every source and in ONNX, and tables in time order."""

import math
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import yaml
from helpers import fit_table, same_weights
from table_helpers import Notices, cells, kinds, labelled, read_column, read_files, rows_of, write

from nnctl import load
from nnctl.api.data import import_data, read_options
from nnctl.api.evaluate import evaluate
from nnctl.api.export import export
from nnctl.api.init import init
from nnctl.data.splits import draw_shares
from nnctl.data.tables.encoder import Encoder
from nnctl.data.tables.encoding import Encoding
from nnctl.errors import InputError
from nnctl.events import ignore

START = datetime(2023, 1, 2)  # a Monday
RANDOM = np.random.default_rng(0)
MOMENTS = [START + timedelta(minutes=minutes) for minutes in RANDOM.integers(800_000, size=120).tolist()]
TABLE = {
    "when": [None, *MOMENTS[1:]],
    "day": [moment.date() for moment in MOMENTS[::-1]],
    "member": [True, None, *(RANDOM.random(118) < 0.5).tolist()],
    "kind": ["weekend" if moment.weekday() > 4 else "weekday" for moment in MOMENTS],
}
INPUTS = {name: TABLE[name] for name in ("when", "day", "member")}


def seconds(moment):
    if moment is None:
        return None
    return datetime.fromisoformat(moment.isoformat()).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d/%m/%y", "%m/%d/%Y", "%d-%b-%Y", "%B %d, %Y", "%Y-%m"),
        *("%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%dT%H", "%Y%m%dT%H%M%S", "%m/%d/%Y %I:%M %p"),
        "%a, %d %b %Y %H:%M:%S GMT",
    ],
)
def test_dates_as_people_write_them(form):
    written = [moment.strftime(form) for moment in MOMENTS]
    expected = [seconds(datetime.strptime(cell, form)) for cell in written]
    assert read_column([*written, "NA"]) == ("date", [*expected, None])
    # Beside a date in another form, Arrow does not read them.
    assert read_column([*written, "2 January 2023"]) == ("date", [*expected, seconds(START)])


def test_a_month_or_a_quarter_is_its_first_day():
    first_of_july = 181 * 86_400
    assert read_column(["1970 Jul", "1970 Q3", "1970-Q3", "1970Q3", "Q3 1970"]) == ("date", [first_of_july] * 5)


@pytest.mark.parametrize("other", ["2023-01-02T00:00:00Z", "2023-01-02"])
def test_zones_are_brought_to_utc(other):
    written = ["2023-01-02T02:00:00+02:00", "2023-01-01 20:30:00-0330", other]
    assert read_column(written) == ("date", [seconds(START)] * 3)


def test_day_against_month_is_settled_by_the_column_or_asked():
    doubtful = ["01/02/2023"] * 300
    february, january = seconds(date(2023, 2, 1)), seconds(date(2023, 1, 2))
    assert read_column([*doubtful, "25/02/2023"])[1][0] == february
    assert read_column([*doubtful, "02/25/2023"])[1][0] == january
    assert read_column(doubtful, csv={"day_first": False})[1][0] == january
    assert read_column(["01.02.2023", "03.02.2023"])[1][0] == february
    with pytest.raises(InputError, match=r"line 2 .* may begin with the day or with the month; set data.csv.day_first"):
        read_column(doubtful)
    with pytest.raises(InputError, match=r"line 302 .* holds '30/02/2023', which is not a date"):
        read_column([*["25/02/2023"] * 300, "30/02/2023"])


def test_new_rows_keep_the_order_of_training():
    write({"day": [moment.strftime("%m/%d/%Y") for moment in MOMENTS], "kind": TABLE["kind"]})
    model = load(fit_table()["run"])
    assert model.probabilities({"day": ["03/04/2023"]}) == pytest.approx(model.probabilities({"day": ["2023-03-04"]}))


def encoded(training, new):
    table = read_files(write(labelled(a=training)), y="y")
    encoding = Encoding.fit(table.schema, [table.x[:]], 50, clips=True)
    return Encoder(encoding, None, 1, "new")(np.array([[seconds(moment)] for moment in new], float))


def test_a_date_gives_a_trend_and_calendar_inputs():
    def waves(turns):
        return [wave(2 * math.pi * turns * harmonic) for wave in (math.sin, math.cos) for harmonic in (1, 2, 3)]

    for moment in (datetime(2023, 7, 6, 6), datetime(2024, 2, 4, 23, 59)):
        [inputs] = encoded(MOMENTS, [moment])
        days = seconds(moment) / 86_400
        assert inputs[:7] == pytest.approx([days, *waves((moment.hour + moment.minute / 60) / 24)], abs=1e-6)
        assert inputs[7:14].tolist() == [weekday == moment.weekday() for weekday in range(7)]
        assert inputs[14:] == pytest.approx(waves((days - 4) / 365.2425), abs=0.02)


@pytest.mark.parametrize(
    ("training", "width"),
    [
        ([START + timedelta(hours=hours) for hours in range(72)], 1 + 6),
        ([START + timedelta(days=days) for days in range(60)], 1 + 7),
        ([START + timedelta(weeks=weeks) for weeks in range(60)], 1 + 6),
        ([date(year, 1, 16) for year in range(1960, 2000)], 1 + 7),
    ],
    ids=["hourly", "daily", "weekly", "yearly"],
)
def test_only_cycles_that_training_goes_round_are_inputs(training, width):
    assert encoded(training, [START]).shape == (1, width)


@pytest.mark.parametrize("words", ["True False", "TRUE false", "yes no", "Y N", "t f", "true 0"])
def test_booleans_as_people_write_them(words):
    assert read_column([*words.split(), ""] * 2) == ("boolean", [1, 0, None] * 2)


@pytest.mark.parametrize("words", ["N F", "yes no maybe", "N S"])
def test_what_are_no_booleans(words):
    assert read_column(words.split() * 2)[0] == "category"


def write_frame(name):
    pd.DataFrame(TABLE).to_parquet(name)
    return name


def test_every_source_trains_alike():
    paths = [write(TABLE, name) for name in ("table.csv", "t.jsonl", "t.parquet")] + [write_frame("frame.parquet")]
    for path in paths:
        table = read_files(path, y="kind")
        assert kinds(table) == {"when": "date", "day": "date", "member": "boolean"}
        assert cells(table, "member") == TABLE["member"]
        for name in ("when", "day"):
            assert cells(table, name) == list(map(seconds, TABLE[name]))
    plain = fit_table()
    import_data(read_options(["table.csv"], (), ignore, y="kind"), Path("t.h5"))
    assert same_weights(plain, fit_table(data={"path": "t.h5", "y": None}))
    losses = [evaluate(Path(plain["run"]), [path])["loss"] for path in [*paths, "t.h5"]]
    assert losses == pytest.approx(losses[:1] * 5)


def test_every_source_predicts_alike():
    write(TABLE)
    model = load(fit_table()["checkpoint"], notices := Notices())
    frame = pd.DataFrame(INPUTS)
    ones_and_zeros = [None if truth is None else int(truth) for truth in TABLE["member"]]
    sources = [
        write(INPUTS, "t.jsonl"),
        write(INPUTS, "t.parquet"),
        write(INPUTS | {"member": ones_and_zeros, "day": [f"{day} 00:00:00" for day in TABLE["day"]]}, "t.csv"),
        frame,
        frame.astype({"when": "datetime64[ns]", "day": "datetime64[s]", "member": "boolean"}),
        frame.assign(when=frame["when"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), member=ones_and_zeros),
        frame.astype(str),
        frame.astype("category"),
        INPUTS | {"day": [int(day.strftime("%Y%m%d")) for day in TABLE["day"]]},
        INPUTS | {"day": np.array(TABLE["day"], "datetime64[D]")},
        rows_of(INPUTS),
    ]
    expected = model.probabilities("table.csv")
    for source in sources:
        assert model.probabilities(source) == pytest.approx(expected, abs=1e-6)
    for row in range(3):
        assert model.probabilities(frame.iloc[row]) == pytest.approx(expected[[row]], abs=1e-6)
    assert all("missing cells" in notice for notice in notices)


@pytest.mark.parametrize("clip", [True, False])
@pytest.mark.parametrize("first", [0, 2], ids=["gaps in training", "no gaps in training"])
def test_onnx_agrees_with_predict(clip, first):
    write({name: column[first:] for name, column in TABLE.items()})
    run = Path(fit_table(data={"clip": clip, "split": "tail"})["run"])
    export(run, Path("model.onnx"))
    new = {
        "when": [*TABLE["when"], datetime(1965, 5, 5, 5, 5), datetime(2031, 1, 5, 23, 59, 59)],
        "day": [*TABLE["day"], date(2023, 1, 2), None],
        "member": [*TABLE["member"], "perhaps", "NO"],
    }
    feed = {name: np.array(list(map(seconds, new[name])), float) for name in ("when", "day")}
    feed["member"] = np.array(["" if truth is None else str(truth) for truth in new["member"]], object)
    [probabilities] = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], feed)
    assert probabilities == pytest.approx(load(run, ignore).probabilities(new), abs=1e-5)


DAYS = [date(2023, 1, 1) + timedelta(days=days) for days in range(100)]
SALES = RANDOM.normal(size=100).round(2).tolist()


@pytest.mark.parametrize(
    ("column", "time"),
    [
        ({"sold": DAYS}, "sold"),
        ({"sold": DAYS[::-1]}, "sold"),
        ({"sold": DAYS[:50] * 2}, "sold"),
        ({"year": range(1900, 2000)}, "year"),
        ({"sold": RANDOM.permutation(DAYS)}, None),
        ({"month": [1 + row % 12 for row in range(100)]}, None),
    ],
    ids=["forward", "backward", "two series", "years", "shuffled", "a cycle"],
)
def test_init_splits_a_table_in_time_order_by_time(column, time):
    data = yaml.safe_load(init([write(column | {"sales": SALES})], ["sales"]))["data"]
    assert (data.get("time"), data.get("split")) == (time, time and "tail")


@pytest.mark.parametrize("columns", [None, {"sold": "ignore"}])
def test_the_latest_rows_are_held_out_in_any_order(columns):
    days = RANDOM.permutation(DAYS[:50] * 2)
    write({"sold": [day.strftime("%d/%m/%Y") for day in days], "price": SALES[::-1], "sales": SALES})
    keys = {"y": "sales", "time": "sold", "validation": 0.2, "test": 0.1, "columns": columns}
    marks = draw_shares(read_files("table.csv", **keys), read_options(["table.csv"], (), ignore, **keys).data, None)
    assert {split: sorted(set(days[mark])) for split, mark in marks.items()} == {
        "train": DAYS[:35],
        "validation": DAYS[35:45],
        "test": DAYS[45:50],
    }


def test_a_time_column_that_holds_no_times_is_refused():
    write({"shop": ["north", "south"] * 50, "sales": SALES})
    with pytest.raises(InputError, match=r"line 2 of table.csv: column 'shop' holds 'north', which is not a date"):
        read_files("table.csv", y="sales", time="shop")
