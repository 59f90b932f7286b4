"""Curves drawn with Braille dots, to whatever width the terminal has."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import plotille
from rich.console import Console, ConsoleOptions
from rich.text import Text

from nnctl.reports.charts import Chart, Curve
from nnctl.wording import printable

COLOURS = ("cyan", "dark_orange", "green", "magenta", "yellow", "blue", "red")
BLANK = "\u2800"
MARGIN = 10
WIDEST = 120


@dataclass(frozen=True)
class Drawn:
    chart: Chart
    height: int = 8
    epochs: float | None = None  # where the axis ends, if beyond the curves

    def _dots(self, curve: Curve, width: int, box: tuple[float, float, float, float]) -> list[str]:
        left, bottom, right, top = box
        canvas = plotille.Canvas(width, self.height, 0, 0, 1, 1)
        step = max(1, len(curve.values) // (4 * width))
        points = [
            (0.999 * (x - left) / (right - left or 1), 0.999 * (self._height(y) - bottom) / (top - bottom or 1))
            for x, y in list(zip(curve.epochs, curve.values, strict=True))[::-step]
        ]
        for start, end in zip(points, points[1:] or points, strict=False):
            canvas.line(*start, *end)
        return str(canvas.plot()).splitlines()

    def _height(self, value: float) -> float:
        return math.log(value) if self.chart.logarithmic else value

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        curves = self.chart.curves
        width = max(10, min(WIDEST, options.max_width) - MARGIN - 1)
        low = min(min(curve.values) for curve in curves)
        high = max(max(curve.values) for curve in curves)
        left = min(curve.epochs[0] for curve in curves)
        right = max(self.epochs or 0, *(curve.epochs[-1] for curve in curves))
        styles = [COLOURS[curve.colour % len(COLOURS)] + (" dim" if curve.dashed else "") for curve in curves]
        layers = [self._dots(curve, width, (left, self._height(low), right, self._height(high))) for curve in curves]
        legend = [Text(f"  ━ {printable(curve.label)}", style) for curve, style in zip(curves, styles, strict=True)]
        title = printable(self.chart.title) + (" (log scale)" if self.chart.logarithmic else "")
        yield Text.assemble(" " * MARGIN, (title, "bold"), *(legend if len(curves) > 1 else []))
        for row in range(self.height):
            label = {0: f"{high:.4g}", self.height - 1: f"{low:.4g}"}.get(row, "")
            line = Text.assemble((f"{label:>{MARGIN - 1}}{'┤' if label else '│'}", "dim"))
            for column in range(width):
                marks = [
                    (layer[row][column], style)
                    for layer, style in zip(layers, styles, strict=True)
                    if layer[row][column] != BLANK
                ]
                line.append(*(marks[-1] if marks else (" ",)))
            yield line
        first = f"epoch {left:.0f}"
        yield Text(f"{'':{MARGIN}}{first}{f'{right:.0f}':>{width - len(first)}}", "dim")
