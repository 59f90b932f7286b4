from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnctl.api.evaluate import select_rows
from nnctl.api.opening import OpenedModel, open_model
from nnctl.data.settings import Csv, SplitName
from nnctl.errors import InputError
from nnctl.events import Listener, Notice, Status, ignore
from nnctl.inspection.importance import REPEATS, permutation_importance


def explain(
    path: Path | OpenedModel,
    data: Sequence[str] = (),
    split: SplitName | None = None,
    x: str | None = None,
    y: str | None = None,
    listener: Listener = ignore,
    *,
    repeats: int = REPEATS,
    rows: int | None = None,
    seed: int = 0,
    csv: Csv | None = None,
    device: str = "cpu",
) -> dict[str, Any]:
    """For each input column, the rise in loss when it is shuffled, on the rows that `evaluate` would score."""
    if repeats < 1 or seed < 0 or (rows is not None and rows < 2):
        raise InputError("give at least 1 repeat, at least 2 rows, and a seed of 0 or more")
    path, checkpoint, model = open_model(path, listener, csv, device)
    selected = select_rows(model, checkpoint, data, split, x, y, listener)
    model = model.taking(selected.rows.x)
    if selected.split == "train" and not (data or split):
        listener(Notice("this run held no rows out, so a column that the model has only memorised looks important too"))
    if len(model.encoder.shape) > 1 and (model.experiment.data.is_series or not model.encoder.encoding):
        listener(Status("the rows are images or sequences, so each channel is shuffled as a whole"))
    found = permutation_importance(
        model, selected.rows, selected.raw, listener, repeats=repeats, seed=seed, most_rows=rows
    )
    if found.rows < selected.rows.count and not rows:
        listener(Status(f"used a sample of {found.rows:,} of the {selected.rows.count:,} rows; --rows sets its size"))
    return {
        "checkpoint": str(path),
        "split": selected.split,
        "rows": found.rows,
        "repeats": repeats,
        "loss": found.loss,
        "importance": {name: float(rises.mean()) for name, rises in found.rises.items()},
        "importance_std": {name: float(rises.std()) for name, rises in found.rises.items()},
    }
