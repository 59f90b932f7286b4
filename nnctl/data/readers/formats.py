"""Telling what a file is, by its content."""

import json
import re
import zipfile
from pathlib import Path

from nnctl.data.readers import unsupported
from nnctl.data.readers.arrays import NPY, SPARSE_MEMBERS, is_idx
from nnctl.data.readers.compression import COMPRESSION_SUFFIX, ZIP, zip_members
from nnctl.data.readers.unsupported import Unsupported
from nnctl.errors import InputError
from nnctl.wording import some_of

HDF5 = b"\x89HDF\r\n\x1a\n"
HDF5_OFFSETS = (0, *(512 << doubling for doubling in range(7)))  # it may begin after a block of the user's own
OLE = b"\xd0\xcf\x11\xe0"  # the container of old Office files
SNIFFED_BYTES = 1 << 16
CONTROL = re.compile(r"[\0-\x08\x0e-\x19\x1c-\x1f]")

BINARY_KINDS = {
    "array": re.escape(NPY),
    "mat": rb"MATLAB 5",
    "netcdf": rb"CDF[\1\2]",
    "parquet": rb"PAR1",
    "feather": rb"ARROW1",
    "arrow stream": rb"\xff\xff\xff\xff..[\0-\x7f]\0\x10\0\0\0",
    "orc": rb"ORC[^\w ,;]",
    "image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II[*+]\0|MM\0[*+]|RIFF.{4}WEBP|.{4}ftypavi|BM.{4}\0{4}|P[4-6]\s+[#\d]",
}
COMMENTS = re.compile(r"(\s*(#|//|%|```).*)*+\s*")
JSON_OBJECT = r'\{\s*("(\\.|[^"\\])*+("\s*:|"?\s*\Z)|\}\s*?$)'
JSON_LINE = re.compile(r'\{\s*"[^"]+"\s*:[^\t]*\}')
JSON_LIST = r'\[([-+\d\s,.eE]|"(\\.|[^"\\])*+"?|null|true|false|NaN|Infinity)*+'
TEXT_KINDS = {
    # A header may begin with a bracket too, as in `[kg],[m]` or `{id},name`.
    "json": rf"{JSON_OBJECT}|\[\s*({JSON_OBJECT}|(\[\s*)*{JSON_LIST}(\]|\Z))|{JSON_LIST}(\]\s*?$|\w*\Z)",
    "arff": r"(?i)@relation\s",
    "image": r"P[1-6]\s+(#.*\s+)*\d+ +\d+\s",
}
NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
SVMLIGHT_LINE = re.compile(rf"({NUMBER}(,\d+)*)?([ \t]+qid:\d+)?([ \t]+\d+:({NUMBER}|nan))*+\s*(#.*)?")
CLOCK_LINE = re.compile(rf"{NUMBER}\s+\d\d:[0-5]\d\s*")
COLUMNAR = ("parquet", "feather", "arrow stream", "orc")
# Files of one family can be joined.
FAMILIES = {
    **dict.fromkeys(("text", "json", "workbook", "arff", *COLUMNAR), "table"),
    **dict.fromkeys(("hdf5", "npz", "mat", "netcdf"), "named"),
}
# Kinds that are read from start to end, and so need not be unpacked first.
SEQUENTIAL = ("text", "json", "arff", "svmlight", "array")
BINARY_SUFFIXES = (".h5", ".hdf5", ".hdf", ".npy", ".npz", ".mat", ".parquet", ".feather", ".arrow", ".orc", ".nc")


def as_text(start: bytes) -> str:
    """Near enough to tell formats apart. The reader of a table settles its encoding."""
    text = start.decode(encoding := json.detect_encoding(start), errors="ignore")
    # Without a byte-order mark, zeros are a sign of UTF-16 only if they stand between plain letters.
    is_doubtful = encoding.endswith(("-le", "-be")) and not (text[:4].isascii() and "\n" in text)
    return start.decode("latin-1") if is_doubtful else text


def after_comments(text: str) -> str:
    return COMMENTS.sub("", text, count=1)


def is_binary(start: bytes) -> bool:
    """A stray control character does not make it so."""
    text = as_text(start)[:1024]
    return len(CONTROL.findall(text)) > max(1, len(text) // 50)


def _refusal(name: str, found: Unsupported) -> InputError:
    return InputError(f"{name} cannot be read: it is {found.name}; {found.cure}")


def _binary_kind(start: bytes) -> str | None:
    if any(start.startswith(HDF5, offset) for offset in HDF5_OFFSETS):
        return "hdf5"
    if is_idx(start):
        return "array"
    return next((kind for kind, magic in BINARY_KINDS.items() if re.match(magic, start, re.DOTALL)), None)


def _is_svmlight(content: str) -> bool:
    """Its first lines are each a label and index:value pairs, and those are no times of day."""
    # The end may be cut off.
    lines = content.split("\n")[:-1] or [content.rpartition(" ")[0] if len(content) > 1000 else content]
    has_pairs = any(":" in line.partition("#")[0] and not CLOCK_LINE.fullmatch(line) for line in lines)
    return has_pairs and all(map(SVMLIGHT_LINE.fullmatch, lines))


def _has_json_lines(content: str) -> bool:
    """Whether objects follow a first line that is none, such as a title or a row that was cut."""
    lines = content.split("\n", 4)[1:4]
    return len(lines) == 3 and all(JSON_LINE.fullmatch(line.strip()) for line in lines)


def zip_kind(path: Path, name: str) -> str:
    with zipfile.ZipFile(path) as archive:
        members = zip_members(archive)
        is_ods = "mimetype" in members and b"opendocument.spreadsheet" in archive.read("mimetype")
    if is_ods or {"xl/workbook.xml", "xl/workbook.bin"} & set(members):
        return "workbook"
    if members and all(member.endswith(".npy") for member in members):
        return "array" if set(members) >= SPARSE_MEMBERS else "npz"
    if found := unsupported.by_members(members):
        raise _refusal(name, found)
    if not members:
        raise InputError(f"{name} is an empty zip archive")
    raise InputError(f"{name} is a zip archive of {len(members):,} files ({some_of(members, 3)}); unpack it first")


def kind_by_start(start: bytes, name: str) -> str:
    """The kind of a file that begins so, once it is unpacked. For "zip", its members must tell more."""
    if not start:
        raise InputError(f"{name} is empty")
    if start.startswith(ZIP):
        return "zip"
    text = as_text(start)
    suffix = Path(COMPRESSION_SUFFIX.sub("", name)).suffix.lower()
    # A header may begin with any format's magic word, but holds no control characters.
    has_magic = CONTROL.search(text) is not None or start.startswith(NPY)
    if has_magic and (kind := _binary_kind(start)):
        return kind
    found = (has_magic and unsupported.by_magic(start)) or unsupported.by_opening(text)
    if found := found or unsupported.by_suffix(suffix):
        raise _refusal(name, found)
    if start.startswith(OLE):
        return "workbook"
    if suffix in BINARY_SUFFIXES:
        raise InputError(f"{name} is not the {suffix} file that its name says")
    if is_binary(start):
        raise InputError(
            f"{name} is not text, nor a binary format that nnctl knows; "
            "save a table as Parquet or CSV, or arrays as HDF5 or NPZ"
        )
    if suffix in (".pbm", ".pgm", ".ppm"):
        return "image"
    content = after_comments(text)
    if _is_svmlight(content):
        return "svmlight"
    if _has_json_lines(content):
        return "json"
    return next((kind for kind, opening in TEXT_KINDS.items() if re.match(opening, content, re.MULTILINE)), "text")
