"""From paths and keys, stated or not, to the samples of each split."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from nnctl.data.keys import Keys, guess_keys, of_split, sibling, split_of
from nnctl.data.lazy_arrays import joined
from nnctl.data.readers.base import ArrayFile, ReadOptions
from nnctl.data.readers.files import Files
from nnctl.data.samples import Samples
from nnctl.data.series.reading import EACH_ROW, array_steps, column_of, steps_of_rows, table_steps
from nnctl.data.settings import HELD_OUT, Data, SplitName
from nnctl.data.split_files import SplitFiles, find_split_files
from nnctl.data.weights import keys_of_all_splits, unweighted_notice, with_array_weights
from nnctl.errors import InputError, KeyPath
from nnctl.events import Notice, Status, ignore
from nnctl.file_settings import Selection, Source, listed
from nnctl.ops.arrays import Array
from nnctl.wording import some_of, suggest

TRAINING_FIRST: tuple[SplitName | None, ...] = ("train", None, *HELD_OUT)
TEST_FIRST: tuple[SplitName | None, ...] = ("test", "validation", "train", None)
DEFAULT_SHARES: dict[SplitName, float] = {"validation": 0.1, "test": 0.0}


class Opener(Protocol):
    """`open_splits`, or one that remembers what it has read."""

    def __call__(self, options: ReadOptions, *, with_targets: bool) -> tuple[dict[SplitName, Samples], Data]: ...


def open_files(source: Source, options: ReadOptions, splits: Sequence[SplitName | None] = TRAINING_FIRST) -> Files:
    """Of a folder whose files are named for their splits, only those of the first of `splits` that it has."""
    paths = source.paths
    if found := find_split_files(paths, options.version):
        if not (split := next((name for name in splits if name in found.paths), None)):
            raise InputError(f"no file of {paths[0]} is named for the {splits[0]} split; name the file itself")
        paths = found.paths[split]
        options.emit(Status(f"{split} rows: {some_of(paths, 3)}"))
        if found.others:
            options.emit(Status(f"left out, as of no split: {some_of(found.others, 5)}; to join files, list them"))
    if isinstance(source, Selection) and source.name:
        from nnctl.data.downloads import fetch

        paths = [str(fetch(source.name, options.emit))]
    weight = source.weight if isinstance(source, Data) else None
    return Files(paths, options, beside=listed(source.x) + listed(source.y) + listed(weight))


def existing(file: ArrayFile, key: str | list[str]) -> str:
    if not isinstance(key, str):
        raise InputError(f"a list of columns is for tables; give one key of an array. {file.contents()}")
    key = file.aliases.get(key, key).strip("/")
    if key not in file.shapes:
        nearest = suggest(key, file.shapes)
        hint = nearest if nearest.startswith("did") else "choose another."
        raise InputError(f"there is no array {key!r}; {hint} {file.contents()}")
    return key


def find_keys(
    file: ArrayFile,
    source: Source,
    splits: Sequence[SplitName | None],
    beside: Sequence[str | None],
    *,
    with_targets: bool,
) -> Keys:
    """The source's keys. Those it leaves out are sought in the first of `splits` that the file has.

    The arrays `beside` are neither inputs nor targets.
    """
    x, y = (existing(file, key) if key else None for key in (source.x, source.y if with_targets else None))
    if stated := x or y:
        splits = [split_of(stated)]
    taken = {key for name in beside for key in keys_of_all_splits(file, name)}
    others = {key: shape for key, shape in file.shapes.items() if key not in taken}
    shapes = next(filter(None, (of_split(others, split) for split in splits)), {})
    keys = guess_keys(shapes, x, y, with_targets=with_targets)
    if keys is None or (file.broken_links and not x):
        wanted = "inputs and the targets; name them with x and y" if with_targets else "inputs; name them with x"
        raise InputError(f"cannot tell which arrays are the {wanted}. {file.contents()}")
    return keys


def like_the_runs(file: ArrayFile, source: Source, trained_on: Source, splits: Sequence[SplitName | None]) -> Source:
    """Keys like a run's own need not be given again for another file."""
    split = next((name for name in splits if of_split(file.shapes, name)), None)
    x, y = (sibling(key, split, file.shapes) if isinstance(key, str) else None for key in (trained_on.x, trained_on.y))
    return source if source.x or source.y or not x else source.replace(x=x, y=y)


def read_arrays(files: Sequence[ArrayFile], keys: Keys, group: str | None = None) -> Samples:
    xs, ys, groups = ([file.column(existing(file, key)) for file in files] if key else [] for key in (*keys, group))
    if xs[0].dtype.kind in "SO":
        raise InputError(f"{xs[0]} holds text, but inputs must be numbers")
    for x, y in (*zip(xs, ys, strict=False), *zip(xs, groups, strict=False)):
        if x.shape[0] != y.shape[0]:
            raise InputError(
                f"{x} has {x.shape[0]} rows, but {y} has {y.shape[0]}; rows must be the first axis of both"
            )
    if other := next((x for x in xs if x.schema != xs[0].schema), None):
        raise InputError(f"{xs[0]} and {other} have different columns or categories; import their sources together")
    return Samples(
        joined(xs),
        joined(ys) if ys else None,
        keys,
        {x.identity: x.shape[0] for x in xs},
        schema=xs[0].schema,
        groups=np.unique(joined(groups)[:], return_inverse=True)[1].ravel() if groups else None,
    )


