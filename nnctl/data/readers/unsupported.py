"""Formats that are not read: how each is known, and what to do instead."""

import re
from typing import NamedTuple

UNPACK = "unpack it first"
AS_TABLE = "save its table as Parquet or CSV"
AS_ARRAYS = "save its values as HDF5 or NPZ, with one row for each example"
GIVE_DATA = "give the file that holds the data"


class Unsupported(NamedTuple):
    name: str
    cure: str
    suffixes: str = ""
    magic: bytes | None = None  # how a binary file begins
    opening: str | None = None  # how a text begins
    member: str | None = None  # a file in a zip archive


# The first that fits is named, so the general ones come after their special cases.
UNSUPPORTED = [
    Unsupported("a Git LFS pointer", "run `git lfs pull` to get the data", opening=r"version https://git-lfs"),
    Unsupported("a web page", "download the raw file instead", ".html .htm", opening=r"(?i)\s*<(!doctype html|html)\b"),
    Unsupported("an XML document", AS_TABLE, ".xml", opening=r"\s*<\?xml"),
    Unsupported("a tar archive", UNPACK, ".tar .tgz .tbz2 .txz", rb".{257}ustar"),
    Unsupported("a 7z archive", UNPACK, ".7z", rb"7z\xbc\xaf\x27\x1c"),
    Unsupported("a RAR archive", UNPACK, ".rar", rb"Rar!\x1a\x07"),
    Unsupported("compressed with zstd", UNPACK, ".zst .zstd", rb"\x28\xb5\x2f\xfd"),
    Unsupported("compressed with LZ4", UNPACK, ".lz4", rb"\x04\x22\x4d\x18"),
    Unsupported("a PDF document", AS_TABLE, ".pdf", rb"%PDF-\d", r"%PDF-\d"),
    Unsupported("a Word document", AS_TABLE, ".doc .docx .rtf", opening=r"\{\\rtf", member=r"word/"),
    Unsupported("a PowerPoint presentation", AS_TABLE, ".ppt .pptx", member=r"ppt/"),
    Unsupported("an OpenDocument text or presentation", AS_TABLE, ".odt .odp", member=r"content\.xml"),
    Unsupported("a Numbers spreadsheet", "export it as XLSX or CSV", ".numbers", member=r"Index/.*\.iwa"),
    Unsupported("an SQLite database", AS_TABLE, ".sqlite .sqlite3", rb"SQLite format 3\0"),
    Unsupported("a DuckDB database", AS_TABLE, ".duckdb", rb".{8}DUCK"),
    Unsupported("an Access database", AS_TABLE, ".mdb .accdb", rb".{4}Standard (Jet|ACE) DB"),
    Unsupported("a dBase table", AS_TABLE, ".dbf"),
    Unsupported("an SQL script", AS_TABLE, ".sql"),
    Unsupported("an Avro file", AS_TABLE, ".avro", rb"Obj\x01"),
    Unsupported("a Feather file of version 1", AS_TABLE, magic=rb"FEA1"),
    Unsupported("a Stata file", f"{AS_TABLE} (pandas.read_stata reads it)", ".dta", rb"<stata_dta>", r"<stata_dta>"),
    Unsupported("an SPSS file", f"{AS_TABLE} (pandas.read_spss reads it)", ".sav .zsav .por", rb"\$FL[23]"),
    Unsupported(
        "a SAS file",
        f"{AS_TABLE} (pandas.read_sas reads it)",
        ".sas7bdat .xpt",
        rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
        r"HEADER RECORD\*{7}",
    ),
    Unsupported("an R data file", AS_TABLE, ".rds .rda .rdata", rb"(RD[XB][23]\n)?[XB]\n\0\0\0[\2\3]"),
    Unsupported("an HDF4 file", "convert it with h4toh5", ".h4 .hdf4", rb"\x0e\x03\x13\x01"),
    Unsupported("a netCDF file of the kind CDF-5", "convert it with `nccopy -k nc4`", magic=rb"CDF\x05"),
    Unsupported("a GRIB file", AS_ARRAYS, ".grib .grib2 .grb", rb"GRIB...[\1\2]"),
    Unsupported("a DICOM image", AS_ARRAYS, ".dcm .dicom", rb".{128}DICM"),
    Unsupported("a NIfTI image", AS_ARRAYS, ".nii", rb".{344}n[+i]1\0|.{4}n[+i]2\0"),
    Unsupported("a FITS file", AS_ARRAYS, ".fits .fit .fts", rb"SIMPLE  = ", r"SIMPLE  = +T"),
    Unsupported("a HEIF image", "convert it to JPEG or PNG", ".heic .heif", rb"....ftyp(hei|mif1)"),
    Unsupported("a WAV recording", AS_ARRAYS, ".wav", rb"RIFF....WAVE"),
    Unsupported("a recording", AS_ARRAYS, ".mp3 .flac .ogg .mp4 .mov .avi .mkv", rb"ID3|fLaC|OggS|....ftyp"),
    Unsupported("a Matrix Market file", "save it with scipy.sparse.save_npz", ".mtx", opening=r"%%MatrixMarket"),
    Unsupported("a TFRecord file", AS_ARRAYS, ".tfrecord .tfrecords"),
    Unsupported("a safetensors file of weights", GIVE_DATA, ".safetensors", rb'....\0\0\0\0\{"'),
    Unsupported("an ONNX model", GIVE_DATA, ".onnx"),
    Unsupported("a YAML file", GIVE_DATA, ".yaml .yml"),
    Unsupported("a Jupyter notebook", GIVE_DATA, ".ipynb"),
    Unsupported("a PyTorch file, which is never loaded", AS_ARRAYS, ".pt .pth", member=r".*/data\.pkl"),
    Unsupported("a Python pickle, which is never loaded", AS_ARRAYS, ".pkl .pickle .joblib", rb"\x80[\x02-\x05]"),
]


def by_magic(start: bytes) -> Unsupported | None:
    return next((each for each in UNSUPPORTED if each.magic and re.match(each.magic, start, re.DOTALL)), None)


def by_opening(text: str) -> Unsupported | None:
    return next((each for each in UNSUPPORTED if each.opening and re.match(each.opening, text)), None)


def by_members(names: list[str]) -> Unsupported | None:
    return next((each for each in UNSUPPORTED if each.member and any(map(re.compile(each.member).match, names))), None)


def by_suffix(suffix: str) -> Unsupported | None:
    return next((each for each in UNSUPPORTED if suffix in each.suffixes.split()), None)
