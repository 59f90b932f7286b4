"""The files that a path or a glob stands for."""

import errno
import glob
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

from nnctl.data.readers.base import READER_VERSION
from nnctl.data.readers.compression import COMPRESSION_SUFFIX
from nnctl.errors import InputError

FORMAT_1_NAMES = re.compile(r".*(\.(h5|hdf5|npy|npz|mat|parquet|csv|tsv|jsonl)|idx\d-\w+)(\.gz)?")
DATA_NAMES = re.compile(
    r".*(\.(h5|hdf5|nc4?|npy|npz|mat|parquet|pq|feather|arrow|orc|csv|tsv|jsonl|ndjson|xls[xmb]?|ods|arff"
    r"|libsvm|svmlight|svm)|idx\d-\w+)(\.(gz|bz2|xz|zip))?",
    re.IGNORECASE,
)
# Beside other data, these are its metadata, or the archive that it came in.
DOUBTFUL_NAMES = re.compile(r".*\.(json(\.(gz|bz2|xz))?|zip)", re.IGNORECASE)
# What Excel, Spark and Hadoop leave beside data.
BOOKKEEPING = re.compile(r"~\$.*|_SUCCESS|_(common_)?metadata|_(started|committed)_\d+|.*\.crc")
PARTITION_SUFFIXES = {".parquet", ".parq", ".pq", ".feather", ".arrow", ".orc", ""}
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif"}
IMAGE_SUFFIXES |= {".pgm", ".ppm", ".pbm"}


@cache
def _natural() -> Callable[[str], Any]:
    from natsort import natsort_keygen

    return lru_cache(1024)(natsort_keygen())  # the same folders and suffixes come again and again


def _natural_key(path: Path) -> list[Any]:
    return list(map(_natural(), (*path.parts[:-1], path.stem, path.suffix)))


def in_order(paths: Iterable[Path], version: int) -> list[Path]:
    """Natural order, in which 2 comes before 10. The rows of a run of format 1 are in alphabetical order."""
    ordered = sorted(paths)
    return ordered if version == 1 or len(ordered) < 2 else sorted(ordered, key=_natural_key)


def undo_shell_order(arguments: Sequence[str]) -> list[str]:
    """A shell expands x_*.npy as x_0, x_1, x_10, x_11, x_2. Such a stretch of arguments is put in natural order."""
    ordered: list[str] = []
    for _, alike in groupby(arguments, lambda argument: re.sub(r"\d+", "0", argument)):
        names = list(alike)
        # Shells differ in whether punctuation counts.
        is_expanded = len(names) > 2 and names in (sorted(names), sorted(names, key=partial(re.sub, r"[\W_]", "")))
        ordered += sorted(names, key=lambda name: _natural_key(Path(name))) if is_expanded else names
    return ordered


def _is_hidden(path: Path) -> bool:
    return path.name.startswith((".", "_", "~$"))


def _partition_files(folder: Path) -> list[Path]:
    """Those below folders like `year=2024`, as Hive, Spark and pyarrow write them."""
    entries = [path for path in folder.iterdir() if not _is_hidden(path)]
    nested = [file for path in entries if path.is_dir() and "=" in path.name for file in _partition_files(path)]
    return nested + [path for path in entries if path.is_file() and path.suffix.lower() in PARTITION_SUFFIXES]


def _data_files(folder: Path, version: int) -> list[Path]:
    """Those of a folder that has no subfolders but partitions; any other holds images."""
    entries = [path for path in folder.iterdir() if not _is_hidden(path)]
    if version > 1 and (folder / "_delta_log").is_dir():
        raise InputError(f"{folder} is a Delta Lake table, whose files also hold deleted rows; export it as Parquet")
    subfolders = [path for path in entries if path.is_dir()]
    if version > 1 and subfolders and all("=" in path.name for path in subfolders):
        return in_order(_partition_files(folder), version)
    if subfolders or any(path.suffix.lower() in (".png", ".jpg") for path in entries):
        return []
    if version == 1:
        return sorted(path for path in entries if FORMAT_1_NAMES.fullmatch(path.name))
    if found := [path for path in entries if DATA_NAMES.fullmatch(path.name)]:
        names = {path.name for path in found}
        is_copy = {path: COMPRESSION_SUFFIX.search(path.name) and path.stem in names for path in found}
        return in_order((path for path in found if not is_copy[path]), version)
    if any(path.suffix.lower() in IMAGE_SUFFIXES for path in entries):
        return []
    is_partition = "=" in folder.name  # whose files Hive gives no suffix
    found = [path for path in entries if DOUBTFUL_NAMES.fullmatch(path.name) or (is_partition and not path.suffix)]
    return in_order(found, version)


def exists(pattern: str) -> bool:
    """Whether it is a path as it stands. One that cannot be looked up is refused."""
    try:
        return Path(pattern).exists()
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise InputError(f"cannot read {pattern}: {error.strerror}") from None
        raise InputError(
            f"the path that begins {pattern[:40]!r} is too long to name a file; "
            "if it is the data itself, write that to a file and give the file's path"
        ) from None


def _matches(pattern: str, version: int) -> list[Path]:
    if exists(pattern):
        return [Path(pattern)]
    if glob.escape(pattern) == pattern:
        raise InputError(f"{pattern} does not exist")
    found = [Path(each) for each in sorted(glob.glob(pattern, recursive=True))]  # noqa: PTH207
    found = [path for path in found if not BOOKKEEPING.fullmatch(path.name) and "_temporary" not in path.parts]
    if "**" in pattern:  # which matches folders, and also what is in them
        found = [path for path in found if not path.is_dir()] or found
    if not found:
        raise InputError(f"no file matches {pattern}")
    return found if version == 1 else in_order(found, version)


def expand(patterns: Sequence[str], version: int = READER_VERSION) -> list[Path]:
    """The patterns keep their order."""
    paths: dict[Path, Path] = {}
    for match in (match for pattern in patterns for match in _matches(pattern, version)):
        for path in (match.is_dir() and _data_files(match, version)) or [match]:
            if paths.setdefault(path.resolve(), path) is not path:
                raise InputError(f"{path} is listed twice")
    return list(paths.values())
