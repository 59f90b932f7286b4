"""A folder or a glob whose files are named for their splits, such as train.csv and test.csv."""

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path

from nnctl.data.keys import SPLIT_WORDS
from nnctl.data.readers.compression import COMPRESSION_SUFFIX
from nnctl.data.readers.paths import BOOKKEEPING, DATA_NAMES, DOUBTFUL_NAMES, IMAGE_SUFFIXES, exists, expand, in_order
from nnctl.data.settings import SplitName

# These are keyed by their names, so that several of them are one file with splits of its own.
SINGLE_ARRAY = re.compile(r".*(\.npy|idx\d-\w+)(\.\w+)?")


@dataclass(frozen=True)
class SplitFiles:
    paths: dict[SplitName, list[str]]
    others: list[str]  # data files of no split


def _split_named(name: str) -> SplitName | None:
    """By the last word that names one, so that test_scores_train.csv is for training."""
    if "=" in name:  # a partition of one table
        return None
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)


def _entries(pattern: str, version: int) -> list[Path]:
    """The data files and the folders in a folder, or among a glob's matches."""
    is_path = exists(pattern)
    if is_path and Path(pattern).is_dir():
        found = [path for path in Path(pattern).iterdir() if not path.name.startswith((".", "_"))]
        is_data = DATA_NAMES if any(DATA_NAMES.fullmatch(path.name) for path in found) else DOUBTFUL_NAMES
        found = [path for path in found if path.is_dir() or is_data.fullmatch(path.name)]
        unpacked = set(found)
        found = [
            path for path in found if not (COMPRESSION_SUFFIX.search(path.name) and path.with_suffix("") in unpacked)
        ]
    else:
        found = [] if is_path else [Path(each) for each in glob.glob(pattern, recursive=True)]  # noqa: PTH207
        if "**" in pattern:  # which matches folders, and also what is in them
            found = [path for path in found if path.is_file()]
    return in_order((path for path in found if not BOOKKEEPING.fullmatch(path.name)), version)


def _holds_data_files(folder: Path) -> bool:
    return any(path.is_file() for path in expand([str(folder)]))


def find_split_files(patterns: list[str], version: int) -> SplitFiles | None:
    """None where the files are to be joined: in a list, under names of no split, or for a run of format 1."""
    if version == 1 or len(patterns) != 1 or not (entries := _entries(patterns[0], version)):
        return None
    root = os.path.commonpath([path.parent for path in entries])
    splits = {
        path: next(filter(None, map(_split_named, reversed(path.relative_to(root).parts))), None) for path in entries
    }
    if not any(splits.values()) or len(set(splits.values())) == 1:
        return None
    image_folders = [path for path in entries if path.is_dir() and not _holds_data_files(path)]
    if len(image_folders) > 1 or any(splits[path] for path in image_folders):
        return None
    entries = [path for path in entries if path not in image_folders]
    if all(SINGLE_ARRAY.fullmatch(path.name) and _split_named(path.name) == splits[path] for path in entries):
        return None
    if any(path.suffix.lower() in IMAGE_SUFFIXES for path in entries):
        return None
    has_train = "train" in splits.values()
    paths: dict[SplitName, list[str]] = {}
    others = []
    for path in entries:
        is_submission = "submission" in path.name.lower()
        if split := None if is_submission else splits[path] or (None if has_train else "train"):
            paths.setdefault(split, []).append(str(path))
        else:
            others.append(str(path))
    return SplitFiles(paths, others) if "train" in paths else None
