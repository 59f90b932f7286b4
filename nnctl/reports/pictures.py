"""Figures. Each `draw_` function fills one set of axes, and returns its caption."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from nnctl.core.arrays import Array
from nnctl.core.layers import Learning
from nnctl.data.rows import Rows
from nnctl.errors import InputError
from nnctl.inspection.diagnosis import layer_outputs, sample_of
from nnctl.model.evaluation import surveyed
from nnctl.model.trained import Model
from nnctl.reports.charts import Chart
from nnctl.reports.filters import as_images, filter_images, layer_with_filters, mosaic
from nnctl.reports.mistakes import Review
from nnctl.system.files import atomically

STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "axes.titlesize": 10,
}
COLOURS = ("#3b7dd8", "#e0672f", "#2fa06b", "#a565d6", "#c9a227", "#2aa9bd", "#d9568f")
PAIRS = "inputs, each beside its reconstruction"
FORMATS = (".png", ".svg")
RECONSTRUCTED_ROWS, PAIRS_A_LINE = 32, 4

Panel = Callable[[Axes], str]  # draws, and returns a caption


def without_font_warnings() -> AbstractContextManager[None]:
    """A label in a script that the font lacks is no reason to fill the terminal."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


def with_transparency(picture: Array) -> Array:
    """Values in [0, 1] as RGBA, with NaN left transparent."""
    colours = np.broadcast_to(picture, (*picture.shape[:2], 3)).clip(0, 1)
    return np.dstack([np.nan_to_num(colours), ~np.isnan(picture[..., 0])])


def show(axes: Axes, picture: Array) -> None:
    stretched = not 0.2 < picture.shape[0] / picture.shape[1] < 5
    axes.imshow(with_transparency(picture), interpolation="nearest", aspect="auto" if stretched else None)
    axes.set_axis_off()


def draw_chart(chart: Chart, axes: Axes) -> str:
    lines = [
        axes.plot(
            curve.epochs,
            curve.values,
            "o" if len(curve.values) == 1 else "--" if curve.dashed else "-",
            color=COLOURS[curve.colour % len(COLOURS)],
        )[0]
        for curve in chart.curves
    ]
    if chart.logarithmic:
        _logarithmic(axes, "y")
    if len(lines) > 1:
        axes.legend(lines, [curve.label for curve in chart.curves], frameon=False, fontsize=8)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.set_xlabel("epoch")
    axes.grid(axis="y", color="#888", alpha=0.2)
    return chart.title


def _logarithmic(axes: Axes, which: str) -> None:
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def draw_gradients(layers: Mapping[str, Mapping[str, Any]], axes: Axes) -> str:
    norms = {name: layer["gradient_norm"] for name, layer in layers.items() if layer["gradient_norm"]}
    axes.barh(list(norms), list(norms.values()), color=COLOURS[0], height=0.6)
    axes.set_xlim(min(norms.values()) / 10, max(norms.values()) * 1.5)
    axes.invert_yaxis()
    _logarithmic(axes, "x")
    return "gradient norm by layer"


def draw_predictions(review: Review, axes: Axes) -> str:
    axes.scatter(review.targets, review.predictions, 8, COLOURS[0], alpha=0.5, linewidths=0)
    axes.axline((review.targets[0],) * 2, slope=1, color=COLOURS[1], linewidth=1)
    axes.set(xlabel="true", ylabel="predicted")
    axes.locator_params(nbins=5)
    return "predicted against true values"


def draw_fitted_curve(review: Review, axes: Axes) -> str:
    order = np.argsort(review.inputs)
    axes.scatter(review.inputs, review.targets, 8, COLOURS[0], alpha=0.5, linewidths=0)
    axes.plot(review.inputs[order], review.predictions[order], color=COLOURS[1])
    axes.set(xlabel="input", ylabel="target")
    return "the fitted curve"


def draw_errors(review: Review, axes: Axes) -> str:
    axes.hist(review.errors, bins=40, color=COLOURS[0])
    axes.locator_params(nbins=5)
    axes.set(xlabel="mean squared error", ylabel="rows")
    return "reconstruction errors"


def draw_filters(model: Model, layer: str | None, axes: Axes) -> str:
    node = layer_with_filters(model, layer)
    images, units = filter_images(model, node), node.output_shape[-1]
    show(axes, mosaic(images))
    return f"{node.name}: {f'the first {len(images)} of ' * (len(images) < units)}{units} filters"


def reconstructions(model: Model, rows: Rows) -> Array:
    if not model.reconstructs:
        raise InputError(f"only an autoencoder reconstructs its inputs, and this run is for {model.preprocessing.task}")
    x = sample_of(model, rows, RECONSTRUCTED_ROWS)[0]
    shape, scaling = model.preprocessing.input_shape, model.preprocessing.inputs
    pairs = np.stack([x, layer_outputs(model, x, [])[0]], axis=1).reshape(-1, x.shape[1])
    pairs = scaling.undo(pairs) if len(shape) > 1 else pairs
    images = as_images((pairs - pairs[::2].min()) / (np.ptp(pairs[::2]) or 1), shape)
    return mosaic(images, 2 if images.shape[1] == 1 else 2 * PAIRS_A_LINE)


def draw_reconstructions(model: Model, rows: Rows, axes: Axes) -> str:
    show(axes, reconstructions(model, rows))
    return PAIRS


def draw_activations(model: Model, rows: Rows, layer: str | None, axes: Axes) -> str:
    targets = {
        node.name: node.layer.sparsity_target for node in model.network.nodes if isinstance(node.layer, Learning)
    }
    node = model.network.node(layer or next((name for name in targets if targets[name]), model.network.nodes[0].name))
    means, target = surveyed(model, rows, [node.name]).means[node.name], targets.get(node.name)
    span = (min(0, means.min()), max(means.max(), 2 * (target or 0)) or 1)
    axes.hist(means, bins=40, range=span, color=COLOURS[0])
    if target:
        axes.axvline(target, color=COLOURS[1], linestyle="--", label=f"target {target:g}")
        axes.legend(frameon=False)
    axes.locator_params(nbins=5)
    axes.set(xlabel="mean activation", ylabel="units")
    return f"mean activations of {node.name}: {means.mean():.3g} in all"


def side_by_side(panels: Sequence[tuple[str, Panel]], height: float = 1.1) -> Figure:
    """Up to three panels in a line, each under a name and its own caption. `height` is in widths of a panel."""
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    lines, side = math.ceil(len(panels) / columns), 6 if columns == 1 else 4
    figure = Figure((side * columns, side * height * lines), layout="constrained")
    for index, (name, draw) in enumerate(panels):
        axes = figure.add_subplot(lines, columns, index + 1)
        axes.set_title(f"{name}\n{draw(axes)}".strip())
    return figure


def save_figure(make: Callable[[], Figure], path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"give -o a name that ends in {' or '.join(FORMATS)}, not {path.name}")
    with rc_context(STYLE), without_font_warnings(), atomically(path) as partial:
        make().savefig(partial, format=path.suffix.lower()[1:], dpi=110, bbox_inches="tight")
