"""Rows become windows: in order, within one series, and with no future in them."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import same_weights, write_h5
from series_helpers import Heard, config_of, hourly, trained, training_batches, windows_of

from nnctl.data.frequency import Frequency
from nnctl.errors import InputError

SHORT = {"length": 4, "horizon": 2}


def counting(steps=40, start=0):
    """Each value is its hour's number."""
    return hourly(steps).assign(load=start + np.arange(steps)).drop(columns="heat")


def test_windows_are_those_of_a_plain_loop():
    frame = hourly(100)
    _, splits = windows_of(config_of(frame, {"window": SHORT | {"stride": 3}, "validation": 0.2, "test": 0.1}))
    values = frame[["load", "heat"]].to_numpy()
    for name, (first, stop) in {"train": (0, 70), "validation": (70, 90)}.items():
        starts = [start for start in range(0, 100, 3) if first <= start + 4 and start + 6 <= stop]
        assert np.allclose(splits[name][0], [values[start : start + 4] for start in starts])
        assert np.allclose(splits[name][1], [values[start + 4 : start + 6, :1] for start in starts])


@pytest.mark.parametrize("task", ["forecast", "autoencoder", "regression"])
def test_no_future_value_reaches_an_input_a_statistic_or_a_training_target(task):
    frame = pd.concat([hourly(200, seed).assign(site=f"s{seed}", mode=["a", "b"] * 100) for seed in (0, 1)])
    frame.loc[[0, 50, 158, 159], "heat"] = np.nan  # at the start, and just before the held-out steps
    frame = frame.drop(index=157).sample(frac=1, random_state=0)
    changed = frame.copy()
    is_future = frame.index >= 160
    changed.loc[is_future, ["load", "heat"]] = 1000 * frame.loc[is_future, ["heat", "load"]].to_numpy()
    changed.loc[is_future, "mode"] = "c"
    window = {"length": 8, "horizon": 3} if task == "forecast" else {"length": 8}
    data = {"series": "site", "window": window, "validation": 0.2, "y": None if task == "autoencoder" else "load"}
    (one, _, batches), (other, _, others) = (
        training_batches(config_of(each, data, task=task, layers=["dense"])) for each in (frame, changed)
    )
    assert one.stored_preprocessing() == other.stored_preprocessing()
    for ours, theirs in zip(batches, others, strict=True):
        assert np.array_equal(ours.x, theirs.x)
        assert ours.y is None or np.array_equal(ours.y, theirs.y, equal_nan=True)


def test_each_channel_is_scaled_by_the_training_steps():
    frame = hourly(100)
    model, _ = windows_of(config_of(frame, {"validation": 0.3}))
    training = frame[["load", "heat"]][:70]
    assert np.allclose(model.encoder.scaling.offset, training.mean())
    assert np.allclose(model.encoder.scaling.factor, 1 / training.std(ddof=0))


def test_no_window_crosses_into_another_series_and_held_out_targets_come_last():
    frame = pd.concat([counting(40).assign(site="a"), counting(30, 1000).assign(site="b")]).sort_values("when")
    _, splits = windows_of(config_of(frame, {"series": "site", "window": SHORT, "validation": 0.3}))
    for x, y in splits.values():
        assert (np.diff(np.hstack([x, y])[..., 0]) == 1).all()
    assert (splits["train"][1] % 1000).max() < (splits["validation"][1] % 1000).min()


