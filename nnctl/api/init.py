import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nnctl import __version__
from nnctl.api.data import read_options
from nnctl.api.init_series import Asked, holds_sequences, recognised_series, summarise_series, with_series_columns
from nnctl.config.recipes.base import DataSummary
from nnctl.config.schema import config_schema
from nnctl.config.starter import starter_config
from nnctl.data.arrangement import looks_channels_first
from nnctl.data.image_summary import summarise_images
from nnctl.data.keys import TARGET_WORDS
from nnctl.data.labels import Label, encode_labels
from nnctl.data.lazy_arrays import is_sparse
from nnctl.data.readers.base import ReadOptions
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.settings import Data, SplitName
from nnctl.data.sources import open_files, open_splits
from nnctl.data.splits import draw_shares
from nnctl.data.tables.schema import KINDS_WITH_CELLS, Schema
from nnctl.errors import InputError, WorkError
from nnctl.events import Listener, Notice, ignore
from nnctl.file_settings import STANDARD_INPUT, moved, one_or_list
from nnctl.heads import Head, lists_labels, needs_targets
from nnctl.heads.choosing import head_for_init
from nnctl.ops.arrays import Shape, flat_rows
from nnctl.system.files import cache_folder, write_text, writing
from nnctl.wording import some_of

SKEWED = 1.0  # the skewness from which targets are learned on a log scale


def init(
    paths: Sequence[str],
    targets: Sequence[str] = (),
    task: str | None = None,
    overrides: Sequence[str] = (),
    listener: Listener = ignore,
    **choices: Any,
) -> str:
    """The text of a config file for this data. `choices` are those of `starter`."""
    if STANDARD_INPUT in paths:
        raise InputError("a config must name its data, so save standard input to a file first")
    text = starter(paths, targets, task, overrides, listener, **choices)
    return _schema_line() + text


def starter(
    paths: Sequence[str],
    targets: Sequence[str],
    task: str | None,
    overrides: Sequence[str],
    listener: Listener,
    *,
    from_scratch: bool = False,
    window: int | None = None,
    horizon: int | None = None,
) -> str:
    """A config that trains on this data. With `from_scratch`, it needs no pretrained weights."""
    options = read_options(paths, overrides, listener, y=one_or_list(targets))
    options = replace(options, finds_text=needs_targets(task), finds_images=True, lists_labels=lists_labels(task))
    remarks = ["The path is absolute, so this config works wherever it is saved."]
    asked = Asked(task, window, horizon)
    if needs_targets(task) and not (options.data.y or asked.forecasts(options.data)):
        options = _with_likely_target(options, remarks)
    if asked.forecasts(options.data) or window or horizon or options.data.is_series:
        return _for_series(replace(options, data=with_series_columns(options)), asked, remarks)

    by_split, settled = open_splits(options, with_targets=needs_targets(task))
    train = by_split["train"]
    head_type, why_task = head_for_init(task, train)
    head = head_type.for_samples(train, settled)
    is_for_an_estimator = STANDARD_INPUT in paths  # which predicts row by row
    if not is_for_an_estimator and (series := recognised_series(train, options.data, head)):
        remarks.append("The rows look like steps in time. To take each by itself, give init `--set data.split=tail`.")
        return _for_series(replace(options, data=series.data), asked._replace(length=series.length), remarks)

    summary = _summarise_rows(options, by_split, settled, head, why_task, remarks)
    return starter_config(replace(summary, from_scratch=from_scratch))


def _summarise_rows(
    options: ReadOptions,
    by_split: dict[SplitName, Samples],
    settled: Data,
    head: Head,
    why_task: str,
    remarks: list[str],
) -> DataSummary:
    train = by_split["train"]
    data = _with_absolute_paths(options.data.replace(x=settled.x, y=settled.y, image=settled.image))
    data = _with_layout(data, train, remarks)
    if is_sparse(train.x) and len(train.x.shape) == 2 and "normalize" not in options.data.model_fields_set:
        remarks.append("The matrix is sparse, so it is scaled by its range. Standardising would blow up rare features.")
        data = data.replace(normalize="minmax")
    if train.schema:
        remarks += _on_columns(train.schema)
        data = _with_column_kinds(data, train.schema)
        if "validation" not in by_split and not {"split", "time"} & options.data.model_fields_set:
            data = _split_by_time(data, train, head.classes, remarks)
    shape = _row_shape(data, train, head)
    rows = Rows(train.x, None, train.keep, options.memory).count
    together = train.groups if train.groups is not None else train.times
    summary = DataSummary(
        head,
        why_task + (f" There are {len(head.classes):,} classes." if head.classes else ""),
        data.model_dump(exclude_defaults=True),
        remarks,
        rows,
        shape,
        has_validation="validation" in by_split,
        schema=train.schema,
        independent_rows=rows if together is None else len(np.unique(together)),
        is_skewed=bool(train.schema) and head.predicts_quantities and _is_skewed(train, settled),
        images=summarise_images(train, shape, data, options.data.image),
    )
    if not head.reconstructs and holds_sequences(train, shape):
        return replace(summary, is_series=True, shape=(*shape, 1)[:2], images=None)
    return summary


def _stored_shape(data: Data, train: Samples) -> Shape:
    return tuple(data.shape or train.x.shape[1:]) or (1,)


