"""Which split and which class each image of a folder is in, going by the folders above it."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from nnctl.data.keys import SPLIT_WORDS
from nnctl.data.readers.base import file_identity
from nnctl.data.readers.paths import IMAGE_SUFFIXES, in_order
from nnctl.data.settings import SplitName
from nnctl.errors import InputError
from nnctl.events import Listener, Notice
from nnctl.wording import counted, some_of

Places = Mapping[Path, tuple[str, ...]]  # for each image, the folders above it, from the top down

FOLDER_WORDS: dict[str, SplitName] = {
    **SPLIT_WORDS,
    "eval": "validation",
    "evaluation": "validation",
    "holdout": "test",
}
UNREAD_SUFFIXES = {".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"}  # of phones and cameras
UNLABELLED = re.compile(r"(?<![a-z])(pred|predict(ions?)?|unlabell?ed|inference)(?![a-z])", re.IGNORECASE)


class Example(NamedTuple):
    path: Path
    split: SplitName | None
    label: str | None


class Folder(NamedTuple):
    examples: list[Example]
    doubt: str | None = None  # why its classes cannot be told


def _visible_files(folder: Path) -> list[Path]:
    found, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        is_new = file_identity(parent) not in seen
        seen.add(file_identity(parent))
        folders[:] = [name for name in folders if is_new and not name.startswith((".", "__MACOSX"))]
        found += [Path(parent, name) for name in files if is_new and not name.startswith(".")]
    return found


def _parse(name: str) -> tuple[SplitName | None, tuple[str, ...]]:
    """The split that a folder's name speaks of, and its other words: `seg_train` is ("train", ("seg",))."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?=(set|data|images|imgs)\b)", " ", name).lower()
    words = re.findall(r"[a-z]+|\d+", spaced)
    splits = [FOLDER_WORDS[word] for word in words if word in FOLDER_WORDS]
    return next(iter(splits), None), tuple(word for word in words if word not in FOLDER_WORDS)


def _subfolders(places: Places) -> dict[str, set[str]]:
    """Of each top folder."""
    subfolders: dict[str, set[str]] = {}
    for place in filter(None, set(places.values())):
        subfolders.setdefault(place[0], set()).update(place[1:2])
    return subfolders


def _exact_splits(places: Places) -> dict[str, SplitName]:
    """Beside `bus` and `car`, `train` is a class."""
    named = {top: SPLIT_WORDS.get(top.lower()) for top in _subfolders(places)}
    found = set(named.values())
    are_splits = "train" in found and (None not in found or len(found) > 2)
    return {top: split for top, split in named.items() if split and are_splits}


def _splits(places: Places) -> dict[str, SplitName]:
    """The top folders that are splits. `bullet_train` and `test_tube` are classes, unless they hold folders."""
    subfolders = _subfolders(places)
    named = {top: split for top in subfolders if (split := _parse(top)[0])}
    others = [top for top in subfolders if top not in named and not UNLABELLED.search(top)]
    hold_folders = any(subfolders[top] for top in named)
    are_named_alike = len({_parse(top)[1] for top in named}) == 1
    are_several = len(set(named.values())) > 1 and (are_named_alike or (hold_folders and not others))
    is_lone = "train" in named.values() and not others and any(len(subfolders[top]) > 1 for top in named)
    return named if are_several or is_lone or _exact_splits(places) else {}


def _below(places: Places) -> Places:
    return {path: place[1:] for path, place in places.items()}


def _wrapper(places: Places) -> str | None:
    """The one top folder that holds them all, if there is one."""
    tops = {place[:1] for place in places.values()}
    return next(iter(tops.pop()), None) if len(tops) == 1 else None


def _with_splits_on_top(places: Places) -> Places:
    """Splits may lie in a folder that an archive made, or within each class."""
    inner = places
    while not _splits(inner) and _wrapper(inner):
        inner = _below(inner)
    swapped = {path: (*place[1:2], *place[:1], *place[2:]) for path, place in inner.items()}
    is_within_classes = all(len(place) > 1 and _parse(place[1])[0] for place in inner.values())
    return inner if _splits(inner) else swapped if is_within_classes and _splits(swapped) else places


def _unwrapped(places: Places, top: str, classes: set[str]) -> Places:
    """One split's images, without a folder that only holds them all, as in seg_train/seg_train/cat."""
    while (wrapper := _wrapper(places)) and wrapper not in classes:
        if wrapper != top and not all(len(place) > 1 for place in places.values()):
            break
        places = _below(places)
    return places


def _by_split(places: Places, splits: Mapping[str, SplitName], emit: Listener, version: int) -> list[Example]:
    by_top: dict[str, dict[Path, tuple[str, ...]]] = {}
    for path, place in places.items():
        by_top.setdefault(next(iter(place), ""), {})[path] = place[1:]
    examples: list[Example] = []
    for top in sorted(by_top, key=lambda top: splits.get(top) != "train"):
        first = next(iter(by_top[top]))
        if top in splits:
            classes = {example.label or "" for example in examples}
            within = by_top[top] if version == 1 else _unwrapped(by_top[top], top, classes)
            examples += [Example(path, splits[top], next(iter(place), None)) for path, place in within.items()]
        elif UNLABELLED.search(top):
            emit(Notice(f"skipped {len(by_top[top]):,} images that are in no split, such as {first}"))
        else:
            raise InputError(f"{first} is in none of the train, validation and test folders beside it; move it")
    return examples


def _doubt(folder: Path, places: Places) -> str | None:
    """Folders that hold the same subfolders are sites, years or batches rather than classes."""
    subfolders = _subfolders(places)
    counts = Counter(name for names in subfolders.values() for name in names)
    shared = sorted(name for name, count in counts.items() if count > max(1, len(subfolders) / 2))
    if len(shared) < 2:
        return None
    return (
        f"the folders of {folder} ({some_of(sorted(subfolders), 4)}) hold the same subfolders ({some_of(shared, 4)}), "
        f"so they are not taken for classes; to join them with those subfolders as classes, give '{folder}/*/' as the "
        "path. Splits are called train, validation and test, and a class's folder may hold its images directly"
    )


def _on_skipped(files: set[Path]) -> Iterator[str]:
    if photographs := {path for path in files if path.suffix.lower() in UNREAD_SUFFIXES}:
        count = counted(len(photographs), "photograph")
        yield f"skipped {count} in a format that nnctl cannot read, such as {min(photographs)}; convert those to JPEG"
    if others := files - photographs:
        yield f"skipped {len(others):,} files that are not images, such as {min(others)}"


def read_folder(folder: Path, emit: Listener, version: int, *, with_splits: bool) -> Folder:
    files = _visible_files(folder)
    images = in_order((path for path in files if path.suffix.lower() in IMAGE_SUFFIXES), version)
    if images and (others := set(files) - set(images)):
        for notice in _on_skipped(others):
            emit(Notice(notice))
    places: Places = {path: path.parts[len(folder.parts) : -1] for path in images}
    if with_splits:
        arranged = places if version == 1 else _with_splits_on_top(places)
        if splits := _exact_splits(arranged) if version == 1 else _splits(arranged):
            return Folder(_by_split(arranged, splits, emit, version))
    examples = [Example(path, None, next(iter(place), None)) for path, place in places.items()]
    return Folder(examples, None if version == 1 else _doubt(folder, places))
