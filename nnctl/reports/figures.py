"""Matplotlib figures: their style, their layout, and runs' curves."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from nnctl.reports.charts import Chart
from nnctl.system.files import atomically
from nnctl.wording import require_suffix

STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "axes.titlesize": 10,
}
COLOURS = ("#3b7dd8", "#e0672f", "#2fa06b", "#a565d6", "#c9a227", "#2aa9bd", "#d9568f")

Panel = Callable[[Axes], str]  # draws, and returns a caption


def without_font_warnings() -> AbstractContextManager[None]:
    """A label in a script that the font lacks is no reason to fill the terminal."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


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
        set_logarithmic(axes, "y")
    if len(lines) > 1:
        axes.legend(lines, [curve.label for curve in chart.curves], frameon=False, fontsize=8)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.set_xlabel("epoch")
    axes.grid(axis="y", color="#888", alpha=0.2)
    return chart.title


def set_logarithmic(axes: Axes, which: str) -> None:
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def _side_by_side(panels: Sequence[tuple[str, Panel]], height: float, layout: Literal["constrained"] | None) -> Figure:
    """Up to three panels in a line, each under a name and its own caption. `height` is in widths of a panel."""
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    lines = math.ceil(len(panels) / columns)
    side = 6 if columns == 1 else 4
    figure = Figure((side * columns, side * height * lines), layout=layout)
    margins = {"left": 0.2 / columns, "right": 1 - 0.04 / columns, "bottom": 0.17 / lines, "top": 1 - 0.11 / lines}
    grid = figure.add_gridspec(lines, columns, **{} if layout else margins | {"wspace": 0.3, "hspace": 0.38})
    for index, (name, draw) in enumerate(panels):
        axes = figure.add_subplot(grid[index])
        axes.set_title(f"{name}\n{draw(axes)}".strip(), pad=24 if axes.get_legend() and layout else None)
    return figure


def _one_below_the_other(panels: Sequence[tuple[str, Panel]]) -> Figure:
    figure = Figure((10, 3.2 * len(panels)), layout="constrained")
    for axes, (name, draw) in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
        axes.set_title(f"{name}: {draw(axes)}", loc="right")
    return figure


def save_figure(panels: Sequence[tuple[str, Panel]], path: Path, *, are_charts: bool, wide: bool = False) -> None:
    """Charts get fixed margins, which spares drawing them twice; pictures are fitted and cropped."""
    require_suffix(path, ".png", ".svg")
    with rc_context(STYLE), without_font_warnings(), atomically(path) as partial:
        if wide:
            figure = _one_below_the_other(panels)
        else:
            figure = _side_by_side(panels, 0.75, None) if are_charts else _side_by_side(panels, 1.1, "constrained")
        figure.savefig(partial, format=path.suffix.lower()[1:], dpi=110, bbox_inches=None if are_charts else "tight")
