from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from nnctl.api.opening import OpenedModel, open_model
from nnctl.data.dataset import load_dataset, load_rows
from nnctl.data.keys import of_split, split_of
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.scanning import same_data
from nnctl.data.settings import Csv, SplitName
from nnctl.data.sources import TEST_FIRST, like_the_runs, open_files, open_splits, read_source
from nnctl.data.split_files import find_split_files
from nnctl.data.weights import unweighted_notice
from nnctl.encoders.range_check import range_notices
from nnctl.errors import InputError
from nnctl.events import Listener, Notice, Status, ignore
from nnctl.file_settings import STANDARD_INPUT, Source
from nnctl.inspection.diagnosis import diagnose
from nnctl.model.baseline import baseline_metrics, shortfall, with_baseline
from nnctl.model.evaluation import Observer, score
from nnctl.model.trained import Model
from nnctl.runs.checkpoint import Checkpoint


class SelectedRows(NamedTuple):
    split: str
    rows: Rows
    raw: Samples  # their source, before a table's columns are encoded


def evaluate(
    path: Path | OpenedModel,
    data: Sequence[str] = (),
    split: SplitName | None = None,
    x: str | None = None,
    y: str | None = None,
    listener: Listener = ignore,
    *,
    layers: bool = False,
    csv: Csv | None = None,
    device: str = "cpu",
) -> dict[str, Any]:
    """A checkpoint's metrics on the given files, or on the data that it was trained with."""
    path, checkpoint, model = open_model(path, listener, csv, device)
    selected = select_rows(model, checkpoint, data, split, x, y, listener)
    rows = selected.rows
    model = model.taking(rows.x)
    result = {"checkpoint": str(path), "split": selected.split, "rows": rows.count}
    result |= scores_and_baseline(model, checkpoint, selected, listener)
    return result | ({"layers": diagnose(model, rows)} if layers else {})


def scores_and_baseline(
    model: Model, checkpoint: Checkpoint, selected: SelectedRows, listener: Listener, observe: Observer | None = None
) -> dict[str, Any]:
    scores = score(model, selected.rows, observe)
    if model.head.baseline is None:
        try:
            training_rows = own_rows(model, checkpoint, "train", ignore).rows
        except InputError:
            listener(Notice("there is no baseline: this run did not store one, and its training data is not at hand"))
            return scores
        model = replace(model, head=with_baseline(model, training_rows))
    for name, metrics in baseline_metrics(model, selected.rows).items():
        scores[name] = metrics.scores() | metrics.further_scores()
    if text := shortfall(model.head, scores):
        listener(Notice(text))
    return scores


def select_rows(
    model: Model,
    checkpoint: Checkpoint,
    data: Sequence[str],
    split: SplitName | None,
    x: str | None,
    y: str | None,
    listener: Listener,
) -> SelectedRows:
    if not (data or x or y):
        return own_rows(model, checkpoint, split, listener)
    source = Source(path=list(data)) if data else model.experiment.data
    return _given_rows(model, checkpoint, source.replace(x=x, y=y), split, listener)


def own_rows(model: Model, checkpoint: Checkpoint, split: SplitName | None, listener: Listener) -> SelectedRows:
    """A split of the data that the run was trained with."""
    if STANDARD_INPUT in model.experiment.data.paths:
        raise InputError("this run read its data from standard input or from Python; give the data to evaluate on")
    # What reading the data turns up was said when the run was trained.
    options = model.read_options(lambda event: None if isinstance(event, Notice) else listener(event))
    try:
        options = replace(options, data=model.experiment.data, as_array=False)
        raw, data = open_splits(options, with_targets=not model.reconstructs)
        by_split = {name: model.prepared(samples, ignore) for name, samples in raw.items()}
    except InputError as error:
        raise InputError(f"the run's data has moved or changed; give the data to evaluate on. {error}") from None
    members = model.network.members
    present = [
        name
        for name in TEST_FIRST
        if name in (*by_split, members > 1 and "validation") or (name and getattr(data, name))
    ]
    for name in [split] if split else present:
        dataset = load_dataset(
            by_split, data, model.head, options.memory, [name], reader_version=options.version, members=members
        )
        for source, samples in by_split.items():
            if not same_data(dataset.fingerprints[source], checkpoint.fingerprints.get(source)):
                raise InputError(
                    f"{samples.x}, or its targets, weights or groups, changed after this run was trained, so its "
                    "splits are no longer the run's; to evaluate on it as it is now, give the file as DATA"
                )
        if name in dataset.splits:
            if name != "train":
                for notice in range_notices(model.encoder, dataset.splits[name], dataset.scan_of(name).samples.x):
                    listener(notice)
            return SelectedRows(name, dataset.splits[name], raw.get(name) or raw["train"])
    raise InputError(f"this run has no {split} rows; choose another --split, or give the data to evaluate on")


def _given_rows(
    model: Model, checkpoint: Checkpoint, source: Source, split: SplitName | None, listener: Listener
) -> SelectedRows:
    options = model.read_options(listener)
    trained_on = model.experiment.data
    splits = [split] if split else TEST_FIRST
    files = open_files(source, options, splits)
    found = find_split_files(source.paths, options.version)
    named = next(name for name in splits if name in found.paths) if found else None
    splits = (named, *TEST_FIRST) if named else splits
    if files.are_tables:
        if source.x and options.schema:
            raise InputError("a table's columns are matched by name, so --x has no use here")
        targets = (
            [field.name for field in options.schema.targets] if options.schema and not model.reconstructs else None
        )
        source = source.replace(y=source.y or targets)
    else:
        source = like_the_runs(files.arrays[0], source, trained_on, splits)
    if split and not named and not any(of_split(file.shapes, split) for file in files.arrays):
        raise InputError(f"the data given has no {split} split; leave out --split, or leave out DATA")
    samples = read_source(files, source, splits, options, with_targets=not model.reconstructs)
    name = named or (files.arrays and split_of(samples.keys.x)) or "all"
    if split and name != split:
        raise InputError(f"--split {split} contradicts the key {samples.keys.x}; give only one of them")
    if samples.y is None and not model.reconstructs:
        in_folders = "their folders' names are their classes, so give the folder that holds those folders"
        cure = in_folders if files.are_images else "name them with --y"
        raise InputError(f"found no targets for {samples.x}; {cure}")
    if trained_on.weight and samples.weights is None:
        listener(Notice(unweighted_notice(samples, trained_on.weight)))
    raw = samples.only(None if model.reconstructs else trained_on.classes, with_targets=not model.reconstructs)
    samples = model.prepared(raw, listener)
    rows, scan = load_rows(samples, model.head, options.memory)
    if not rows.count:
        raise InputError(f"no row of {samples.y} is of the run's classes, {', '.join(trained_on.classes or ())}")
    for notice in range_notices(model.encoder, rows, samples.x):
        listener(notice)
    if (overlap := checkpoint.seen.overlap(scan.hashes)).shared:
        finding = f"the model was trained on {overlap.describe(rows.count)} of {samples.x}"
        listener(
            Notice(f"{finding}, which flatters the scores")
            if overlap.excess
            else Status(f"{finding}, or on duplicates of them, as can come by chance")
        )
    return SelectedRows(name, rows, raw)
