"""From paths and keys, stated or not, to the columns of each split."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from nnctl.core.arrays import Array
from nnctl.data.arrangement import Arranged
from nnctl.data.columns import Column, Joined
from nnctl.data.downloads import fetch
from nnctl.data.hdf5 import Hdf5Column, Hdf5File
from nnctl.data.keys import Keys, guess_keys, of_split, sibling, split_of
from nnctl.data.labels import rows_of_classes
from nnctl.data.settings import HELD_OUT, Data, SplitName
from nnctl.errors import InputError, KeyPath
from nnctl.events import Listener
from nnctl.origins import Selection, Source
from nnctl.settings import suggest

TRAINING_FIRST: tuple[SplitName | None, ...] = ("train", None, *HELD_OUT)
DEFAULT_SHARES: dict[SplitName, float] = {"validation": 0.1, "test": 0.0}


@dataclass(frozen=True)
class Table:
    """Inputs and targets with the same rows."""

    x: Column
    y: Column | None
    keys: Keys
    parts: dict[int, int]  # the identity and length of each stored array behind x
    keep: Array | None = None

    def only(self, classes: Sequence[str] | None, *, with_targets: bool, all_present: bool = False) -> Self:
        """With just the rows of these classes, if any are listed."""
        if classes and self.y is None:
            raise InputError(f"`classes` picks rows by their labels, but {self.x} has none; name them with y")
        keep = rows_of_classes(self.y, classes, all_present=all_present) if classes and self.y else None
        return replace(self, keep=keep, y=self.y if with_targets else None)

    def arranged(self, data: Data) -> Self:
        """With its rows in height, width, channel order."""
        x, y, channels_first = self.x, self.y, data.layout == "channels_first"
        if channels_first and y is not None and len(y.shape) == len(x.shape) > 2:  # targets that are images too
            y = Arranged(y, y.shape[1:], channels_first=True)
        if channels_first or data.shape:
            x = Arranged(x, tuple(data.shape or x.shape[1:]), channels_first=channels_first)
        return replace(self, x=x, y=y)


def open_files(patterns: Sequence[str]) -> list[Hdf5File]:
    paths: dict[Path, Path] = {}
    for pattern in patterns:
        is_glob = glob.escape(pattern) != pattern and not Path(pattern).exists()
        matches = sorted(glob.glob(pattern, recursive=True)) if is_glob else [pattern]  # noqa: PTH207
        if not matches:
            raise InputError(f"no file matches {pattern}")
        for match in map(Path, matches):
            if paths.setdefault(match.resolve(), match) is not match:
                raise InputError(f"{match} is listed twice")
    return [Hdf5File(path) for path in paths.values()]


def _existing(file: Hdf5File, key: str) -> str:
    key = key.strip("/")
    if key not in file.shapes:
        nearest = suggest(key, file.shapes)
        hint = nearest if nearest.startswith("did") else "choose another."
        raise InputError(f"there is no array {key!r}; {hint} {file.contents()}")
    return key


def find_keys(file: Hdf5File, source: Source, splits: Sequence[SplitName | None], *, with_targets: bool) -> Keys:
    """The source's keys. Those it leaves out are sought in the first of `splits` that the file has."""
    x, y = (key and _existing(file, key) for key in (source.x, source.y if with_targets else None))
    if stated := x or y:
        splits = [split_of(stated)]
    shapes = next(filter(None, (of_split(file.shapes, split) for split in splits)), {})
    keys = guess_keys(shapes, x, y, with_targets=with_targets)
    if keys is None or (file.broken_keys and not x):
        wanted = (
            "the inputs and the targets; name them with x and y" if with_targets else "the inputs; name them with x"
        )
        raise InputError(f"cannot tell which arrays are {wanted}. {file.contents()}")
    return keys


def _joined(columns: Sequence[Hdf5Column]) -> Column:
    for column in columns[1:]:
        first = columns[0]
        if column.shape[1:] != first.shape[1:] or (column.dtype.kind in "SO") != (first.dtype.kind in "SO"):
            raise InputError(
                f"cannot join {first}, {first.shape} of {first.dtype}, and {column}, {column.shape} of {column.dtype}"
            )
    return Joined(columns) if len(columns) > 1 else columns[0]


def read_table(files: Sequence[Hdf5File], keys: Keys) -> Table:
    xs = [file.column(_existing(file, keys.x)) for file in files]
    ys = [file.column(_existing(file, keys.y)) for file in files] if keys.y else []
    if xs[0].dtype.kind in "SO":
        raise InputError(f"{xs[0]} holds text, but inputs must be numbers")
    for x, y in zip(xs, ys, strict=False):
        if x.shape[0] != y.shape[0]:
            raise InputError(
                f"{x} has {x.shape[0]} rows, but {y} has {y.shape[0]}; rows must be the first axis of both"
            )
    return Table(_joined(xs), _joined(ys) if ys else None, keys, {x.identity: x.shape[0] for x in xs})


def _own_split(files: Sequence[Hdf5File], train: Keys, split: SplitName) -> Table | None:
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
    return read_table(having, Keys(x, y))


def _stated_split(data: Data, main: Sequence[Hdf5File], source: Source, split: SplitName, train: Table) -> Table:
    with_targets = train.y is not None
    if with_targets and bool(source.x) != bool(source.y):
        raise InputError("give x and y together, or neither to inherit both")
    files = open_files(source.paths) if source.paths else main
    keys = source if source.x else data
    if not keys.x:
        keys = Source()
    table = read_table(files, find_keys(files[0], keys, (split, None, "train", *HELD_OUT), with_targets=with_targets))
    if with_targets and table.y is None:
        raise InputError(f"found no targets for {table.x}. {files[0].contents()}")
    return table


def paths_of(data: Selection, emit: Listener) -> list[str]:
    return [str(fetch(data.name, emit))] if data.name else data.paths


def open_splits(data: Data, emit: Listener, *, with_targets: bool) -> tuple[dict[SplitName, Table], Data]:
    """Each split that has rows of its own, and the settings with every key and share spelt out."""
    at: KeyPath = ("data", "path")
    reads_labels = with_targets or bool(data.classes)
    try:
        files = open_files(paths_of(data, emit))
        at = ("data",)
        train = read_table(files, find_keys(files[0], data, TRAINING_FIRST, with_targets=reads_labels))
        tables: dict[SplitName, Table] = {
            "train": train.only(data.classes, with_targets=with_targets, all_present=True)
        }
        settled = data.replace(x=train.keys.x, y=train.keys.y)
        for split in HELD_OUT:
            at, stated = ("data", split), getattr(data, split)
            if isinstance(stated, Source):
                table: Table | None = _stated_split(data, files, stated, split, train)
            else:
                table = _own_split(files, train.keys, split) if stated is None else None
            if table:
                _check_against(table, tables)
                tables[split] = table.only(data.classes, with_targets=with_targets)
                if stated or all(table.keys.x in file.shapes for file in files):
                    stated = (stated or Source()).replace(x=table.keys.x, y=table.keys.y)
            settled = settled.replace(**{split: DEFAULT_SHARES[split] if stated is None and not table else stated})
    except InputError as error:
        raise InputError(str(error), at) from None
    return tables, settled


def _check_against(table: Table, earlier: dict[SplitName, Table]) -> None:
    for name, other in earlier.items():
        if table.parts.keys() & other.parts.keys():
            raise InputError(f"these are the same rows as the {name} split, {other.x}; name other keys or another file")
