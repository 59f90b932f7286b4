"""The files that a path or a glob stands for."""

import glob
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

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
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif"}
IMAGE_SUFFIXES |= {".pgm", ".ppm", ".pbm"}


def in_order(paths: Iterable[Path], version: int) -> list[Path]:
    """Natural order, in which 2 comes before 10. The rows of a run of format 1 are in alphabetical order."""
    ordered = sorted(paths)
    if version == 1 or len(ordered) < 2:
        return ordered
    from natsort import natsort_keygen

    natural = natsort_keygen()
    return sorted(ordered, key=lambda path: natural((*path.parent.parts, path.stem, path.suffix)))


def _data_files(folder: Path, version: int) -> list[Path]:
    """Those of a folder that has no subfolders; one that has holds images."""
    entries = [path for path in folder.iterdir() if not path.name.startswith((".", "_", "~$"))]
    if any(path.is_dir() or path.suffix.lower() in (".png", ".jpg") for path in entries):
        return []
    if version == 1:
        return sorted(path for path in entries if FORMAT_1_NAMES.fullmatch(path.name))
    if found := [path for path in entries if DATA_NAMES.fullmatch(path.name)]:
        names = {path.name for path in found}
        is_copy = {path: COMPRESSION_SUFFIX.search(path.name) and path.stem in names for path in found}
        return in_order((path for path in found if not is_copy[path]), version)
    if any(path.suffix.lower() in IMAGE_SUFFIXES for path in entries):
        return []
    return in_order((path for path in entries if DOUBTFUL_NAMES.fullmatch(path.name)), version)


def _matches(pattern: str, version: int) -> list[Path]:
    if Path(pattern).exists():
        return [Path(pattern)]
    if glob.escape(pattern) == pattern:
        raise InputError(f"{pattern} does not exist")
    found = [Path(each) for each in sorted(glob.glob(pattern, recursive=True))]  # noqa: PTH207
    found = [path for path in found if not BOOKKEEPING.fullmatch(path.name)]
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