def _with_layout(data: Data, train: Samples, remarks: list[str]) -> Data:
    shape = _stored_shape(data, train)
    if data.layout or len(shape) != 3 or not looks_channels_first(shape):
        return data
    remarks.append("The short first axis of a row looks like its channels.")
    return data.replace(layout="channels_first")


def _with_column_kinds(data: Data, schema: Schema) -> Data:
    """Text and images are stated, since `train` looks for them only where a layer asks for them."""
    kinds = {each.name: each.kind for each in schema.inputs if each.kind in KINDS_WITH_CELLS}
    return data.replace(columns=kinds | (data.columns or {})) if kinds else data


def _row_shape(data: Data, train: Samples, head: Head) -> Shape:
    """As the network gets it: with channels last, and for an autoencoder with one-hot categories."""
    if train.schema and head.reconstructs:
        return (sum(min(data.max_categories, len(field.categories)) or 1 for field in train.schema.inputs),)
    shape = _stored_shape(data, train)
    return (*shape[1:], shape[0]) if data.layout == "channels_first" else shape


def _with_absolute_paths(data: Data) -> Data:
    return moved(data, lambda path, at: str(Path(path).absolute()))


def _for_series(options: ReadOptions, asked: Asked, remarks: list[str]) -> str:
    data, summary = summarise_series(options, asked, remarks)
    block = _with_absolute_paths(data).model_dump(exclude_defaults=True)
    if data.window:  # whose default is another
        block["split"] = block.get("split", "stratified")
    return starter_config(replace(summary, data=block))


def _is_skewed(train: Samples, data: Data) -> bool:
    """Of the targets that are not held out for testing."""
    assert train.y is not None
    marks = draw_shares(train, data.replace(validation=0.0, fold=None), None)["train"]
    y = flat_rows(train.y[:])
    if y.dtype.kind not in "iuf" or np.nanmin(y) < 0:
        return False
    y = y if marks is None else y[marks]
    return bool((np.mean((y - y.mean(axis=0)) ** 3, axis=0) > SKEWED * y.std(axis=0) ** 3).all())


def _schema_line() -> str:
    """Tells editors where to find the schema. A cache that cannot be written only costs that help."""
    path = cache_folder() / f"config-{__version__}.schema.json"
    with suppress(WorkError), writing(path):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_text(path, json.dumps(config_schema()))
        return f"# yaml-language-server: $schema={path.absolute().as_uri()}\n\n"
    return ""


def _with_likely_target(options: ReadOptions, remarks: list[str]) -> ReadOptions:
    if not (target := _likely_target(options)):
        return options
    remarks.append(f"No target was named, so it is column {target!r}; choose another with --target.")
    options.emit(Notice(remarks[-1]))
    return replace(options, data=options.data.replace(y=target))


def _likely_target(options: ReadOptions) -> str | None:
    """For a table: a column with a target's usual name, or else the last."""
    files = open_files(options.data, replace(options, emit=ignore))
    if not files.are_tables:
        return None
    from nnctl.data.tables.image_cells import names_images  # Arrow is slow to import

    table = next(files.tables())
    names = [name for name in table.names if not (name.startswith("Unnamed: ") or names_images(table, name))] or [""]
    return next((name for name in names[::-1] if name.lower() in TARGET_WORDS | {"class"}), names[-1])


def _split_by_time(data: Data, train: Samples, classes: list[Label] | None, remarks: list[str]) -> Data:
    """With the latest rows held out, if the table is in time order."""
    from nnctl.data.tables.time_order import FEWEST_STEPS, find_time_order

    assert train.schema
    if not (order := find_time_order(train.schema, train.x)):
        return data
    in_order = f"The rows are in the order of {order.column!r}"
    if classes and train.y and not _has_all_classes_early(train, classes, order.backward > order.forward):
        remarks.append(f"{in_order}, but some classes only come late, so the split is random and flatters the scores.")
        return data
    remarks.append(
        f"{in_order}, so the latest are held out. If new rows will not be later ones, remove `time` and `split`."
    )
    if not classes:
        remarks.append("To predict later values from earlier ones instead, give init `--task forecast`.")
    is_too_coarse = order.forward < FEWEST_STEPS and not order.backward  # to hold out a share of whole times
    return data.replace(split="tail", time=None if is_too_coarse else order.column)


def _has_all_classes_early(train: Samples, classes: list[Label], is_reversed: bool) -> bool:
    assert train.y
    labels = encode_labels(train.y, classes, train.keep)
    labels = labels if train.keep is None else labels[train.keep]
    early = labels[::-1] if is_reversed else labels
    return len(np.unique(early[: len(early) * 2 // 3])) == len(classes)


def _on_columns(schema: Schema) -> list[str]:
    groups = {
        "Numbers, scaled, with gaps filled in": [field.name for field in schema.inputs if field.kind == "number"],
        "Booleans": [field.name for field in schema.inputs if field.kind == "boolean"],
        "Dates, as a trend and calendar inputs": [field.name for field in schema.inputs if field.kind == "date"],
        "Categories": [field.name for field in schema.inputs if field.kind == "category"],
        "Text, as words, word pairs and character n-grams": schema.text_columns,
        "Images": [field.name for field in schema.inputs if field.kind == "image"],
        "Left out": [f"{name} ({why})" for name, why in schema.left_out.items()],
    }
    remarks = [f"{title}: {some_of(names, 20)}." for title, names in groups.items() if names]
    return [
        *remarks,
        "To change a column's kind, add `columns: {name: category}`, or number, boolean, date, text, image or ignore.",
    ]
