"""The window and the inputs that `init` chooses for a forecast."""

import math
from dataclasses import replace

import numpy as np

from nnctl.data.samples import Samples
from nnctl.data.series.covariates import covariates_help
from nnctl.data.series.patterns import find_season
from nnctl.data.series.windows import as_rows, training_sample
from nnctl.data.settings import Data, Window
from nnctl.data.splits import draw_shares
from nnctl.data.timeline import Timeline
from nnctl.errors import InputError
from nnctl.events import ignore
from nnctl.heads.forecast import Forecast
from nnctl.nn.layers.forecasting import seasonal_weights
from nnctl.ops.arrays import Array
from nnctl.wording import counted

SHORTEST_BETWEEN_GAPS = 32  # steps of a window; with less room, gaps are ignored
SHORTEST_WINDOW = 3  # which shows a trend
LONGEST_WINDOW = 720  # unless a season needs more
MOST_COMPARED_VALUES = 1500  # in a window of all columns
TINY = 1e-30  # for a column that never changes


def _usual_stretch(timeline: Timeline) -> int:
    """That which the median step is in."""
    lengths = np.diff(timeline.stretches)
    return int(np.quantile(lengths, 0.5, weights=lengths, method="inverted_cdf"))


def _default_length(window: Window, horizon: int, season: int, room: int, series: int) -> int:
    """Several horizons and seasons, as far as that leaves enough windows in the `room` before the last horizon."""
    longest_season = max([*window.calendar_seasons, season])
    wanted = min(max(4 * horizon, 2 * longest_season, 4 * season, 48), LONGEST_WINDOW)
    fitting = min(wanted, room // (3 if series < 10 else 2))
    fitting = max(fitting, min(SHORTEST_WINDOW, room - 1))
    if 2 * season <= min(0.6 * room, LONGEST_WINDOW):  # whose mean has less noise than the last season alone
        return max(fitting, 2 * season)
    return max(fitting, season if season < room else 0)


def forecast_window(steps: Samples, timeline: Timeline, data: Data, length: int | None, horizon: int | None) -> Data:
    """With a validation share that holds more than one horizon."""
    window = data.window
    assert window
    assert steps.y is not None
    total = int(np.median(timeline.lengths))
    keep = draw_shares(steps, data, None)["train"]
    season = window.season or find_season(steps.y, keep, timeline, min(total // 3, 2 * LONGEST_WINDOW))
    horizon = horizon or min(season or 12, max(1, total // 5))
    if data.validation is None:
        data = data.replace(validation=min(0.4, max(0.15, math.ceil(150 * horizon / total) / 100)))
    shares = sum(share for share in (data.validation, data.test) if isinstance(share, float))
    room = int(total * (1 - shares)) - horizon
    if room < 2:
        raise InputError(
            f"the series of {steps.x} have {counted(total, 'step')}, too few to train on {horizon:,} ahead; "
            "lower --horizon"
        )
    default = _default_length(window, horizon, season or 0, room, len(timeline.lengths))
    window = window.replace(length=length or default, horizon=horizon)
    return data.replace(window=_between_long_gaps(window, timeline, may_shorten=not length))


def _between_long_gaps(window: Window, timeline: Timeline, *, may_shorten: bool) -> Window:
    """Shortened to fit between them, or else with the gaps ignored."""
    horizon = window.horizon or 0
    fitting = (_usual_stretch(timeline) - horizon) // 2
    if window.length <= fitting or not len(timeline.breaks):
        return window
    if may_shorten and fitting >= max(SHORTEST_BETWEEN_GAPS, 2 * horizon):
        return window.replace(length=fitting)
    return window.replace(gaps="ignore")


def rows_under(steps: Samples, data: Data) -> Samples:
    """With the window of `data`, in place of the one that the steps were read with."""
    assert steps.timeline
    breaks = steps.timeline.breaks[: 0 if data.window and data.window.gaps == "ignore" else None]
    return as_rows(replace(steps, timeline=replace(steps.timeline, window=data.window, breaks=breaks)), 0, ignore)


def starting_season(steps: Samples, data: Data, season: int) -> int | None:
    """The season, if repeating it forecasts the training windows better than the last value does."""
    assert data.window
    if not (season <= data.window.length and (windows := training_sample(rows_under(steps, data), data))):
        return None
    x, y = windows
    history = x[..., : y.shape[2]]
    seasonal = seasonal_weights(data.window.length, y.shape[1], season).T @ history
    last_error, seasonal_error = (_unexplained(y - forecast) for forecast in (history[:, -1:], seasonal))
    return season if np.mean((seasonal_error + TINY) / (last_error + TINY)) < 1 else None


def _unexplained(errors: Array) -> Array:
    """Each column's variance, without the mean error of each step, which a bias soon learns."""
    return np.asarray(np.ma.masked_invalid(errors).var(axis=0).mean(axis=0))


def _length_with_covariates(steps: Samples, data: Data, length: int | None, season: int | None) -> int | None:
    """None where the other columns do not help."""
    window = data.window
    assert window
    assert steps.schema
    channels = [index for index, each in enumerate(steps.schema.inputs) if each.kind != "category"]
    length = length or min(window.length, max(2 * (window.horizon or 0), 2 * (season or 0), 16))
    if length * len(channels) > MOST_COMPARED_VALUES or not (windows := training_sample(rows_under(steps, data), data)):
        return None
    x, y = windows
    return length if covariates_help(x[..., channels], y, length) else None


def with_forecast_inputs(steps: Samples, data: Data, length: int | None, head: Forecast, remarks: list[str]) -> Data:
    assert data.window
    if data.x or steps.x.shape[1] == head.shape[1] or not steps.schema:
        return data
    if head.shape[1] == 1 and (length := _length_with_covariates(steps, data, length, head.season)):
        remarks.append("The other columns improve a linear forecast of the later training rows, so they are inputs.")
        return data.replace(window=data.window.replace(length=length))
    if head.shape[1] == 1:
        remarks.append(
            "The other columns hardly improve a linear forecast of the later training rows, so `x` omits them."
        )
    return data.replace(x=head.names, y=data.y or head.names)
