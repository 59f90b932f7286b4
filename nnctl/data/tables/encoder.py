"""Applying a table's encoding to raw rows, and saying what was missing, new or far out in them."""

from collections.abc import Callable, Sequence

import numpy as np

from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.tables.calendar import DAY, cycle_inputs, step_in_cycle, written_date
from nnctl.data.tables.encoding import Encoding, count_by_column
from nnctl.data.tables.image_encoding import DecodedImages
from nnctl.data.tables.lookups import indices_of
from nnctl.data.tables.schema import KINDS_WITH_CELLS, TRUTH, UNLISTED, Field, Schema
from nnctl.data.tables.text_encoding import texts_of
from nnctl.errors import InputError
from nnctl.events import Listener
from nnctl.ops.arrays import Array, flat_rows
from nnctl.wording import counted, rounded, some_of

PIECE = 1 << 17  # values that are encoded at a time
GAP = UNLISTED - 1  # below every index, and so what `fmax` makes of NaN
WIDE_PIXELS_HELD = 32_000_000  # bytes. Beside other columns pixels are float64, so they wait as bytes in a file
MOST_NAMED = 20  # columns in a notice


def as_index(places: Array) -> Array | slice:
    """Ascending places as a slice if they follow one another, since NumPy copies that much faster."""
    is_run = len(places) and places[-1] - places[0] == len(places) - 1
    return slice(places[0], places[-1] + 1) if is_run else places


def _as_categories(field: Field) -> dict[str, int]:
    return field.categories if field.kind == "category" else {word: int(truth) for word, truth in TRUTH.items()}


def _translation(found: Field, wanted: Field) -> Array:
    """For each index in `found`, and then for GAP and UNLISTED, the one in `wanted`."""
    ours, theirs = _as_categories(found), _as_categories(wanted)
    indices = np.full(max(ours.values(), default=0) + 3, UNLISTED, float)
    indices[GAP] = np.nan
    for text, index in ours.items():
        if (text := text if found.kind == wanted.kind else text.lower()) in theirs:
            indices[index] = theirs[text]
    return indices