def read_source(
    files: Files, source: Source, splits: Sequence[SplitName | None], options: ReadOptions, *, with_targets: bool
) -> Samples:
    if options.data.is_series:
        return _read_steps(files, source, splits, options, with_targets=with_targets)
    if files.are_tables:
        from nnctl.data.tables.loading import read_tables  # Arrow is slow to import

        # Even where it is not wanted, a target is no input.
        return read_tables(files, listed(source.x) or None, listed(source.y), options)
    keys = find_keys(files.arrays[0], source, splits, [options.data.weight], with_targets=with_targets)
    if splits is not TRAINING_FIRST:
        return with_array_weights(read_arrays(files.arrays, keys), files.arrays, options.data.weight)
    samples = with_array_weights(read_arrays(files.arrays, keys, options.data.group), files.arrays, options.data.weight)
    return (
        replace(samples, times=_times(files.arrays, samples, name)) if (name := options.data.time_of_split) else samples
    )


def _read_steps(
    files: Files, source: Source, splits: Sequence[SplitName | None], options: ReadOptions, *, with_targets: bool
) -> Samples:
    data = options.data
    if files.are_tables:
        return table_steps(files, source, options)
    wants_y = bool(source.y) if data.forecasts else with_targets
    if data.finer_times:
        raise InputError("only a table can spread its times over several columns; name one array in data.time")
    beside = [data.weight, data.first_time, data.group, *listed(data.series)]
    return _array_steps(files.arrays, find_keys(files.arrays[0], source, splits, beside, with_targets=wants_y), options)


def _array_steps(files: Sequence[ArrayFile], keys: Keys, options: ReadOptions) -> Samples:
    def own(name: str) -> str:
        return sibling(name, split_of(keys.x), files[0].shapes) or name

    data = options.data
    samples = with_array_weights(read_arrays(files, keys, data.group and own(data.group)), files, data.weight)
    if data.series == EACH_ROW and own(EACH_ROW) not in files[0].shapes:
        return steps_of_rows(samples, options)
    samples = replace(samples, times=_times(files, samples, own(data.first_time)) if data.first_time else None)
    series = (read_arrays(files, keys._replace(y=own(name))).y for name in listed(data.series))
    return array_steps(samples, list(filter(None, series)), options)


def _times(files: Sequence[ArrayFile], samples: Samples, name: str) -> Array:
    """From a column of an imported table, or from an array of their own."""
    columns = [field.name for field in samples.schema.inputs] if samples.schema else []
    if name in columns:
        return column_of(samples.x, columns.index(name))
    times = read_arrays(files, samples.keys._replace(y=name)).y
    if times is None or times.dtype.kind not in "iuf" or math.prod(times.shape[1:]) > 1:
        raise InputError(f"{times} must hold one number a row to be its time")
    return times[:].ravel().astype(np.float64)


def _own_split(files: Sequence[ArrayFile], train: Keys, split: SplitName, options: ReadOptions) -> Samples | None:
    """The split that the training files carry themselves, under keys like the training keys."""
    having = [file for file in files if sibling(train.x, split, file.shapes)]
    if not having or split_of(train.x) not in ("train", None):
        return None
    x, y = (key and sibling(key, split, having[0].shapes) for key in train)
    if train.y and not y:
        if split == "test":  # rows that await predictions
            return None
        raise InputError(f"{x} has no targets; add them, or set validation to a share. {having[0].contents()}")
    assert x
    if options.data.is_series:
        return _array_steps(having, Keys(x, y), options)
    return with_array_weights(read_arrays(having, Keys(x, y)), having, options.data.weight)


def _stated_split(main: Files, source: Source, split: SplitName, train: Samples, options: ReadOptions) -> Samples:
    with_targets = train.y is not None
    splits = (split, None, "train", *HELD_OUT)
    files = open_files(source, options, splits) if source.paths else main
    if with_targets and bool(source.x) != bool(source.y) and not (files.are_tables or options.data.forecasts):
        raise InputError("give x and y together, or neither to inherit both")
    if not (source.x or source.y):
        source = options.data if options.data.x or files.are_tables else Source()
    ungrouped = options.data.replace(split="stratified")
    if files is main and isinstance(source.x, str) and split_of(source.x) in ("train", None):
        ungrouped = ungrouped.replace(weight=None)  # which would be that of the training rows
    options = replace(options, data=ungrouped, schema=train.schema, as_array=train.schema is None)
    samples = read_source(files, source, splits, options, with_targets=with_targets)
    if with_targets and samples.y is None:
        raise InputError(f"found no targets for {samples.x}; name them with x and y")
    return samples


