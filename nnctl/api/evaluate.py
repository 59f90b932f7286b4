from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnctl.config.experiment import Experiment, Train
from nnctl.data.dataset import load_dataset, load_table, table_bytes
from nnctl.data.keys import of_split, sibling, split_of
from nnctl.data.rows import Rows
from nnctl.data.settings import SplitName
from nnctl.data.sources import find_keys, open_files, open_splits, paths_of, read_table
from nnctl.errors import InputError
from nnctl.events import Listener, Notice, ignore
from nnctl.origins import Source
from nnctl.runs.checkpoint import Checkpoint, load_checkpoint
from nnctl.runs.folder import find_checkpoint
from nnctl.training.diagnosis import diagnose
from nnctl.training.evaluation import score
from nnctl.training.model import Model

PREFERRED: tuple[SplitName, ...] = ("test", "validation", "train")


def open_checkpoint(path: Path, listener: Listener) -> tuple[Path, Checkpoint]:
    found = find_checkpoint(path)
    if found != path:
        listener(Notice(f"using {found}"))
    return found, load_checkpoint(found)


def evaluate(
    path: Path,
    data: Sequence[str] = (),
    split: SplitName | None = None,
    x: str | None = None,
    y: str | None = None,
    listener: Listener = ignore,
    *,
    layers: bool = False,
) -> dict[str, Any]:
    """A checkpoint's metrics on the given files, or on the data that it was trained with."""
    path, checkpoint = open_checkpoint(path, listener)
    model = Model.restore(checkpoint)
    if data or x or y:
        source = Source(path=list(data) or paths_of(checkpoint.experiment.data, listener), x=x, y=y)
        name, rows = _given_rows(model, source, split)
    else:
        name, rows = own_rows(checkpoint, split, listener)
    result = {"checkpoint": str(path), "split": name, "rows": rows.count, **score(model, rows)}
    return result | ({"layers": diagnose(model, rows)} if layers else {})


def _memory(experiment: Experiment) -> int:
    """The run's limit, unless this machine is smaller than the one it ran on."""
    return min(Train().memory_bytes, experiment.train.memory_bytes)


def own_rows(checkpoint: Checkpoint, split: SplitName | None, listener: Listener) -> tuple[str, Rows]:
    """A split of the data that the run was trained with, and its name."""
    data, task, classes = checkpoint.experiment.data, checkpoint.preprocessing.task, checkpoint.preprocessing.classes
    try:
        tables, data = open_splits(data, listener, with_targets=task != "autoencoder")
    except InputError as error:
        raise InputError(f"the run's data has moved or changed; give the data to evaluate on. {error}") from None
    tables = {name: table.arranged(data) for name, table in tables.items()}
    present = [name for name in PREFERRED if name in tables or getattr(data, name)]
    for name in [split] if split else present:
        dataset = load_dataset(tables, data, task, classes, _memory(checkpoint.experiment), wanted=[name])
        for source, table in tables.items():
            if dataset.fingerprints[source] != checkpoint.fingerprints.get(source):
                raise InputError(
                    f"{table.x}, or its targets, changed after this run was trained, so its splits are no longer "
                    "the run's; to evaluate on it as it is now, give the file as DATA"
                )
        if name in dataset.splits:
            return name, dataset.splits[name]
    raise InputError(f"this run has no {split} rows; choose another --split, or give the data to evaluate on")


def _given_rows(model: Model, source: Source, split: SplitName | None) -> tuple[str, Rows]:
    files, trained_on = open_files(source.paths), model.experiment.data
    file, splits = files[0], [split] if split else [*PREFERRED, None]
    if not (source.x or source.y):
        if split and not of_split(file.shapes, split):
            raise InputError(f"found no {split} split; leave out --split, or leave out DATA. {file.contents()}")
        # Keys like the run's own need not be given again.
        chosen = next((name for name in splits if of_split(file.shapes, name)), None)
        x, y = (key and sibling(key, chosen, file.shapes) for key in (trained_on.x, trained_on.y))
        if x and (y or model.reconstructs):
            source = source.replace(x=x, y=y)
    table = read_table(files, find_keys(file, source, splits, with_targets=not model.reconstructs)).arranged(trained_on)
    name = split_of(table.keys.x) or "all"
    if split and name not in (split, "all"):
        raise InputError(f"--split {split} contradicts the key {table.keys.x}; give only one of them")
    if table.y is None and not model.reconstructs:
        raise InputError(f"found no targets for {table.x}; name them with --y. {file.contents()}")
    preprocessing, memory = model.preprocessing, _memory(model.experiment)
    if not model.reconstructs:
        table = table.only(trained_on.classes, with_targets=True)
    preprocessing.check_fits(table.x, table.y)
    rows, _ = load_table(table, preprocessing.task, preprocessing.classes, memory, hold=table_bytes(table) <= memory)
    if not rows.count:
        raise InputError(f"no row of {table.y} is of the run's classes, {', '.join(trained_on.classes or ())}")
    return name, rows
