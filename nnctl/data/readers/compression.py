"""Reading through gzip, bzip2, xz and zip."""

import bz2
import gzip
import lzma
import re
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO, Any

from nnctl.errors import InputError

ZIP = (b"PK\x03\x04", b"PK\x05\x06")  # the second has no members
DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2|xz|zip)$", re.IGNORECASE)
DOCUMENTATION = re.compile(r"(readme|licen[cs]e|citation)(\.\w+)?|.*\.(md|names|pdf)", re.IGNORECASE)


def zip_members(archive: zipfile.ZipFile) -> list[str]:
    """Its files, without hidden ones, or the documentation that comes with data."""
    files = [member.filename for member in archive.infolist() if not member.is_dir()]
    visible = [
        name for name in files if not any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(name).parts)
    ]
    return [name for name in visible if not DOCUMENTATION.fullmatch(PurePosixPath(name).name)] or visible


def _only_member(path: Path) -> IO[bytes] | None:
    """None for an archive that is a format in itself, such as NPZ, or that holds several files."""
    with zipfile.ZipFile(path) as archive:
        members = zip_members(archive)
        if len(members) != 1 or members[0].endswith(".npy"):
            return None
        try:
            return archive.open(members[0])  # which keeps the file open
        except RuntimeError as error:  # a password, or a rare method of compression
            raise InputError(f"cannot unpack {path} ({error}); unpack it first") from None


def decompressed(path: Path) -> IO[bytes] | None:
    """None where the file is not compressed."""
    with path.open("rb") as file:
        start = file.read(16)
    if start.startswith(ZIP):
        return _only_member(path)
    return next((open_file(path) for magic, open_file in DECOMPRESSORS.items() if re.match(magic, start)), None)


def unpacked(path: Path) -> IO[bytes]:
    """The file's content, whether it is compressed or not."""
    return decompressed(path) or path.open("rb")


def is_compressed(start: bytes) -> bool:
    return start.startswith(ZIP) or any(re.match(magic, start) for magic in DECOMPRESSORS)
