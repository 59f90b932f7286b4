"""The report: one HTML page that needs nothing else."""

import base64
import io
import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from nnctl import __version__
from nnctl.data.image_summary import image_files
from nnctl.data.readers.images import printable_path
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.inspection.activation_maps import activation_maps
from nnctl.inspection.diagnosis import diagnose, layer_outputs, sample_of
from nnctl.inspection.importance import permutation_importance
from nnctl.model.baseline import shortfall
from nnctl.model.trained import Model
from nnctl.nn.layers import ParametricLayer
from nnctl.nn.layers.convolution import Convolution
from nnctl.ops.arrays import Array, describe_shape
from nnctl.reports import pictures, series, trust
from nnctl.reports.charts import charts_of
from nnctl.reports.figures import STYLE, draw_chart, without_font_warnings
from nnctl.reports.filters import as_images, filter_images, layers_with_filters, mosaic
from nnctl.reports.mistakes import Review, texts_in_row
from nnctl.runs.history import History
from nnctl.wording import rounded

# Drawn in this colour, and then handed over to the page's own, which follows light and dark.
INK = "#010203"
PAGE_STYLE: dict[Any, Any] = STYLE | {"svg.fonttype": "none", "svg.hashsalt": "nnctl"}
PAGE_STYLE |= dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK)
MOST_CLASSES = 40
MOST_MAPS = 32
MOST_MAP_LAYERS = 4
MOST_SHUFFLED_COLUMNS = 300
SHUFFLING_SECONDS = 3.0


def _svg(draw: Callable[[Axes], str], *, wide: bool = False) -> dict[str, Any]:
    with rc_context(PAGE_STYLE), without_font_warnings():
        figure, text = Figure((7.8 if wide else 3.7, 2.7), layout="constrained"), io.StringIO()
        caption = draw(figure.add_subplot())
        figure.savefig(
            text, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    svg = text.getvalue()
    # Matplotlib has escaped all text. Its style element would reach beyond the figure.
    svg = re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], count=1, flags=re.DOTALL)
    return {"caption": caption, "svg": Markup(svg.replace(INK, "currentColor")), "wide": wide}


def _png(picture: Array) -> str:
    content = io.BytesIO()
    Image.fromarray((255 * pictures.with_transparency(picture)).round().astype(np.uint8)).save(content, "png")
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"


def _filters(model: Model) -> list[dict[str, Any]]:
    shape = model.encoder.shape  # the weights on a table's columns, or on a few values, make no picture
    first = layers_with_filters(model)[:1] if not model.encoder.encoding and (shape[1:] or shape[0] > 24) else []
    return [{"caption": f"filters of {node.name}", "png": _png(mosaic(filter_images(model, node)))} for node in first]


def _feature_maps(model: Model, rows: Rows) -> list[dict[str, Any]]:
    """Of each convolution, after the batch norm that may follow it."""
    nodes = model.network.nodes
    after = [
        next((each for each in nodes[index + 1 : index + 2] if each.layer.type == "batch_norm"), node)
        for index, node in enumerate(nodes)
        if isinstance(node.layer, Convolution)
    ]
    shown, figures = after[:MOST_MAP_LAYERS], []
    for name, outputs in layer_outputs(model, sample_of(model, rows, 1)[0], shown)[1].items():
        feature_maps = np.moveaxis(outputs[0], -1, 0)[:MOST_MAPS]
        feature_maps = feature_maps - feature_maps.min()
        images = (feature_maps / (feature_maps.max() or 1)).reshape(len(feature_maps), -1, feature_maps.shape[-1], 1)
        figures.append({"caption": f"feature maps of {name}, for one row", "png": _png(mosaic(images))})
    return figures


def _mistakes(model: Model, reviewed: Review, source: Samples) -> list[dict[str, Any]]:
    shape = model.encoder.spatial_shape
    worst = [mistake | {"texts": texts_in_row(source, mistake["row"])} for mistake in reviewed.worst]
    if source.timeline:
        return [each | {"place": series.place_of(source.timeline, each["row"])} for each in reviewed.worst]
    if len(shape) != 3 or not worst:
        return worst
    x = np.array([mistake["x"] for mistake in worst])
    raw = model.encoder.scaling.undo(x)[:, -math.prod(shape) :]
    images = as_images((raw - raw.min()) / (np.ptp(raw) or 1), shape)
    files = image_files(source, [mistake["row"] for mistake in reviewed.worst])
    maps = activation_maps(model, x) if images.shape[1:] == shape else None
    for index, mistake in enumerate(worst):
        mistake["png"] = _png(images[index])
        if maps is not None:
            mistake["map"] = _png(pictures.with_heat(images[index], maps[index]))
        if files:  # with its folder, which tells files of one name apart
            mistake["file"] = printable_path(Path(*Path(files[index]).parts[-2:]))
    return worst


