"""The files that a path or a glob stands for."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from nnctl.errors import InputError

DATA_NAMES = re.compile(r".*(\.(h5|hdf5|npy|npz|mat|parquet|csv|tsv|jsonl)|idx\d-\w+)(\.gz)?$")


def _data_files(folder: Path) -> list[Path]:
    """Those of a folder that has no subfolders; one that has holds images."""
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "_")))
    if any(path.is_dir() or path.suffix.lower() in (".png", ".jpg") for path in entries):
        return []
    return [path for path in entries if DATA_NAMES.match(path.name)]


def expand(patterns: Sequence[str]) -> list[Path]:
    paths: dict[Path, Path] = {}
    for pattern in patterns:
        is_glob = glob.escape(pattern) != pattern and not Path(pattern).exists()
        matches = [Path(each) for each in (sorted(glob.glob(pattern, recursive=True)) if is_glob else [pattern])]  # noqa: PTH207
        if not (matches and matches[0].exists()):
            raise InputError(f"no file matches {pattern}" if is_glob else f"{pattern} does not exist")
        for path in (each for match in matches for each in (match.is_dir() and _data_files(match)) or [match]):
            if paths.setdefault(path.resolve(), path) is not path:
                raise InputError(f"{path} is listed twice")
    return list(paths.values())
