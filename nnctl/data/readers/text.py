"""Opening a table that is written as text."""

from collections.abc import Collection, Hashable
from typing import IO

from nnctl.data.readers.base import ReadOptions
from nnctl.data.readers.chunks import as_utf8, pieces
from nnctl.data.readers.delimited import DelimitedFile
from nnctl.data.readers.json_text import json_blocks
from nnctl.data.readers.records import Records, TableFile


def text_table(
    kind: str,
    name: str,
    identity: Hashable,
    stream: IO[bytes],
    start: bytes,
    options: ReadOptions,
    known: Collection[str],
) -> TableFile:
    """`start` is what has been taken from the stream already."""
    text = as_utf8(pieces(stream, name, options, start), name, options)
    if kind == "json":
        return Records(name, identity, json_blocks(text, name, known, is_live=bool(start)), may_omit=True)
    return DelimitedFile(name, identity, text, options, known)
