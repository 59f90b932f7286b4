"""A table's values that lie far outside those of training."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import dense, fit_table
from table_helpers import Notices, write

from nnctl import load
from nnctl.api.evaluate import evaluate
from nnctl.api.export import export
from nnctl.events import ignore

LONGITUDES = np.linspace(-123, -121, 41).round(2)
HOUSES = {"long": LONGITUDES, "rooms": [1, 2, 3, 5] * 10 + [1], "price": 1000 * (LONGITUDES + 124) + 0.5}
FAR = {"long": [-122, 122, -122, -9999, -120.5], "rooms": [2, 2, -9999, 90, 2]}


def linear_run(table=HOUSES, **data):
    write(table)
    return Path(fit_table(data={"y": "price", "validation": 0, **data}, layers=[dense()])["checkpoint"])


def test_far_values_count_as_half_a_range_past_those_of_training():
    at_bounds = {"long": [-122, -120, -122, -124, -120.5], "rooms": [2, 2, -1, 7, 2]}
    clipping, unbounded = load(linear_run(), ignore), load(linear_run(clip=False), ignore)
    assert clipping.predict(FAR) == pytest.approx(unbounded.predict(at_bounds))
    assert np.abs(unbounded.predict(FAR)).max() > 100 * np.abs(clipping.predict(FAR)).max()


@pytest.mark.parametrize(("clip", "held"), [(True, ", and held near it"), (False, "")])
def test_far_rows_are_counted_and_named(clip, held):
    run = linear_run(clip=clip)
    write(FAR | {"price": [1.5] * 5}, "new.csv")
    load(run, notices := Notices()).predict("new.csv")
    evaluate(run, ["new.csv"], listener=notices)
    assert [notice for notice in notices if "far outside" in notice] == [
        f"new.csv: 3 rows far outside the training range{held}: long (2), rooms (2). "
        f"The first is {place} of new.csv, where 'long' is 122, against -123 to -121 in training"
        for place in ("line 3", "row 1 (counting from 0)")
    ]


def test_dates_may_run_on_for_as_long_again():
    days = [date(2023, 1, 1) + timedelta(days=days) for days in range(41)]
    model = load(linear_run({"day": days, "price": HOUSES["price"]}), notices := Notices())
    model.predict({"day": ["2023-03-22"]})
    assert not notices
    # Both are Thursdays.
    assert model.predict({"day": ["2023-03-23"]}) == pytest.approx(model.predict({"day": ["2043-03-19"]}))
    assert notices[0].endswith("where 'day' is 2023-03-23, against 2023-01-01 to 2023-02-10 in training")


def test_a_code_for_a_gap_is_not_far():
    model = load(linear_run(csv={"missing": ["-9999"]}), notices := Notices())
    gaps = model.predict({"long": [-9999.0, None], "rooms": [2, 2]})
    assert gaps[0] == gaps[1]
    assert notices == ["the input: missing cells, filled in from the training rows: long (2)"]


@pytest.mark.parametrize("data", [{}, {"clip": False}, {"csv": {"missing": ["-9999"]}}])
def test_onnx_holds_far_values_alike(data):
    export(run := linear_run(**data), Path("model.onnx"))
    new = {name: np.array([*column, np.inf], "float32") for name, column in FAR.items()}
    [predictions] = onnxruntime.InferenceSession("model.onnx").run(None, new)
    assert predictions == pytest.approx(load(run, ignore).predict(new), rel=1e-4)
