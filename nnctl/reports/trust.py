"""Charts of how far to trust a model. Each function fills one set of axes, and returns its caption."""

from itertools import islice

import numpy as np
from matplotlib.axes import Axes

from nnctl.heads.metrics import ThresholdCounts
from nnctl.inspection.importance import Importance
from nnctl.ops.arrays import Array
from nnctl.reports.figures import COLOURS

MOST_POINTS = 400  # of a curve
CALIBRATION_BINS = 10
ROWS_IN_A_BIN = 20  # on average, at least
MOST_BARS = 14
LONGEST_NAME = 20


def _draw_curve(axes: Axes, x: Array, y: Array, baseline: tuple[float, float], drawstyle: str = "default") -> None:
    """In the unit square, beside the straight line of a model that knows nothing."""
    some = np.unique(np.linspace(0, len(x) - 1, MOST_POINTS).astype(int))
    axes.plot(x[some], y[some], color=COLOURS[0], drawstyle=drawstyle, label="model")
    axes.plot((0, 1), baseline, "--", color=COLOURS[1], linewidth=1, label="baseline")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.legend(frameon=False, fontsize=8)


def draw_roc(probabilities: Array, outcomes: Array, weights: Array, axes: Axes) -> str:
    counts = ThresholdCounts.of(probabilities, outcomes, weights)
    _draw_curve(axes, np.append(0, counts.false_positive_rate), np.append(0, counts.recall), (0, 1))
    axes.set(xlabel="false positive rate", ylabel="true positive rate")
    return "ROC curve"


def draw_precision_recall(probabilities: Array, outcomes: Array, weights: Array, axes: Axes) -> str:
    counts = ThresholdCounts.of(probabilities, outcomes, weights)
    share = float(np.average(outcomes, weights=weights))
    precision = np.append(counts.precision[0], counts.precision)
    _draw_curve(axes, np.append(0, counts.recall), precision, (share, share), "steps-pre")
    axes.set(xlabel="recall", ylabel="precision")
    return "precision against recall"


def draw_calibration(probabilities: Array, outcomes: Array, weights: Array, axes: Axes) -> str:
    order = np.argsort(probabilities, kind="stable")
    probabilities, outcomes, weights = probabilities[order].astype(np.float64), outcomes[order], weights[order]
    # Bins of equally many rows would crowd near 0 for a rare class, so likely rows count for more.
    mass = np.cumsum(probabilities + probabilities.mean())
    bins = min(max(len(order) // ROWS_IN_A_BIN, 1), CALIBRATION_BINS)
    edges = np.searchsorted(mass, np.linspace(0, mass[-1], bins + 1)[1:-1])
    parts = [part for part in np.split(np.arange(len(order)), edges) if len(part)]
    predicted, observed = (
        [np.average(values[part], weights=weights[part]) for part in parts] for values in (probabilities, outcomes)
    )
    axes.plot(predicted, observed, "o-", color=COLOURS[0], markersize=4, label="model")
    top = max(*predicted, *observed)
    axes.plot((0, top), (0, top), "--", color=COLOURS[1], linewidth=1, label="calibrated")
    axes.legend(frameon=False, fontsize=8)
    axes.set(xlabel="predicted probability", ylabel="observed share")
    return "calibration"


def draw_importance(importance: Importance, axes: Axes) -> str:
    shown = dict(islice(importance.rises.items(), MOST_BARS))
    rises = np.array(list(shown.values()))
    names = [name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…" for name in shown]
    errors = {"xerr": rises.std(axis=1), "error_kw": {"ecolor": COLOURS[1], "linewidth": 1}}
    axes.barh(range(len(shown)), rises.mean(axis=1), 0.7, color=COLOURS[0], tick_label=names, **errors)
    axes.invert_yaxis()
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.locator_params(axis="x", nbins=4)
    axes.set_xlabel("rise in loss when shuffled")
    columns = len(importance.rises)
    return "column importance" + (f": the first {len(shown)} of {columns:,}" if columns > len(shown) else "")
