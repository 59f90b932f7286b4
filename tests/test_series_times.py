"""What `init` makes of untidy times and of seasons, and forecasts by plain layers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from series_helpers import Heard, config_for, config_of, hourly, trained, windows_of

from nnctl.errors import InputError
from nnctl.nn.layers.forecasting import seasonal_weights

BRIEF = ["train.epochs=1"]
MONTHS = pd.date_range("2010-01-01", periods=120, freq="MS")
QUARTERS = pd.date_range("1990-01-01", periods=120, freq="QS")
WEEKS = pd.date_range(end="2021-01-04", periods=120, freq="W-MON")  # 2020 has a week 53
HOURS = pd.date_range("2023-12-29", periods=120, freq="h")


@pytest.mark.parametrize(
    ("times", "columns"),
    [
        (MONTHS, {"year": MONTHS.year, "month": MONTHS.month}),
        (MONTHS, {"Year": MONTHS.year, "Month": MONTHS.strftime("%B")}),
        (MONTHS, {"period": 100 * MONTHS.year + MONTHS.month}),
        (QUARTERS, {"year": QUARTERS.year, "quarter": "Q" + QUARTERS.quarter.astype(str)}),
        (WEEKS, {name: WEEKS.isocalendar()[name].to_numpy() for name in ("year", "week")}),
        (HOURS, {"date": HOURS.date, "hour": HOURS.hour}),
        (HOURS, {"date": HOURS.date, "time": HOURS.strftime("%I:%M %p")}),
        (HOURS, {name: getattr(HOURS, name) for name in ("year", "month", "day", "hour")}),
    ],
)
def test_a_time_in_parts_orders_one_series_and_is_continued(times, columns):
    frame = pd.DataFrame(columns | {"load": hourly(120)["load"]}).sample(frac=1, random_state=0)
    config = config_for(frame, ["load"], horizon=2)
    assert "series" not in config["data"]
    forecast = trained(config, overrides=BRIEF)[0].columns("series.csv")
    time, *others = forecast
    assert others == ["step", "prediction"]
    assert pd.to_datetime(forecast[time]).tolist() == [times[-1] + step * times.freq for step in (1, 2)]


def test_parts_that_make_no_time_are_refused():
    frame = pd.DataFrame({"year": MONTHS.year, "month": MONTHS.month + 1, "lot": 1, "load": np.arange(120) / 7})
    for time, problem in [("month", "holds '13', which is no month"), ("lot", "rename 'lot'")]:
        with pytest.raises(InputError, match=problem):
            trained(config_of(frame, {"time": ["year", time]}))


def test_without_times_a_column_of_blocks_names_the_series():
    frame = hourly(300)[["load"]].assign(store=np.repeat([3, 1, 2], 100))
    assert config_for(frame, ["load"], horizon=2)["data"]["series"] == "store"
    by_year = hourly(120)[["load"]].assign(fiscal=[f"FY{year}" for year in MONTHS.year])
    assert "series" not in config_for(by_year, ["load"], horizon=2)["data"]


def activities(subjects=6):
    """Everyone does the same in the same order, so the ends of the recordings hold one activity."""
    steps = np.arange(subjects * 400)
    kinds = steps // 100 % 4
    motion = np.sin(steps * (0.1 + 0.1 * kinds))
    return pd.DataFrame({"subject": steps // 400, "frame": steps % 400, "motion": motion, "activity": kinds})


@pytest.mark.parametrize("overrides", [[], ["data.split.group=subject"]])
def test_recordings_of_activities_are_split_by_subject(overrides):
    config = config_for(activities(), ["activity"], overrides=overrides)
    assert (config["data"]["series"], config["data"]["split"]) == ("subject", {"group": "subject"})
    assert trained(config, overrides=BRIEF)[1]["baseline"]["val_accuracy"] > 0.15


def test_a_table_that_is_sorted_by_its_class_is_no_log():
    kinds = np.repeat(np.arange(25), 60)
    size = kinds + np.random.default_rng(0).normal(size=1500)
    frame = pd.DataFrame({"when": hourly(1500)["when"], "size": size, "kind": [f"k{kind}" for kind in kinds]})
    assert "window" not in config_for(frame, ["kind"])["data"]


@pytest.mark.parametrize("layers", [[{"type": "gru", "units": 8}, "dense"], ["dense"]])
def test_plain_layers_forecast_the_change_from_the_last_value(layers):
    frame = hourly(600).assign(load=lambda frame: frame["load"] + np.arange(600))
    config = config_of(frame, layers=layers, train={"epochs": 8})
    model, result = trained(config)
    assert result["val_rmse"] < 0.6 * result["baseline"]["val_rmse"]
    higher = frame.assign(load=frame["load"] + 1000)
    assert np.allclose(model.predict(higher), model.predict(frame) + 1000, atol=0.01)
    plain, _ = trained(config, overrides=["data.window.relative=false"])
    assert not np.allclose(plain.predict(higher), plain.predict(frame) + 1000, atol=0.01)


def test_a_fault_of_the_whole_config_is_worded_plainly():
    with pytest.raises(InputError, match="a horizon is for") as refusal:
        trained(config_of(hourly(), task="regression"))
    assert "Value error" not in str(refusal.value)


def test_a_season_starts_the_weights_at_its_mean_shape():
    # The seasons are 1 2 6 and 5 4 9, after a step that is left over. Their shapes are -2 -1 3 and -1 -2 3.
    forecast = np.array([100, 1, 2, 6, 5, 4, 9]) @ seasonal_weights(7, 4, 3)
    assert np.allclose(forecast, 6 + np.array([-1.5, -1.5, 3, -1.5]))


def test_a_short_seasonal_series_beats_its_seasonal_baseline_and_a_random_walk_has_no_season():
    random = np.random.default_rng(0)
    load = 0.5 * np.arange(60) + np.tile(random.normal(0, 20, 12), 5) + random.normal(0, 2, 60)
    result = trained(config_for(pd.DataFrame({"when": MONTHS[:60], "load": load}), ["load"], horizon=6))[1]
    assert result["val_rmse"] < 0.7 * result["seasonal_baseline"]["val_rmse"]
    walk = pd.DataFrame({"when": MONTHS, "load": random.normal(size=120).cumsum()})
    assert "season" not in config_for(walk, ["load"], horizon=6)["layers"][0]["layers"][0]


def test_a_season_that_the_calendar_lacks_is_found_in_the_values():
    frame = hourly().assign(when=pd.date_range("2024-01-01", periods=400, freq="s"))
    assert config_for(frame, ["load"], horizon=6)["layers"][0]["layers"][0]["season"] == 24


def test_windows_that_are_taken_further_apart_meet_every_hour(monkeypatch):
    monkeypatch.setattr("nnctl.api.init_series.MOST_WINDOWS", 200)
    assert config_for(hourly(), ["load"], horizon=6)["data"]["window"]["stride"] == 5  # not 2, 3 or 4


@pytest.mark.parametrize(("name", "first", "direction"), [("cycle", 0, 1), ("cycle", 0, -1), ("jahr", 1900, -1)])
def test_a_counter_orders_the_rows(name, first, direction):
    counts = first + np.arange(120)
    frame = hourly(120)[["load"]].assign(**{name: counts})
    model, _ = trained(config_for(frame[::direction], ["load"], horizon=2), overrides=BRIEF)
    assert model.columns("series.csv")[name].tolist() == [counts[-1] + 1, counts[-1] + 2]


def test_a_few_rows_without_a_series_do_not_hide_its_column():
    frame = pd.concat([hourly(100).assign(shop=name) for name in "ab"], ignore_index=True)
    frame.loc[[0, 100], "shop"] = None
    assert config_for(frame, ["load"], horizon=2)["data"]["series"] == "shop"


def test_a_series_runs_from_its_first_value_to_the_rows_that_wait_for_a_forecast():
    steps = np.arange(200)
    known = {"late": steps >= 120, "planned": steps < 190, "lapse": steps < 199, "empty": steps < 0}
    frame = pd.concat(
        hourly(200).assign(shop=name, load=np.where(marks, 1000.0 * index + steps, np.nan))
        for index, (name, marks) in enumerate(known.items())
    )
    config = config_of(frame, {"series": "shop", "x": "load"})
    for x, _ in windows_of(config)[1].values():
        assert np.ptp(x, axis=1).max() < 24  # no window begins with a mean that stands in for an empty cell
    heard = Heard()
    forecast = pd.DataFrame(trained(config, heard)[0].columns("series.csv"))
    hours = (forecast.groupby("shop")["when"].min() - frame["when"].min()) / pd.Timedelta(hours=1)
    assert hours.to_dict() == {"late": 200, "planned": 190, "lapse": 200}
    assert "left out 330 empty rows" in str(heard)


def test_the_length_of_the_window_can_be_changed_in_the_config_of_init():
    config = config_for(hourly(5000), ["load"], horizon=2)
    assert config["layers"][0]["layers"][0]["type"] == "residual"
    assert trained(config, overrides=[*BRIEF, "data.window.length=48"])[1]["val_rmse"] < 2


def test_plain_layers_see_the_level_of_a_steady_series_and_keep_to_that_on_new_data():
    config = config_of(hourly(), layers=["dense"])
    model, result = trained(config)
    assert "reversible_norm" not in Path(result["run"], "config.yaml").read_text()
    rising = hourly().assign(load=lambda frame: frame["load"] + np.arange(400))
    _, result = trained(config_of(rising, layers=["dense"], init={"checkpoint": str(model.path)}))
    assert "reversible_norm" not in Path(result["run"], "config.yaml").read_text()