class Encoder:
    """For raw rows of `width` values whose schema is `found`; those of an array have none."""

    def __init__(self, encoding: Encoding, found: Schema | None, width: int, name: object) -> None:
        self.encoding = encoding
        wanted = encoding.schema.inputs
        if found is None and (
            width != len(wanted) or any(field.kind in ("category", *KINDS_WITH_CELLS) for field in wanted)
        ):
            names = some_of([field.name for field in wanted], 30)
            raise InputError(f"the model takes a table with the columns {names}, which {name} cannot stand for")
        fields = found.inputs if found else wanted
        places = {field.name: index for index, field in enumerate(fields)}
        for field in wanted:
            kind = fields[places[field.name]].kind if field.name in places else None
            if kind != field.kind and {kind, field.kind} != {"boolean", "category"}:
                raise InputError(f"{name} has no {field.kind} column {field.name!r}")
        self._places = [places[field.name] for field in wanted]
        self.fields = [fields[place] for place in self._places]  # as they were found, in the encoding's order
        self._is_in_order = self._places == list(range(width))
        self._translations = {
            index: _translation(fields[place], field)
            for index, (place, field) in enumerate(zip(self._places, wanted, strict=True))
            if field.kind in ("category", "boolean") and fields[place] is not field
        }
        self._starts = np.array(encoding.starts)
        kinds = np.array([field.kind for field in wanted])
        self._not_numbers = np.flatnonzero((kinds != "number") & (np.diff(self._starts) > 0)).tolist()
        self._is_date = kinds == "date"
        self._is_boolean = kinds == "boolean"
        self._has_value = ~np.isin(kinds, ("category", *KINDS_WITH_CELLS))
        self._has_flag = np.array([code.missing > 0 for code in encoding.codes]) & (np.diff(self._starts) > 0)
        self._fills = np.array([code.fill for code in encoding.codes])
        self.low, self.high = np.array([code.bounds(field) for field, code in encoding.columns]).T.copy()
        self.piece_rows = max(64, PIECE // max(encoding.width, 1))
        self._keeps_columns = self._has_value.all() and not (
            self._not_numbers or self._has_flag.any() or encoding.lookups
        )
        self.dtype = np.dtype(np.float64 if encoding.first_token else np.float32)  # which holds any token's index
        self._pixels: Callable[[Sequence[str]], Array] | None = None
        if encoding.image:
            self._pixels = encoding.image.pixels
            self._image_place = kinds.tolist().index("image")
            self.dtype = self.dtype if encoding.first_pixel else np.dtype(encoding.image.settings.dtype)
        self._value_sources = as_index(np.flatnonzero(self._has_value))
        self._value_places = as_index(self._starts[:-1][self._has_value])

    def keep_images(self, emit: Listener) -> None:
        """For rows that will be encoded many times."""
        if image := self.encoding.image:
            self._pixels = DecodedImages(image, len(self.fields[self._image_place].cells), emit)

    def in_order(self, block: Array) -> Array:
        """(rows, fields), with the categories numbered as the encoding has them."""
        if self._is_in_order and not self._translations:
            return block.astype(np.float64, copy=False)
        block = block.take(self._places, axis=1).astype(np.float64, copy=False)
        for index, translation in self._translations.items():
            block[:, index] = translation[np.fmax(block[:, index], GAP).astype(int)]
        return block

    def __call__(self, block: Array) -> Array:
        inputs = np.empty((len(block), self.encoding.width), self.dtype)
        for start in range(0, len(block), self.piece_rows):
            rows = slice(start, start + self.piece_rows)
            self.encode(block[rows], inputs[rows])
        return inputs

    def encode(self, block: Array, inputs: Array) -> None:
        """Into `inputs`. It is quickest for about `piece_rows` rows."""
        if not len(block):
            return
        block = self.in_order(block)
        if not self._keeps_columns:  # then most of the work goes column by column
            block = np.asfortranarray(block)
        is_missing = np.isnan(block)
        is_missing[:, self._is_boolean] |= block[:, self._is_boolean] == UNLISTED
        values = np.where(is_missing, self._fills, block) if is_missing.any() else block
        if self.encoding.clips:
            values = np.clip(values, self.low, self.high, out=inputs if self._keeps_columns else None)
        if self._keeps_columns:
            inputs[:] = values
            return
        if text := self.encoding.text:
            inputs, tokens = np.hsplit(inputs, [self.encoding.first_token])
            tokens[:] = text.inputs(texts_of(self.fields, block))
        if self._pixels:
            inputs, pixels = np.hsplit(inputs, [self.encoding.first_pixel])
            pixels[:] = self._pixels(self.fields[self._image_place].cells_at(block[:, self._image_place]))
            if not inputs.size:
                return
        inputs.fill(0)
        indices, first_index = indices_of(self.encoding.lookups, block), self.encoding.first_index
        inputs[:, first_index:] = indices.T
        if self.encoding.target_encoding:
            inputs[:, self._starts[-1] : first_index] = self.encoding.target_encoding.inputs(indices)
        inputs[:, self._value_places] = values[:, self._value_sources]
        inputs[:, self._starts[:-1][self._is_date]] /= DAY
        inputs[:, self._starts[1:][self._has_flag] - 1] = is_missing[:, self._has_flag]
        for index in self._not_numbers:
            self._encode_column(index, block[:, index], inputs[:, self._starts[index] : self._starts[index + 1]])

    def _encode_column(self, index: int, cells: Array, inputs: Array) -> None:
        """Fills in a category's one-hot inputs, or a date's calendar inputs."""
        field, code = self.encoding.schema.inputs[index], self.encoding.codes[index]
        if field.kind == "category":
            places = np.where(cells == UNLISTED, len(field.categories), cells) if code.rare else cells
            rows = np.flatnonzero(places >= 0)
            inputs[rows, places[rows].astype(int)] = 1
        start = 1  # after the trend
        for cycle in code.cycles:
            calendar = cycle_inputs(cycle).take(step_in_cycle(cells, cycle), axis=0)
            inputs[:, start : start + calendar.shape[1]] = calendar
            start += calendar.shape[1]


class Findings:
    """What the rows given to `add` held that the training rows did not."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._fields = encoder.encoding.schema.inputs
        self._is_listed = np.array([field.kind in ("category", "boolean") for field in self._fields])
        self._is_filled = np.array([field.kind not in KINDS_WITH_CELLS for field in self._fields])
        self._missing, self._unseen, self._far = np.zeros((3, len(self._fields)), int)
        self._far_rows = 0
        self._first_far = ""

    def add(self, block: Array, place: Callable[[int], str]) -> None:
        block = self._encoder.in_order(block)
        self._missing += count_by_column(np.isnan(block)) * self._is_filled
        self._unseen[self._is_listed] += count_by_column(block[:, self._is_listed] == UNLISTED)
        is_far = (block < self._encoder.low) | (block > self._encoder.high)
        if is_far.any():
            self._far += count_by_column(is_far)
            self._far_rows += int(np.count_nonzero(is_far.any(axis=1)))
            row, index = divmod(int(is_far.argmax()), is_far.shape[1])
            self._first_far = self._first_far or f"{place(row)}, {self._describe(index, block[row, index])}"

    def _describe(self, index: int, value: float) -> str:
        field, code = self._encoder.encoding.columns[index]
        show = written_date if field.kind == "date" else rounded
        low, high = code.extremes or (value, value)
        return f"where {field.name!r} is {show(value)}, against {show(low)} to {show(high)} in training"

    def _by_column(self, counts: Array) -> str:
        return some_of(
            [f"{self._fields[index].name} ({counts[index]:,})" for index in np.flatnonzero(counts)], MOST_NAMED
        )

    def notices(self) -> list[str]:
        notices = []
        if self._missing.any():
            notices.append(f"missing cells, filled in from the training rows: {self._by_column(self._missing)}")
        if self._unseen.any():
            notices.append(f"cells of unseen or rare categories: {self._by_column(self._unseen)}")
        if self._far_rows:
            held = ", and held near it" if self._encoder.encoding.clips else ""
            notices.append(
                f"{counted(self._far_rows, 'row')} far outside the training range{held}: "
                f"{self._by_column(self._far)}. The first is {self._first_far}"
            )
        return notices


class Encoded:
    """A table's column of raw rows, read as network inputs."""

    def __init__(self, source: LazyArray, encoder: Encoder) -> None:
        self.source, self._encoder = source, encoder
        self.shape, self.dtype = (source.shape[0], encoder.encoding.width), encoder.dtype
        self.is_sparse = bool(encoder.encoding.text or encoder.encoding.image)
        if encoder.encoding.image and encoder.encoding.first_pixel:
            self.most_held = WIDE_PIXELS_HELD

    def __str__(self) -> str:
        return str(self.source)

    def __getitem__(self, rows: slice) -> Array:
        return self.marked(rows, None)

    def marked(self, rows: slice, marks: Array | None) -> Array:
        """Those of a range of rows that are marked. No others are encoded."""
        first, stop, _ = rows.indices(self.shape[0])
        count = stop - first if marks is None else np.count_nonzero(marks)
        encoded = np.empty((count, self.shape[1]), self.dtype)
        step = self._encoder.piece_rows * max(1, (stop - first) // max(1, len(encoded)))
        done = 0
        for start in range(first, stop, step):
            block = flat_rows(self.source[start : min(stop, start + step)])
            if marks is not None:
                block = block.compress(marks[start - first : start - first + step], axis=0)
            self._encoder.encode(block, encoded[done : done + len(block)])
            done += len(block)
        return encoded