def _probability_curves(reviewed: Review, scores: dict[str, Any]) -> list[dict[str, Any]]:
    if not reviewed.outcomes.any() or reviewed.outcomes.all():
        return []
    whose = f" for class {scores['positive_class']}" if "positive_class" in scores else ", all classes pooled"
    draws = (trust.draw_roc, trust.draw_precision_recall, trust.draw_calibration)
    figures = (_svg(partial(draw, reviewed.probabilities, reviewed.outcomes, reviewed.weights)) for draw in draws)
    return [figure | {"caption": figure["caption"] + whose} for figure in figures]


def _importance(model: Model, rows: Rows, raw: Samples) -> list[dict[str, Any]]:
    """Not for pixels, which are too many to name and to shuffle quickly."""
    columns = raw.x.shape[-1]
    has_pixels = len(model.encoder.spatial_shape) > 1 and not raw.timeline
    if has_pixels or not 1 < columns <= MOST_SHUFFLED_COLUMNS or rows.count < 2:
        return []
    return [_svg(partial(trust.draw_importance, permutation_importance(model, rows, raw, seconds=SHUFFLING_SECONDS)))]


def _score_cards(scores: dict[str, Any]) -> list[dict[str, Any]]:
    names = {"f1": "f1, macro average", "f1_positive": f"f1 of class {scores.get('positive_class')}"}
    return [
        {"name": names.get(name, name), "value": value}
        | {key: scores.get(key, {}).get(name) for key in ("baseline", "seasonal_baseline")}
        for name, value in scores.items()
        if isinstance(value, float)
    ]


def run_section(
    model: Model, split: str, rows: Rows, raw: Samples, scores: dict[str, Any], reviewed: Review
) -> dict[str, Any]:
    """All that the page says of one model, on one split of its data."""
    layers = diagnose(model, rows)
    figures = [_svg(draw, wide=True) for draw in series.series_panels(model, rows, raw)]
    figures += _probability_curves(reviewed, scores)
    if model.head.forecasts:
        figures.append(_svg(partial(series.draw_error_by_step, model, rows, scores)))
    elif model.head.predicts_quantities:
        figures.append(_svg(partial(pictures.draw_predictions, reviewed)))
        if model.encoder.shape == model.head.shape == (1,):
            figures.append(_svg(partial(pictures.draw_fitted_curve, reviewed)))
    if model.reconstructs and not series.sequence_shape(model):
        figures.append({"caption": pictures.PAIRS, "png": _png(pictures.reconstructions(model, rows))})
    if model.reconstructs:
        figures.append(_svg(partial(pictures.draw_errors, reviewed)))
    sparse = [
        node.name
        for node in model.network.nodes
        if isinstance(node.layer, ParametricLayer) and node.layer.sparsity_target
    ]
    learns = any(each["gradient_norm"] for each in layers.values())
    inside = [_svg(partial(pictures.draw_gradients, layers))] if learns else []
    inside += [_svg(partial(pictures.draw_activations, model, rows, name)) for name in sparse]
    return {
        "split": split,
        "rows": rows.count,
        "unit": model.experiment.data.unit,
        "scores": _score_cards(scores),
        "shortfall": shortfall(model.head, scores) if "baseline" in scores else None,
        "classes": scores["classes"] if 0 < len(scores.get("classes", ())) <= MOST_CLASSES else None,
        "confusion": scores.get("confusion"),
        "per_class": list(scores.get("per_class", {}).items())[:MOST_CLASSES],
        "figures": figures + _importance(model, rows, raw),
        "mistakes": _mistakes(model, reviewed, raw),
        "layers": [
            {"name": name, "shape": describe_shape(model.network.node(name).output_shape), **row}
            for name, row in layers.items()
        ],
        "inside": inside + _filters(model) + _feature_maps(model, rows),
    }


def _differences(histories: Sequence[History]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for history in histories for key in history.settings)
    table = {key: [history.settings.get(key) for history in histories] for key in keys}
    return {key: values for key, values in table.items() if any(value != values[0] for value in values)}


def _number(value: object) -> object:
    if isinstance(value, float):
        return rounded(value)
    return "–" if value is None or isinstance(value, jinja2.Undefined) else value


def render(histories: Sequence[History], sections: Sequence[dict[str, Any]]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nnctl.reports", ""),
        autoescape=True,
        finalize=_number,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    summaries = [history.summary() for history in histories]
    return environment.get_template("page.html").render(
        version=__version__,
        runs=list(zip(summaries, sections, strict=True)),
        columns=list(dict.fromkeys(key for summary in summaries for key in summary if key != "seconds")),
        differences=_differences(histories),
        curves=[_svg(partial(draw_chart, chart)) for chart in charts_of(histories)],
    )
