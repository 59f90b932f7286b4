"""Inputs and targets with the same rows, as a source gives them."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from nnctl.data.arrangement import Arranged
from nnctl.data.hashing import TableContent
from nnctl.data.keys import Keys
from nnctl.data.labels import rows_of_classes
from nnctl.data.lazy_arrays import Coded, LazyArray, Named, locate, row_bytes
from nnctl.data.rows import ranges
from nnctl.data.settings import Data
from nnctl.data.tables.encoder import Encoded, Encoder, Findings
from nnctl.data.tables.encoding import Encoding
from nnctl.data.tables.schema import Schema
from nnctl.data.target_columns import TargetColumns
from nnctl.data.timeline import Timeline
from nnctl.errors import InputError
from nnctl.events import Listener, Notice, ignore
from nnctl.ops.arrays import Array


def _place(x: LazyArray, numbers: Array, index: int) -> str:
    return locate(x, int(numbers[index]))


def _taken(y: LazyArray, rows: Array) -> LazyArray:
    if isinstance(y, TargetColumns):
        return TargetColumns({name: _named_rows(each, rows).array for name, each in y.columns.items()}, y.origin)
    return _named_rows(y, rows)


def _named_rows(y: LazyArray, rows: Array) -> Named:
    values = y.array if isinstance(y, Named) else y
    if isinstance(values, Coded):
        taken: LazyArray = Coded(values.codes[rows], [text.decode() for text in values.texts.tolist()])
    else:
        taken = values[:][rows]
    return Named(taken, str(y), partial(_place, y, rows))


@dataclass(frozen=True)
class Samples:
    x: LazyArray
    y: LazyArray | None
    keys: Keys
    parts: dict[Hashable, int]  # the identity and length of each stored array behind x
    keep: Array | None = None
    schema: Schema | None = None  # where x holds named columns that are not yet encoded
    groups: Array | None = None  # for each row, a number that those which must stay together share
    content: LazyArray | None = None  # what a table's rows are known by, once x is encoded
    times: Array | None = None  # for each row, where the split goes by time
    weights: Array | None = None  # for each row, and positive for those that are kept
    new_columns: Sequence[str] = ()  # that are passed over, since the table was read by an earlier schema
    timeline: Timeline | None = None  # where the rows are the steps of series
    steps: "Samples | None" = None  # where the rows are windows or whole series: what they are made of
    target_steps: tuple[Array, Array] | None = None  # for each of those, the range that must lie in one split

    @property
    def nbytes(self) -> int:
        if self.steps and self.steps.timeline and self.steps.timeline.window:  # which are views
            return self.steps.nbytes
        return self.x.shape[0] * (row_bytes(self.x) + row_bytes(self.y))

    def at(self, rows: Array) -> Self:
        """With the targets and the marks of these rows. The caller replaces the inputs."""
        names = ("keep", "groups", "times", "weights")
        taken: dict[str, Any] = {name: each[rows] for name in names if (each := getattr(self, name)) is not None}
        return replace(self, y=None if self.y is None else _taken(self.y, rows), **taken)

    def keeping(self, rows: Array) -> Self:
        return replace(self, keep=rows if self.keep is None else rows & self.keep)

    def weighted(self, column: LazyArray) -> Self:
        """Rows of weight 0 are no longer kept, so that no split or fold can consist of them alone."""
        if column.dtype.kind not in "biuf" or math.prod(column.shape[1:]) > 1 or column.shape[:1] != self.x.shape[:1]:
            raise InputError(f"{column} must hold one number for each of the {self.x.shape[0]:,} rows")
        weights = column[:].ravel().astype(np.float64)
        if self.keep is not None:
            weights[~self.keep] = 0
        if (is_wrong := ~np.isfinite(weights) | (weights < 0)).any():
            row = int(is_wrong.argmax())
            found = "missing" if np.isnan(weights[row]) else f"{weights[row]:g}"
            raise InputError(f"the weight in {locate(column, row)} is {found}; weights must be finite, and 0 or more")
        if not weights.any():
            raise InputError(f"every weight in {column} is 0; give some rows a positive one, or remove data.weight")
        samples = replace(self, weights=weights)
        return samples if weights.all() else samples.keeping(weights > 0)

    def only(self, classes: Sequence[str] | None, *, with_targets: bool, all_present: bool = False) -> Self:
        """With just the rows of these classes, if any are listed."""
        if classes and isinstance(self.y, TargetColumns):
            raise InputError(f"`classes` picks rows by one target, but there are {self.y}; remove it")
        if classes and self.y is None:
            raise InputError(f"`classes` picks rows by their labels, but {self.x} has none; name them with y")
        samples = (
            self.keeping(rows_of_classes(self.y, classes, all_present=all_present)) if classes and self.y else self
        )
        return samples if with_targets else replace(samples, y=None)

    def _findings(self, encoder: Encoder) -> list[str]:
        findings = Findings(encoder)
        for rows in ranges(self.x, 1 << 26):
            numbers = np.arange(rows.start, rows.stop)
            block = self.x[rows].reshape(len(numbers), -1)
            kept = slice(None) if self.keep is None else self.keep[rows]
            findings.add(block[kept], partial(_place, self.x, numbers[kept]))
        return findings.notices()

    def prepared(self, data: Data, encoding: Encoding | None, emit: Listener) -> Self:
        """With named columns encoded, and rows in height, width, channel order."""
        x = self.x
        y = self.y
        channels_first = data.layout == "channels_first"
        lone_image = encoding.image if encoding and not encoding.first_token else None
        if encoding and (self.schema or not lone_image):  # without other columns, images need no table
            encoder = Encoder(encoding, self.schema, math.prod(x.shape[1:]), x)
            encoder.keep_images(emit)
            x = Encoded(x, encoder)
            for notice in self._findings(encoder) if emit is not ignore else ():
                emit(Notice(f"{x}: {notice}"))
        elif self.schema and (words := [each for each in self.schema.inputs if each.kind in ("category", "text")]):
            held = "text" if words[0].kind == "text" else "categories"
            raise InputError(f"the model takes plain numbers, but column {words[0].name!r} of {x} holds {held}")
        if channels_first and y is not None and len(y.shape) == len(x.shape) > 2:  # targets that are images too
            y = Arranged(y, y.shape[1:], channels_first=True)
        if lone_image and self.schema:
            x = Arranged(x, lone_image.shape, channels_first=False)
        elif channels_first or data.shape:
            x = Arranged(x, tuple(data.shape or x.shape[1:]), channels_first=channels_first)
        content = None
        if encoding and self.schema and not encoding.image:  # whose pixels tell rows apart
            content = TableContent(self.x, self.schema, encoding.schema)
        return replace(self, x=x, y=y, schema=None, content=content)
