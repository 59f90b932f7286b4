"""Looking into data, and converting it to the native layout."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nnctl.config.document import Document
from nnctl.config.validation import validated
from nnctl.data.description import describe_arrays, describe_table
from nnctl.data.readers.base import ReadOptions
from nnctl.data.settings import Csv, Data
from nnctl.data.sources import open_files, open_splits
from nnctl.data.tables.schema import SCHEMA_ATTRIBUTE
from nnctl.data.target_columns import TargetColumns
from nnctl.errors import InputError
from nnctl.events import Listener, ignore
from nnctl.file_settings import Source, listed, one_or_list
from nnctl.runs.overwriting import check_output

MEMORY = 256_000_000  # what is read beyond this passes through a temporary file


def read_options(paths: Sequence[str], overrides: Sequence[str], listener: Listener, **keys: object) -> ReadOptions:
    """For commands that take data without a config. `--set` reaches the keys under `data`."""
    document = Document(b"{}", "the command")
    stated = {"path": one_or_list(paths)} | keys
    document.values["data"] = {key: value for key, value in stated.items() if value}
    for assignment in overrides:
        if not assignment.startswith("data."):
            raise InputError(f"--set {assignment}: this command takes only keys under data, such as data.csv.decimal")
        document.override(assignment)
    return ReadOptions(validated(Data, document, "data"), MEMORY, listener)


def csv_settings(overrides: Sequence[str]) -> Csv | None:
    """For commands that read further data for a model, where only its dialect can be set."""
    if others := [each for each in overrides if not each.startswith("data.csv")]:
        raise InputError(f"--set {others[0]}: this command takes only keys under data.csv, such as data.csv.decimal")
    return read_options(["-"], overrides, ignore).data.csv if overrides else None


def info(paths: Sequence[str], overrides: Sequence[str] = (), listener: Listener = ignore) -> dict[str, Any]:
    options = read_options(paths, overrides, listener)
    files = open_files(options.data, options)
    return describe_table(files, options) if files.are_tables else describe_arrays(files.arrays)


def import_data(
    options: ReadOptions, output: Path, rows: slice = slice(None), *, force: bool = False
) -> dict[str, Any]:
    """`rows` picks from each split, after the classes have."""
    from nnctl.data.native import grow_dataset, native_file, write_column

    data = options.data
    if data.group or any(isinstance(share, float) and share for share in (data.validation, data.test)):
        raise InputError(
            "shares and groups are drawn when a config trains; an import keeps only the splits of its sources"
        )
    if data.is_series:
        raise InputError("windows and series are made when a config trains; leave out data.window and data.series")
    sources = [source for source in (data, data.validation, data.test) if isinstance(source, Source)]
    beside = [
        str(Path(folder, name))
        for source in sources
        for name in listed(source.x) + listed(source.y)
        for folder in ("", Path((source.paths or data.paths)[0]).parent)
    ]
    check_output(output, data.all_paths + beside, force=force)
    counts = {}
    with native_file(output) as file:
        # A table that is kept whole goes straight into the output.
        store = None if data.classes or rows != slice(None) else partial(grow_dataset, file)
        by_split, _ = open_splits(replace(options, store=store), with_targets=True)
        for split, samples in by_split.items():
            if isinstance(samples.y, TargetColumns):
                raise InputError(f"an import holds targets of one kind, unlike {samples.y}; train on the table itself")
            kept = np.ones(samples.x.shape[0], bool) if samples.keep is None else samples.keep.copy()
            if rows != slice(None):
                chosen, kept[:] = np.flatnonzero(kept)[rows], False
                kept[chosen] = True
            if not kept.any():
                continue
            keep, counts[split] = None if kept.all() else kept, int(kept.sum())
            x = samples.x if samples.schema else samples.prepared(options.data, None, ignore).x
            stored = write_column(file, f"{split}/x", x, keep, options.emit)
            if samples.schema:
                stored.attrs[SCHEMA_ATTRIBUTE] = json.dumps(asdict(replace(samples.schema, left_out={})))
            if samples.y is not None:
                write_column(file, f"{split}/y", samples.y, keep, options.emit)
            if samples.weights is not None:
                write_column(file, f"{split}/weight", samples.weights, keep, options.emit)
        if "train" not in counts:
            raise InputError("the selection leaves no rows")
    return {"output": str(output), "rows": sum(counts.values()), "splits": counts}
