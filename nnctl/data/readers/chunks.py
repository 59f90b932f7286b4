"""A text file or a pipe as UTF-8 pieces that each end with a whole row."""

import codecs
import math
import os
import re
from collections.abc import Iterator
from io import BufferedReader
from itertools import chain
from typing import IO

import numpy as np

from nnctl.data.readers.base import ReadOptions, reporting
from nnctl.errors import InputError
from nnctl.events import Progressed
from nnctl.system.pipes import as_it_arrives, is_pipe

PIECE = 1 << 23
CACHED_BYTES = 1 << 17
LONGEST_ROW = 1 << 26


def pieces(stream: IO[bytes], name: str, options: ReadOptions, start: bytes = b"") -> Iterator[bytes]:
    """`start` is what has been taken from the stream already."""
    with stream, reporting(name):
        if isinstance(stream, BufferedReader) and is_pipe(stream):
            yield from as_it_arrives(stream, start, PIECE)
            return
        size = os.fstat(stream.fileno()).st_size if isinstance(stream, BufferedReader) else 0
        while piece := start + stream.read(PIECE):
            if size:
                options.emit(Progressed(f"reading {name}", stream.tell(), size))
            start = b""
            yield piece


def as_utf8(raw: Iterator[bytes], name: str, options: ReadOptions) -> Iterator[bytes]:
    encoding = options.data.table.encoding
    for piece in raw:
        if encoding or not piece.isascii():
            yield from _transcoded(chain([piece], raw), encoding or _encoding_of(piece, name, options), name)
        else:  # which is the same in all the encodings that it could turn out to be in
            yield piece


def _encoding_of(piece: bytes, name: str, options: ReadOptions) -> str:
    from charset_normalizer import from_bytes

    whole_characters = piece if len(piece) < PIECE else piece.rstrip(bytes(range(128, 256)))[: PIECE & ~1]
    candidates = ["utf_8", "utf_16", options.stored_dialect.encoding or "cp1252"]
    # Text that is valid UTF-8 is so by no accident, however odd its characters look.
    found = from_bytes(whole_characters, cp_isolation=candidates, threshold=math.inf)
    best = min(found, key=lambda match: "utf_8" not in match.could_be_from_charset) if found else None
    is_assumed = best and best.encoding == "cp1252" and not options.stored_dialect.encoding and options.version > 1
    if best and not (is_assumed and _is_another_script(piece)):
        return best.encoding
    raise InputError(
        f"{name} is not text in UTF-8, UTF-16 or Windows-1252; name its encoding with data.csv.encoding, "
        "such as gbk or big5 for Chinese, cp932 for Japanese, cp949 for Korean or cp1251 for Cyrillic"
    )


def _is_another_script(piece: bytes) -> bool:
    """Western words have an accent here and there. In other scripts, most letters that are not ASCII come in runs."""
    in_runs = sum(len(run) for run in re.findall(rb"[\x80-\xff]{3,}", piece) if len(set(run)) > 1)  # but not £££
    return 2 * in_runs > int(np.count_nonzero(np.frombuffer(piece, np.uint8) > 127))


def _transcoded(raw: Iterator[bytes], encoding: str, name: str) -> Iterator[bytes]:
    if codecs.lookup(encoding).name == "utf-8":
        yield from (piece.removeprefix(codecs.BOM_UTF8) for piece in raw)
        return
    try:
        yield from (text.encode() for text in codecs.iterdecode(raw, encoding))
    except UnicodeError as error:
        raise InputError(f"{name} is not all {encoding} ({error}); name its encoding with data.csv.encoding") from None


def _end_of_rows(text: bytes, *, quoted: bool) -> int:
    """Just past the last line end that is outside quotes, or 0."""
    newline = b"\n" if b"\n" in text else b"\r"
    end = text.rfind(newline, 0, len(text) - (newline == b"\r"))
    if quoted and b'"' in text:
        quotes, cut = text.count(b'"', 0, max(end, 0)), end
        while cut >= 0 and quotes % 2:
            previous = text.rfind(newline, 0, cut)
            quotes, cut = quotes - text.count(b'"', max(previous, 0), cut), previous
        # A quote that stays open for this long is a stray one, such as that of 5" disks.
        end = cut if end - cut < 1 << 20 else end
    return end + 1


def _count_lines(text: bytes) -> int:
    codes = np.frombuffer(text, np.uint8)
    newline = ord("\n" if b"\n" in text else "\r")
    starts = range(0, len(codes), CACHED_BYTES)
    return sum(int(np.count_nonzero(codes[start : start + CACHED_BYTES] == newline)) for start in starts)


def whole_rows(text: Iterator[bytes], name: str, *, quoted: bool) -> Iterator[tuple[int, bytes]]:
    """Each chunk with the number of its first line."""
    line, rest = 1, b""
    for piece in text:
        rest += piece
        if len(rest) > LONGEST_ROW and not any(rest.find(end, 0, LONGEST_ROW + 1) >= 0 for end in b"\n\r"):
            raise InputError(f"line {line} of {name} is longer than the limit of {LONGEST_ROW:,} bytes")
        if end := _end_of_rows(rest, quoted=quoted):
            chunk, rest = rest[:end], rest[end:]
            yield line, chunk
            line += _count_lines(chunk)
    if rest:
        yield line, rest
