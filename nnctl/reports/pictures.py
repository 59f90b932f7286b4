"""Pictures of a model. Each `draw_` function fills one set of axes, and returns its caption."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from PIL import Image

from nnctl.data.rows import Rows
from nnctl.errors import InputError
from nnctl.inspection.diagnosis import layer_outputs, sample_of
from nnctl.model.evaluation import statistics_pass
from nnctl.model.trained import Model
from nnctl.nn.layers import ParametricLayer
from nnctl.ops.arrays import Array
from nnctl.reports.figures import COLOURS, set_logarithmic
from nnctl.reports.filters import as_images, filter_images, layer_with_filters, mosaic
from nnctl.reports.mistakes import Review

PAIRS = "inputs, each beside its reconstruction"
RECONSTRUCTED_ROWS, PAIRS_A_LINE = 32, 4


def with_transparency(picture: Array) -> Array:
    """Values in [0, 1] as RGBA, with NaN left transparent."""
    colours = np.broadcast_to(picture, (*picture.shape[:2], 3)).clip(0, 1)
    return np.dstack([np.nan_to_num(colours), ~np.isnan(picture[..., 0])])


def with_heat(image: Array, heat: Array) -> Array:
    """An image in grey, under a coarser map of values from 0 to 1 in colour."""
    height, width, _ = image.shape
    smooth = np.asarray(Image.fromarray(heat.astype(np.float32)).resize((width, height), Image.Resampling.BICUBIC))
    return np.asarray(0.4 * image.mean(axis=2, keepdims=True) + 0.6 * colormaps["inferno"](smooth.clip(0, 1))[..., :3])


def show(axes: Axes, picture: Array) -> None:
    stretched = not 0.2 < picture.shape[0] / picture.shape[1] < 5
    axes.imshow(with_transparency(picture), interpolation="nearest", aspect="auto" if stretched else None)
    axes.set_axis_off()


def draw_gradients(layers: Mapping[str, Mapping[str, Any]], axes: Axes) -> str:
    norms = {name: layer["gradient_norm"] for name, layer in layers.items() if layer["gradient_norm"]}
    axes.barh(list(norms), list(norms.values()), color=COLOURS[0], height=0.6)
    axes.set_xlim(min(norms.values()) / 10, max(norms.values()) * 1.5)
    axes.invert_yaxis()
    set_logarithmic(axes, "x")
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
    shown = f"the first {len(images)} of {units}" if len(images) < units else units
    return f"{node.name}: {shown} filters"


def reconstructions(model: Model, rows: Rows) -> Array:
    if not model.reconstructs:
        raise InputError(f"only an autoencoder reconstructs its inputs, and this run is for {model.head.task}")
    x = sample_of(model, rows, RECONSTRUCTED_ROWS)[0]
    shape, scaling = model.encoder.shape, model.encoder.scaling
    pairs = np.stack([x, layer_outputs(model, x, [])[0]], axis=1).reshape(-1, x.shape[1])
    pairs = scaling.undo(pairs) if len(shape) > 1 else pairs
    images = as_images((pairs - pairs[::2].min()) / (np.ptp(pairs[::2]) or 1), shape)
    return mosaic(images, 2 if images.shape[1] == 1 else 2 * PAIRS_A_LINE)


def draw_reconstructions(model: Model, rows: Rows, axes: Axes) -> str:
    show(axes, reconstructions(model, rows))
    return PAIRS


def draw_activations(model: Model, rows: Rows, layer: str | None, axes: Axes) -> str:
    targets = {
        node.name: node.layer.sparsity_target for node in model.network.nodes if isinstance(node.layer, ParametricLayer)
    }
    node = model.network.node(layer or next((name for name in targets if targets[name]), model.network.nodes[0].name))
    means = statistics_pass(model, rows, [node.name]).means[node.name]
    target = targets.get(node.name)
    span = (min(0, means.min()), max(means.max(), 2 * (target or 0)) or 1)
    axes.hist(means, bins=40, range=span, color=COLOURS[0])
    if target:
        axes.axvline(target, color=COLOURS[1], linestyle="--", label=f"target {target:g}")
        axes.legend(frameon=False)
    axes.locator_params(nbins=5)
    axes.set(xlabel="mean activation", ylabel="units")
    return f"mean activations of {node.name}: {means.mean():.3g} in all"
