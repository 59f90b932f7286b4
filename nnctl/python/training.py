"""`nnctl.train`: the command's work, on a file or on data in memory."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from nnctl.api import train as api
from nnctl.config.loading import Config, read_document
from nnctl.config.validation import validated
from nnctl.data.readers.given import (
    Given,
    GivenArrays,
    GivenTable,
    as_standard_input,
    inputs_and_targets,
    is_table,
    target_columns,
)
from nnctl.data.settings import Data
from nnctl.errors import InputError
from nnctl.events import Listener, warn
from nnctl.file_settings import STANDARD_INPUT, listed, one_or_list
from nnctl.heads import HEADS
from nnctl.python.progress import is_watched, progress_bar


def train(
    config: Config,
    overrides: Sequence[str] = (),
    out: str | Path | None = None,
    listener: Listener = warn,
    *,
    data: Any = None,
    resume: bool = False,
    from_run: str | Path | None = None,
    progress: bool | None = None,
) -> dict[str, Any]:
    """Train the network of a config: a YAML file, or the same keys as a mapping.

    `data` takes the place of the config's file: a data frame, an array, or a pair of inputs and targets. With
    `from_run`, a run or a checkpoint, the new run starts from that model. `progress` shows a bar, which by default
    happens in a terminal or a notebook.

    Returns the run's folder, its best checkpoint with that one's scores, under `baseline` those of a constant
    prediction, and under `last` the log's last line.
    """
    with ExitStack() as stack:
        if data is not None:
            given, keys = _in_place_of_the_file(config, overrides, data)
            overrides = [*overrides, *assignments({f"data.{key}": value for key, value in keys.items()})]
            stack.enter_context(as_standard_input(given))
        listener = stack.enter_context(progress_bar(listener, shown=is_watched() if progress is None else progress))
        return api.train(config, overrides, out, listener, resume=resume, from_run=from_run)


def assignments(values: dict[str, Any]) -> list[str]:
    """As `--set` takes them. Grid searches give NumPy's numbers."""
    return [
        f"{key}={json.dumps(value, ensure_ascii=False, default=lambda each: each.tolist())}"
        for key, value in values.items()
    ]


def _named_columns(data: Data) -> list[str]:
    keys = data.x, data.y, data.time, data.series, data.group, data.weight, list(data.columns or ())
    return [name for names in keys for name in listed(names)]


def _in_place_of_the_file(config: Config, overrides: Sequence[str], data: Any) -> tuple[Given, dict[str, Any]]:
    """The data, and the keys of the config's `data` block that must change for it."""
    if isinstance(data, str | Path):
        raise InputError("`data` takes a data frame or arrays; name a file in the config, as data.path")
    document = read_document(config, [*overrides, f"data.path={STANDARD_INPUT}", "data.name=null"])
    with document.locating():
        stated = validated(Data, document, "data")
    x, y = inputs_and_targets(data)
    keys: dict[str, Any] = {"path": STANDARD_INPUT, "name": None}
    if not is_table(x):
        return GivenArrays(x=x, y=y), keys | {"x": "x", "y": None if y is None else "y"}
    beside = target_columns(y, listed(stated.y))
    table = GivenTable.of(x, beside, index=set(_named_columns(stated)) - set(beside))
    targets = list(beside) or listed(stated.y)
    head = HEADS.get(str(document.values.get("task")))
    if len(targets) == 1 and not stated.classes and (not head or head.predicts_labels):
        keys |= table.keeping_labels(targets[0], stated.columns or {})
    return table, keys | {"y": one_or_list(targets) or None}
