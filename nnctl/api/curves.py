from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from nnctl.errors import InputError
from nnctl.reports.charts import Chart, charts_of
from nnctl.runs.history import History


def curves(runs: Sequence[Path]) -> list[Chart]:
    if not (charts := charts_of([History.read(run) for run in runs])):
        raise InputError(f"{runs[0]} has not finished an epoch, so it has no curves")
    return charts


def plot_curves(runs: Sequence[Path], output: Path) -> dict[str, Any]:
    from nnctl.reports.figures import draw_chart, save_figure  # Matplotlib is slow to import

    panels = [("", partial(draw_chart, chart)) for chart in curves(runs)]
    save_figure(panels, output, are_charts=True)
    return {"output": str(output)}