def _awaits_predictions(source: Source, train: Samples, options: ReadOptions) -> bool:
    """Whether a table lacks the training table's target, as the test file of a competition does."""
    files = open_files(source, replace(options, emit=ignore))
    if not (files.are_tables and train.schema):
        return False
    wanted = [field.name for field in train.schema.targets or train.schema.inputs]
    return not set(wanted) <= set(next(files.tables(train.schema.columns)).names)


def _named_split(
    found: SplitFiles, main: Files, split: SplitName, train: Samples, options: ReadOptions
) -> Samples | None:
    """The split in the files that are named for it, beside the training files."""
    stated = {Path(path).resolve() for path in options.data.all_paths}
    if not (paths := [path for path in found.paths[split] if Path(path).resolve() not in stated]):
        return None
    source = Source(path=paths)
    samples = None
    if main.arrays:
        files = open_files(source, options)
        splits = (split, None, "train", *HELD_OUT)
        if files.arrays:
            source = like_the_runs(files.arrays[0], source, Source(x=train.keys.x, y=train.keys.y), splits)
        samples = read_source(files, source, splits, options, with_targets=train.y is not None)
        if train.y is not None and samples.y is None:
            samples = None
    elif split != "test" or not _awaits_predictions(source, train, options):
        try:
            samples = _stated_split(main, source, split, train, options)
        except InputError as error:
            if split != "test" or not str(error).startswith("no row of"):
                raise
    if samples:
        options.emit(Status(f"{split} rows: {some_of(paths, 3)}"))
    elif split == "test":
        options.emit(Status(f"{some_of(paths, 3)} has no targets, so it is no test split; `nnctl predict` takes it"))
    else:
        raise InputError(f"{paths[0]} has no targets; add them, or set validation to a share")
    return samples


def open_splits(options: ReadOptions, *, with_targets: bool) -> tuple[dict[SplitName, Samples], Data]:
    """Each split that has rows of its own, and the settings with what the files decided spelt out."""
    data, at = options.data, KeyPath(("data", "path"))
    try:
        files, at = open_files(data, options), ("data",)
        train = read_source(files, data, TRAINING_FIRST, options, with_targets=with_targets or bool(data.classes))
        if data.weight and train.weights is None:
            at = ("data", "weight")
            raise _no_weights(files, train, data.weight)
        by_split: dict[SplitName, Samples] = {
            "train": train.only(data.classes, with_targets=with_targets, all_present=True)
        }
        found = find_split_files(data.paths, options.version)
        settled = data.replace(window=train.timeline.window) if train.timeline else data
        options = replace(options, data=settled)
        if train.schema and (column := train.schema.image_column):
            from nnctl.data.readers.images import settled_for  # Pillow is slow to import

            settled = settled.replace(image=settled_for(column.cells, options))
        if files.arrays:
            settled = settled.replace(image=getattr(files.arrays[0], "settings", data.image))
            options = replace(options, data=settled)
            if not files.arrays[0].aliases:  # where keys name files, they must stay as they are
                settled = settled.replace(x=train.keys.x, y=train.keys.y)
        for split in HELD_OUT:
            at, stated = ("data", split), getattr(data, split)
            if isinstance(stated, Source):
                samples: Samples | None = _stated_split(files, stated, split, train, options)
            elif stated is None and found and split in found.paths:
                samples = _named_split(found, files, split, train, options)
            else:
                samples = _own_split(files.arrays, train.keys, split, options) if stated is None else None
            if samples:
                _check_against(samples, by_split)
                if data.weight and samples.weights is None:
                    options.emit(Notice(unweighted_notice(samples, data.weight)))
                by_split[split] = samples.only(data.classes, with_targets=with_targets)
                if settled.x == train.keys.x and (stated or not found):
                    stated = _with_keys(stated, samples, files)
            settled = settled.replace(**{split: DEFAULT_SHARES[split] if stated is None and not samples else stated})
    except InputError as error:
        raise InputError(str(error), at) from None
    return by_split, settled


def _no_weights(files: Files, train: Samples, name: str) -> InputError:
    if files.are_tables:
        return InputError(f"{train.x} has no column {name!r}; {suggest(name, next(files.tables()).names[:200])}")
    if train.schema and name in train.schema.columns:
        cure = f"import it with `--set data.weight={name}`, and set data.weight to `weight`"
        return InputError(f"{train.x} is an imported table that has no array {name!r}; {cure}")
    return InputError(f"there is no array {name!r} of weights for {train.x}. {files.arrays[0].contents()}")


def _with_keys(stated: Source | None, samples: Samples, main: Files) -> Source | None:
    """Once the main keys are spelt out a split would inherit them, so it needs its own spelt out too."""
    is_in_arrays = samples.keys.x != str(samples.x)
    if stated is None:
        is_everywhere = all(samples.keys.x in file.shapes for file in main.arrays)
        return Source(x=samples.keys.x, y=samples.keys.y) if is_everywhere else None
    return stated.replace(x=samples.keys.x, y=samples.keys.y) if is_in_arrays and not stated.x else stated


def _check_against(samples: Samples, earlier: dict[SplitName, Samples]) -> None:
    for name, other in earlier.items():
        if samples.parts.keys() & other.parts.keys():
            raise InputError(f"these are the same rows as the {name} split, {other.x}; name other keys or another file")
