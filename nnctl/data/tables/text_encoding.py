"""A table's text as inputs: each row gets a fixed number of indices into a vocabulary, filled up with 0."""

import base64
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from nnctl.data.rows import Rows, spaced
from nnctl.data.tables.lookups import FEWEST_ROWS
from nnctl.data.tables.schema import Field
from nnctl.data.tables.tokens import BUCKETS, LONGEST_TEXT, Tokens, Words
from nnctl.ops.arrays import Array

PADDING, UNKNOWN, FIRST_KNOWN = range(3)
MOST_TOKENS = 1 << 18  # in a vocabulary, unless the layer says
LONGEST_BAG, LONGEST_SEQUENCE = 2048, 256  # unless the layer says
WHOLE_ROWS = 0.99  # the share of the training rows that keep all their tokens, within those bounds
COUNTED_ROWS, COUNTED_CHARACTERS = 200_000, 20_000_000  # on which the vocabulary is found
MEASURED_ROWS = 2000  # on which that length is found
PIECE_ROWS, PIECE_CHARACTERS = 256, 1 << 18  # that are hashed at a time, and stay in cache
FEW_ROWS = 16  # of a piece with longer cells

Texts = Sequence[Sequence[str]]  # the cells of each text column


def texts_of(fields: Sequence[Field], rows: Array) -> Texts:
    """From raw rows of these fields."""
    return [field.cells_at(rows[:, place]) for place, field in enumerate(fields) if field.kind == "text"]


def sampled_texts(fields: Sequence[Field], rows: Rows) -> Texts:
    """Of enough training rows to find the common tokens."""
    places = [place for place, field in enumerate(fields) if field.kind == "text"]
    sample = spaced((x[:, places] for x, _ in rows.blocks()), rows.count, COUNTED_ROWS)
    texts = texts_of([fields[place] for place in places], sample)
    characters = sum(min(len(cell), LONGEST_TEXT) for cells in texts for cell in cells)
    return [cells[:: 1 + characters // COUNTED_CHARACTERS] for cells in texts]


def _pieces(texts: Texts) -> Iterator[Texts]:
    for start in range(0, len(texts[0]), PIECE_ROWS):
        piece = [cells[start : start + PIECE_ROWS] for cells in texts]
        rows = PIECE_ROWS if sum(sum(map(len, cells)) for cells in piece) < PIECE_CHARACTERS else FEW_ROWS
        yield from ([cells[first : first + rows] for cells in piece] for first in range(0, len(piece[0]), rows))


def _joined(parts: Iterable[Tokens]) -> Tokens:
    return Tokens(*map(np.concatenate, zip(*parts, strict=True)))


def _distinct(rows: Array, values: Array) -> tuple[Array, Array]:
    """Each row's values once, in ascending order. With a piece's few rows, a pair fits in 32 bits."""
    pairs = np.sort(rows.astype(np.uint32) * BUCKETS + values)
    pairs = np.delete(pairs, np.flatnonzero(pairs[1:] == pairs[:-1]))
    return pairs // BUCKETS, pairs % BUCKETS


def _packed(buckets: Array) -> str:
    return base64.b64encode(zlib.compress(np.diff(buckets, prepend=0).astype("<i4").data, 1)).decode()


def _unpacked(packed: str) -> Array:
    return np.frombuffer(zlib.decompress(base64.b64decode(packed)), "<i4").cumsum()


@lru_cache(4)  # so that the copies of an encoding share one
def _index_of_each_bucket(packed: str) -> Array:
    known, indices = _unpacked(packed), np.zeros(BUCKETS, np.uint32)
    indices[known] = FIRST_KNOWN + np.arange(len(known))
    return indices


@dataclass(frozen=True)
class TextEncoding:
    """All text columns share the inputs. In a sequence they follow one another, and in a bag each has its own tokens.

    A bag has each known token once. If they are too many, words stay first, and n-grams last.
    """

    ngrams: list[int] | None  # their lengths in a bag, or None for a sequence of words
    length: int = 0
    packed: str = _packed(np.empty(0, int))  # the known tokens' buckets: their differences, compressed, in base 64

    @property
    def is_sequence(self) -> bool:
        return self.ngrams is None

    def with_usual_length(self, texts: Texts) -> Self:
        step = -(-len(texts[0]) // MEASURED_ROWS)
        pieces = _pieces([cells[::step] for cells in texts])
        counts = np.concatenate([np.bincount(self._indexed(piece)[0], minlength=len(piece[0])) for piece in pieces])
        usual = int(np.quantile(counts[counts > 0], WHOLE_ROWS, method="higher")) if counts.any() else 1
        return replace(self, length=min(usual + -usual % 8, LONGEST_SEQUENCE if self.is_sequence else LONGEST_BAG))

    def grown(self, texts: Texts, most: int = MOST_TOKENS, most_with_rare: int = 0) -> Self:
        """With the commonest tokens of training rows, up to a vocabulary of `most`. Known ones keep their indices.

        Those of only one row may fill it up to `most_with_rare`.
        """
        in_rows = np.concatenate([_distinct(*self._tokens(piece))[1] for piece in _pieces(texts)])
        buckets, counts = np.unique(in_rows, return_counts=True)
        is_new = ~np.isin(buckets, self._buckets)
        buckets, counts = buckets[is_new], counts[is_new]
        common = int(np.count_nonzero(counts >= FEWEST_ROWS))
        room = min(most, max(self.vocabulary + common, most_with_rare)) - self.vocabulary
        new = np.sort(buckets[np.argsort(-counts, kind="stable")[: max(room, 0)]])
        return replace(self, packed=_packed(np.concatenate([self._buckets, new])))

    @cached_property
    def _buckets(self) -> Array:
        return _unpacked(self.packed)

    @property
    def vocabulary(self) -> int:
        """How many indices there are."""
        return FIRST_KNOWN + len(self._buckets)

    def _tokens(self, piece: Texts) -> Tokens:
        if self.ngrams is None:
            return _joined(Words(cells).sequence() for cells in piece)
        return _joined(tokens for seed, cells in enumerate(piece) for tokens in Words(cells).bag(self.ngrams, seed))

    def _indexed(self, piece: Texts) -> tuple[Array, Array]:
        """Each token's row and index, row by row."""
        rows, buckets = self._tokens(piece)
        indices = _index_of_each_bucket(self.packed).take(buckets)
        if self.is_sequence:
            order = np.argsort(rows, kind="stable")
            return rows[order], np.maximum(indices[order], UNKNOWN)
        known = np.flatnonzero(indices)
        return _distinct(rows[known], indices[known])

    def inputs(self, texts: Texts) -> Array:
        """(rows, length). A sequence without words has one unknown word, so that layers have a step to work on."""
        inputs = np.full((len(texts[0]), self.length), PADDING, np.int32)
        inputs[:, 0] = UNKNOWN if self.is_sequence else PADDING
        done = 0
        for piece in _pieces(texts):
            rows, indices = self._indexed(piece)
            counts = np.bincount(rows)
            places = np.arange(len(rows)) - (counts.cumsum() - counts).repeat(counts)
            fitting = np.flatnonzero(places < self.length)
            inputs[done + rows[fitting], places[fitting]] = indices[fitting]
            done += len(piece[0])
        return inputs
