"""Telling what a file is, by its content."""

import re
from pathlib import Path

from nnctl.data.readers.arrays import NPY, is_idx
from nnctl.data.readers.base import GZIP, reporting, unpacked
from nnctl.errors import InputError

HDF5 = b"\x89HDF\r\n\x1a\n"
SNIFFED_BYTES = 4096 + len(HDF5)  # HDF5 may begin after a block of the user's own
KINDS = {
    "array": re.escape(NPY),
    "mat": rb"MATLAB 5",
    "parquet": rb"PAR1",
    "image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|....ftypavi|BM....\0\0\0\0|P[1-6]\s+[#\d]",
    "json": rb"(\xef\xbb\xbf|\xff\xfe)?\s*(\{\0?\s*[\"}\0]|\[\s*[-\d\[{])",
}
LOOKALIKES = {
    rb"version https://git-lfs": "a Git LFS pointer; run `git lfs pull` to get the data",
    rb"(?i)\s*(<!doctype html|<html|<\?xml)": "a web page; download the raw file instead",
    rb"\xd0\xcf\x11\xe0|PK\x03\x04.*(xl/|\[Content_Types\]|opendocument)": "a spreadsheet; save it as CSV",
    rb"\x80[\x02-\x05]": "a Python pickle, which is never loaded; save its arrays as NPZ or HDF5",
    rb"BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|PK\x03\x04(?!.*\.npy)": "an archive; unpack it first",
}
# Files of one family can be joined.
FAMILIES = dict.fromkeys(("text", "json", "parquet"), "table") | dict.fromkeys(("hdf5", "npz", "mat"), "named")
BINARY_SUFFIXES = (".h5", ".hdf5", ".hdf", ".npy", ".npz", ".mat", ".parquet")


def kind_by_start(start: bytes, name: object) -> str:
    if any(start.startswith(HDF5, offset) for offset in (0, 512, 1024, 2048, 4096)):
        return "hdf5"
    for pattern, meaning in LOOKALIKES.items():
        if re.match(pattern, start, re.DOTALL):
            raise InputError(f"{name} is not a data file but {meaning}")
    if is_idx(start) or start.startswith(b"PK\x03\x04"):
        return "array" if is_idx(start) else "npz"
    return next((kind for kind, pattern in KINDS.items() if re.match(pattern, start, re.DOTALL)), "text")


def kind_of(path: Path) -> str:
    if path.is_dir():
        return "image"
    with reporting(path), unpacked(path) as stream, path.open("rb") as raw:
        start, is_packed = stream.read(SNIFFED_BYTES), raw.read(2) == GZIP
    kind = kind_by_start(start, path)
    if not start or (kind in ("text", "json") and path.suffix.lower() in BINARY_SUFFIXES):
        raise InputError(f"{path} is {f'not the {path.suffix} file that its name says' if start else 'empty'}")
    if is_packed and kind not in ("text", "json", "array"):
        raise InputError(f"{path} is gzipped; unpack it first")
    return kind
