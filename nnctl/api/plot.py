from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from nnctl.api.evaluate import own_rows
from nnctl.api.opening import open_model
from nnctl.events import Listener, ignore
from nnctl.reports import series
from nnctl.reports.figures import Panel, save_figure
from nnctl.reports.pictures import draw_activations, draw_filters, draw_reconstructions


def plot_models(
    runs: Sequence[Path],
    output: Path,
    *,
    filters: str | None = None,
    activations: str | None = None,
    reconstructions: bool = False,
    forecasts: bool = False,
    listener: Listener = ignore,
) -> dict[str, Any]:
    """Draw the runs side by side. `filters` and `activations` name a layer, or are empty for the first that suits."""
    panels: list[tuple[str, Panel]] = []
    for run in runs:
        _, checkpoint, model = open_model(run, listener)
        if filters is not None:
            panels.append((str(run), partial(draw_filters, model, filters)))
        if reconstructions or forecasts or activations is not None:
            _, rows, source = own_rows(model, checkpoint, None, listener)
            if reconstructions:
                as_lines = model.reconstructs and series.sequence_shape(model)
                draw = series.draw_reconstructions if as_lines else draw_reconstructions
                panels.append((str(run), partial(draw, model, rows)))
            if forecasts:
                panels += [(str(run), panel) for panel in series.forecast_panels(model, rows, source)]
            if activations is not None:
                panels.append((str(run), partial(draw_activations, model, rows, activations)))
    save_figure(panels, output, are_charts=False, wide=forecasts)
    return {"output": str(output)}
