"""What a recipe is told of the data, and the sections that it writes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from nnctl.data.image_summary import ImageSummary
from nnctl.data.tables.schema import Schema
from nnctl.heads import Head
from nnctl.ops.arrays import Shape

SMALL_SET, LARGE_SET = 2000, 500_000  # rows
WHY_ONE_CYCLE = "The rate rises briefly and then falls to zero."
WHY_BEST_EPOCH = "The schedule runs to its end, and the best epoch is kept."
WHY_ENSEMBLE = "Several networks are averaged. Each validates on its own fold of the rows, and keeps its best epoch."


@dataclass(frozen=True)
class DataSummary:
    head: Head
    why_task: str
    data: dict[str, Any]  # the config's block
    remarks: list[str]  # on the data
    rows: int
    shape: Shape  # of a row's inputs
    has_validation: bool
    schema: Schema | None  # of a table
    independent_rows: int  # the rows, or the groups or times that must stay together
    is_skewed: bool  # whether the targets are quantities of 0 or more, with a long tail
    is_series: bool = False  # whether a row is (steps, channels)
    starting_season: int | None = None  # in steps, if repeating it forecasts better than the last value
    images: ImageSummary | None = None
    from_scratch: bool = False  # whether pretrained weights are ruled out

    @property
    def is_table(self) -> bool:
        return self.schema is not None


class Section(NamedTuple):
    why: str
    keys: dict[str, Any]  # those under `data` join the block that says where the data is


def dense(units: int | None = None, activation: str = "relu", **keys: object) -> dict[str, Any]:
    return {"type": "dense", **({"units": units, "activation": activation} if units else {}), **keys}


def dropout(rate: float) -> dict[str, Any]:
    return {"type": "dropout", "rate": rate}


def layer_section(why: str, *layers: object) -> Section:
    return Section(f"{why} The last layer takes its size from the data.", {"layers": list(layers)})