def test_a_split_by_series_keeps_each_whole():
    frame = pd.concat([counting(20, 1000 * site).assign(site=site) for site in range(10)])
    for split in ({"group": "site"}, "stratified"):
        _, splits = windows_of(config_of(frame, {"series": "site", "window": SHORT, "split": split, "validation": 0.2}))
        train, validation = (set(splits[name][0].ravel() // 1000) for name in ("train", "validation"))
        assert (len(train), len(validation), train & validation) == (8, 2, set())


def test_unsorted_rows_train_as_sorted_ones():
    frame = hourly()
    assert same_weights(*(trained(config_of(each))[1] for each in (frame, frame.sample(frac=1, random_state=0))))


def test_a_series_that_repeats_itself_keeps_its_training_windows():
    _, splits = windows_of(config_of(counting(100).assign(load=np.arange(100) % 5), {"window": SHORT}))
    assert len(splits["train"][0]) == 90 - 6 + 1


def test_a_repeated_time_keeps_its_last_row():
    frame, heard = counting(), Heard()
    frame = pd.concat([frame[:11].assign(load=[*range(10), -1]), frame[10:]])
    _, splits = windows_of(config_of(frame, {"window": SHORT}), heard)
    assert (np.diff(splits["train"][0][..., 0]) == 1).all()
    assert "repeats a time in 1 row: rows 10 and 11, at 2024-01-01 10:00:00" in str(heard)


def test_many_repeated_times_ask_for_the_series_column():
    with pytest.raises(InputError, match=r"repeats a time in 40 rows: rows 0 and 40.*set data.series"):
        windows_of(config_of(pd.concat([counting(), counting()]), {"window": SHORT}))


def test_a_short_gap_is_filled_from_the_past_and_is_no_target():
    heard = Heard()
    _, splits = windows_of(config_of(counting().drop(index=10), {"window": SHORT}), heard)
    x, y = (each[..., 0] for each in splits["train"])
    assert x[8].tolist() == [8, 9, 9, 11]
    assert np.array_equal(y[5], [9, np.nan], equal_nan=True)
    assert "1 gap in its steps of 1 hour: between rows 9 and 10, at 2024-01-01 11:00:00" in str(heard)


def test_no_window_crosses_a_long_gap_unless_gaps_are_ignored():
    frame = counting(60).drop(index=range(20, 30))
    for gaps, largest_step in (("auto", 1), ("ignore", 11)):
        _, splits = windows_of(config_of(frame, {"window": SHORT | {"gaps": gaps}}))
        assert np.diff(np.hstack(splits["train"])[..., 0]).max() == largest_step


def test_short_series_are_named_with_their_rows():
    frame, heard = pd.concat([counting().assign(site="Long"), counting(5).assign(site="Brief")]), Heard()
    windows_of(config_of(frame, {"series": "site", "window": SHORT}), heard)
    assert "left out 1 series, since a window takes 6 steps: 'Brief' has 5, in rows 40 to 44" in str(heard)
    with pytest.raises(InputError, match="too short: a window takes 27 steps, and it has 20, in rows 0 to 19"):
        windows_of(config_of(counting(20)))
    with pytest.raises(InputError, match="no window of 27 steps fits into the 20 that are not held out"):
        windows_of(config_of(counting(), {"validation": 0.5}))


@pytest.mark.parametrize(
    ("data", "keys", "message"),
    [
        ({"split": "stratified"}, {}, "windows overlap"),
        ({"window": {"length": 4}}, {"task": "forecast"}, "a forecast needs"),
        ({}, {"task": "regression"}, "a horizon is for"),
        ({"y": "when"}, {}, "a forecast is of numbers"),
        ({"y": "lod"}, {}, "did you mean 'load'"),
        ({"series": "site"}, {}, "no column 'site'"),
        ({"until": "May"}, {}, "write it like 2024-01-31"),
        ({"window": SHORT | {"frequency": "1 day"}}, {}, "are 1 hour apart, but"),
        ({}, {"train": {"ensemble": 3}}, "overlapping windows"),
        ({}, {"loss": "poisson"}, "a forecast takes squared_error"),
    ],
)
def test_what_cannot_work_is_refused(data, keys, message):
    with pytest.raises(InputError, match=message):
        windows_of(config_of(hourly(), data, **keys))


def test_until_leaves_later_rows_out():
    _, splits = windows_of(config_of(counting(), {"window": SHORT, "until": "2024-01-01 20:00"}))
    assert splits["validation"][1].max() == 19


@pytest.mark.parametrize(
    ("alias", "written"),
    [
        *(("15min", "15 minutes"), ("D", "1 day"), ("B", "1 weekday"), ("W", "1 week"), ("MS", "1 month")),
        *(("ME", "1 month end"), ("QS", "3 months"), ("YE", "12 month ends"), ("100ms", "0.1 seconds")),
    ],
)
def test_times_run_on_as_in_pandas(alias, written):
    seconds = pd.date_range("2019-12-02", periods=60, freq=alias).as_unit("ms").astype("int64").to_numpy() / 1000
    known = np.delete(seconds[:40], [7, 20])
    frequency = Frequency.of(known, np.diff(known), are_dates=True)
    assert str(frequency) == written
    assert np.allclose(Frequency.parse(written).after(known[-1:], np.arange(1, 21)), seconds[40:], rtol=0, atol=1e-4)


@pytest.mark.parametrize("memory", ["auto", "2MB"])
def test_windows_of_an_array_are_never_stored(memory):
    steps = np.random.default_rng(0).normal(size=(100_000, 8)).astype("float32")  # 3 MB, and 1.6 GB as windows
    write_h5(x=steps, options={"chunks": (5000, 8)})
    data = {"path": "data.h5", "time": None, "y": None, "window": {"length": 500, "horizon": 2, "stride": 100}}
    tracemalloc.start()
    _, dataset, batches = training_batches(config_of(None, data, train={"memory": memory}))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert dataset.splits["train"].in_memory == (memory == "auto")
    assert peak < 80e6
    scaled = (steps - steps[:90_000].mean(axis=0)) / steps[:90_000].std(axis=0)
    found = np.concatenate([batch.y[:, 0] for batch in batches])
    assert np.allclose(np.sort(found), np.sort(scaled[500:89_999:100, 0]), atol=1e-3)


def test_arrays_may_name_their_times_series_and_targets():
    order = np.random.default_rng(0).permutation(60)
    times, sites = np.arange(60) % 30, np.arange(60) // 30
    arrays = {"x": np.ones((60, 2)), "level": times + 1000.0 * sites, "t": times, "site": sites}
    np.savez("data.npz", **{key: values[order] for key, values in arrays.items()})
    data = {"path": "data.npz", "x": "x", "y": "level", "time": "t", "series": "site", "window": SHORT}
    x, y = windows_of(config_of(None, data))[1]["train"]
    assert (x.shape, y.shape) == ((44, 4, 3), (44, 2, 1))
    assert (y[:, 0, 0] == x[:, -1, 0] + 1).all()
    model, _ = trained(config_of(None, data))
    assert model.columns("data.npz")["t"].tolist() == [30, 31, 30, 31]
