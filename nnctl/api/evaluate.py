from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnctl.config.experiment import Train
from nnctl.core.division import divide
from nnctl.data.dataset import load_dataset, load_table, table_bytes
from nnctl.data.keys import of_split, sibling, split_of
from nnctl.data.rows import Rows
from nnctl.data.settings import Source, SplitName
from nnctl.data.sources import find_keys, open_files, open_splits, paths_of, read_table
from nnctl.errors import InputError
from nnctl.events import Listener, Notice, ignore
from nnctl.runs.checkpoint import Checkpoint, load_checkpoint
from nnctl.runs.folder import find_checkpoint
from nnctl.training.evaluation import Evaluator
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
) -> dict[str, Any]:
    """A checkpoint's metrics on the given files, or on the data that it was trained with."""
    path, checkpoint = open_checkpoint(path, listener)
    model, machine = Model.restore(checkpoint), Train()
    memory = min(machine.memory_bytes, checkpoint.experiment.train.memory_bytes)
    if data or x or y:
        source = Source(path=list(data) or paths_of(checkpoint.experiment.data, listener), x=x, y=y)
        name, rows = _given_rows(model, source, split, memory)
    else:
        name, rows = _own_rows(checkpoint, split, memory, listener)
    division = divide(model.network, rows.count, machine.thread_count)
    with division.team() as team:
        scores = Evaluator(model, rows, division, team).evaluate(details=True)
    return {"checkpoint": str(path), "split": name, "rows": rows.count, **scores}


def _own_rows(checkpoint: Checkpoint, split: SplitName | None, memory: int, listener: Listener) -> tuple[str, Rows]:
    data, task, classes = (checkpoint.experiment.data, checkpoint.preprocessing.task, checkpoint.preprocessing.classes)
    try:
        tables, data = open_splits(data, listener, with_targets=task != "autoencoder")
    except InputError as error:
        raise InputError(f"the run's data has moved or changed; give the data to evaluate on. {error}") from None
    tables = {name: table.arranged(data) for name, table in tables.items()}
    present = [name for name in PREFERRED if name in tables or getattr(data, name)]
    for name in [split] if split else present:
        dataset = load_dataset(tables, data, task, classes, memory, wanted=[name])
        for source, table in tables.items():
            if dataset.fingerprints[source] != checkpoint.fingerprints.get(source):
                raise InputError(
                    f"{table.x}, or its targets, changed after this run was trained, so its splits are no longer "
                    "the run's; to evaluate on it as it is now, give the file as DATA"
                )
        if name in dataset.splits:
            return name, dataset.splits[name]
    raise InputError(f"this run has no {split} rows; choose another --split, or give the data to evaluate on")


def _given_rows(model: Model, source: Source, split: SplitName | None, memory: int) -> tuple[str, Rows]:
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
    preprocessing = model.preprocessing
    preprocessing.check_fits(table.x, table.y)
    rows, _ = load_table(table, preprocessing.task, preprocessing.classes, memory, hold=table_bytes(table) <= memory)
    return name, rows
