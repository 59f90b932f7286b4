"""Which curves to draw for some runs, whatever they are then drawn on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from nnctl.runs.history import History

TERMS = ("objective", "loss", "weight_penalty", "sparsity_penalty")


@dataclass(frozen=True)
class Curve:
    label: str
    epochs: list[float]
    values: list[float]
    colour: int
    dashed: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    curves: list[Curve]

    @cached_property
    def logarithmic(self) -> bool:
        """Where a few large values would flatten the rest."""
        values = [value for curve in self.curves for value in curve.values]
        return self.title != "learning rate" and max(values) > 8 * min(values) > 0


def _curve(history: History, key: str, label: str, colour: int, *, dashed: bool = False) -> list[Curve]:
    lines = [line for line in history.log if line.get(key) is not None]
    epochs = [line["epoch"] for line in lines]
    values = [line[key] for line in lines]
    return [Curve(label, epochs, values, colour, dashed)] if lines else []


def _across(histories: Sequence[History], *keys: str) -> list[Curve]:
    """One run's curves differ in colour; several runs have a colour each, and dash their training loss."""
    if len(histories) == 1:
        return [curve for key in keys for curve in _curve(histories[0], key, key, int(key.startswith("val_")))]
    curves = []
    for colour, history in enumerate(histories):
        for key in keys:
            label = f"{history.folder} {key}" if len(keys) > 1 else str(history.folder)
            curves += _curve(history, key, label, colour, dashed=key == "loss")
    return curves


def charts_of(histories: Sequence[History]) -> list[Chart]:
    metrics = dict.fromkeys(
        key for each in histories for line in each.log[:1] for key in line if key.startswith("val_")
    )
    charts = [Chart("loss", _across(histories, "loss", "val_loss"))]
    for history in histories:
        terms = [key for key in TERMS if any(line.get(key) for line in history.log)]
        if len(terms) > 2:
            curves = [curve for key in terms for curve in _curve(history, key, key, (2, 0, 3, 4)[TERMS.index(key)])]
            whose = f" of {history.folder}" if len(histories) > 1 else ""
            charts.append(Chart(f"terms of the objective{whose}", curves))
    charts += [Chart(key, _across(histories, key)) for key in metrics if key != "val_loss"]
    return [chart for chart in (*charts, Chart("learning rate", _across(histories, "lr"))) if chart.curves]
