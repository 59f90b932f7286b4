"""Figures of what a model has learned. Each function draws one run into one set of axes."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nnctl.core.arrays import Array
from nnctl.core.layers import Learning
from nnctl.data.rows import Rows
from nnctl.errors import InputError
from nnctl.files import atomically
from nnctl.reports.filters import as_images, filter_images, layer_with_filters, mosaic
from nnctl.training.diagnosis import layer_outputs, sample_of
from nnctl.training.evaluation import mean_activations
from nnctl.training.model import Model

STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "axes.titlesize": 10,
}
FORMATS = (".png", ".svg")
RECONSTRUCTED_ROWS, PAIRS_A_LINE = 32, 4

Panel = Callable[[Axes], str]  # draws, and returns a caption


def show(axes: Axes, picture: Array) -> None:
    """Values in [0, 1], with NaN left transparent."""
    colours = np.broadcast_to(picture, (*picture.shape[:2], 3)).clip(0, 1)
    stretched = not 0.2 < picture.shape[0] / picture.shape[1] < 5
    axes.imshow(
        np.dstack([np.nan_to_num(colours), ~np.isnan(picture[..., 0])]),
        interpolation="nearest",
        aspect="auto" if stretched else None,
    )
    axes.set_axis_off()


def draw_filters(model: Model, layer: str | None, axes: Axes) -> str:
    node = layer_with_filters(model, layer)
    images, units = filter_images(model, node), node.output_shape[-1]
    show(axes, mosaic(images))
    return f"{node.name}: {f'the first {len(images)} of ' * (len(images) < units)}{units} filters"


def draw_reconstructions(model: Model, rows: Rows, axes: Axes) -> str:
    if not model.reconstructs:
        raise InputError(
            f"only an autoencoder reconstructs its inputs, and this run's task is {model.preprocessing.task}"
        )
    x = sample_of(model, rows, RECONSTRUCTED_ROWS)[0]
    shape, scaling = model.preprocessing.input_shape, model.preprocessing.inputs
    pairs = np.stack([x, layer_outputs(model, x, [])[0]], axis=1).reshape(-1, x.shape[1])
    pairs = scaling.undo(pairs) if len(shape) > 1 else pairs
    images = as_images((pairs - pairs[::2].min()) / (np.ptp(pairs[::2]) or 1), shape)
    show(axes, mosaic(images, 2 if images.shape[1] == 1 else 2 * PAIRS_A_LINE))
    return "inputs, each beside its reconstruction"


def draw_activations(model: Model, rows: Rows, layer: str | None, axes: Axes) -> str:
    targets = {
        node.name: node.layer.sparsity_target for node in model.network.nodes if isinstance(node.layer, Learning)
    }
    node = model.network.node(layer or next((name for name in targets if targets[name]), model.network.nodes[0].name))
    means, target = mean_activations(model, rows, [node.name])[node.name], targets.get(node.name)
    span = (min(0, means.min()), max(means.max(), 2 * (target or 0)) or 1)
    axes.hist(means, bins=40, range=span, color="#3b7dd8")
    if target:
        axes.axvline(target, color="#d8643b", linestyle="--", label=f"target {target:g}")
        axes.legend(frameon=False)
    axes.locator_params(nbins=5)
    axes.set(xlabel="mean activation", ylabel="units", box_aspect=0.8)
    return f"{node.name}: mean {means.mean():.3g}"


def side_by_side(panels: Sequence[tuple[str, Panel]]) -> Figure:
    """Up to four panels in a line, each under its run's name and its own caption."""
    columns = min(len(panels), 4)
    lines, side = math.ceil(len(panels) / columns), 6 if columns == 1 else 4
    figure = Figure((side * columns, (side + 0.4) * lines), layout="constrained")
    for index, (name, draw) in enumerate(panels):
        axes = figure.add_subplot(lines, columns, index + 1)
        axes.set_title(f"{name}\n{draw(axes)}")
    return figure


def save_figure(make: Callable[[], Figure], path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"give -o a name that ends in {' or '.join(FORMATS)}, not {path.name}")
    with rc_context(STYLE), atomically(path) as partial:
        make().savefig(partial, format=path.suffix.lower()[1:], dpi=110, bbox_inches="tight")
