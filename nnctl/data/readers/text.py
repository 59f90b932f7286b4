"""Opening a table that is written as text."""

from collections.abc import Collection, Hashable
from itertools import chain
from typing import IO

from nnctl.data.readers.base import ReadOptions
from nnctl.data.readers.chunks import as_utf8, pieces
from nnctl.data.readers.delimited import DelimitedFile
from nnctl.data.readers.json_text import json_blocks
from nnctl.data.readers.records import Records, TableFile
from nnctl.data.readers.sentences import column_of_sentences, names_column, sentence_blocks
from nnctl.events import Status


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
    if column := column_of_sentences(name, options, known):
        first = next(text, b"")
        text = chain([first], text)
        if not names_column(first, column):
            options.emit(Status(f"{name} has no header with {column!r}, so each line is taken as one text"))
            return Records(name, identity, sentence_blocks(text, name, column))
    return DelimitedFile(name, identity, text, options, known, is_live=bool(start))
