"""Text as hashed words, word pairs and character n-grams, for many cells at once.

Checkpoints store these hashes, so all of this is part of their format.
"""

import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from nnctl.ops.arrays import Array

LONGEST_TEXT = 20_000  # characters that are read of a cell
PAIR_DISTANCES = (1, 2)  # in words
# Words, near pairs, far pairs and n-grams each have their own buckets, in that order.
WORDS, PAIRS, NGRAMS = 0, 1, 3
HASH_BITS = 22
BUCKETS = (NGRAMS + 1) << HASH_BITS
GOLDEN = 0x9E3779B1

# A character separates words, is part of one, or is a word by itself, as punctuation is.
UNCLASSIFIED, SPACE, LETTER, ALONE = range(4)
WITHOUT_SPACES = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO ", "KHMER", "MYANMAR", "TIBETAN")  # such scripts' names
_classes = np.zeros(0x110000, np.uint8)  # of each code point that has been met


class Tokens(NamedTuple):
    rows: Array  # the number of each token's cell
    buckets: Array


def normalized(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _class_of(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] == "Z" or category in ("Cc", "Cf"):
        return SPACE
    is_letter = category[0] in "LMN" and not unicodedata.name(character, "").startswith(WITHOUT_SPACES)
    return LETTER if is_letter else ALONE


def _classified(characters: Array) -> Array:
    for code in np.unique(characters[_classes.take(characters) == UNCLASSIFIED]).tolist():
        _classes[code] = _class_of(chr(code))
    return _classes.take(characters)


def _mixed(bits: Array) -> Array:
    """MurmurHash3's 32-bit finaliser."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return np.asarray(bits ^ (bits >> 16))


def _bucket(hashes: Array, kind: int, seed: int = 0) -> Array:
    return np.asarray(_mixed(hashes + seed * GOLDEN % 2**32) >> (32 - HASH_BITS) | kind << HASH_BITS)


class Words:
    """The words of some cells, in order."""

    def __init__(self, cells: Sequence[str]) -> None:
        texts = [normalized(cell[:LONGEST_TEXT]) for cell in cells]
        characters = np.frombuffer(" ".join([*texts, ""]).encode("utf-32-le", "replace"), "<u4")
        classes = _classified(characters)
        begins_a_word = (classes == ALONE) | (np.roll(classes, 1) != LETTER)
        places = np.flatnonzero(classes != SPACE)
        self._characters = characters[places]  # of all words, back to back
        self._starts = np.flatnonzero(begins_a_word[places])
        self._lengths = np.diff(self._starts, append=len(places))
        ends_of_cells = np.cumsum([len(text) + 1 for text in texts])
        self._rows = np.searchsorted(ends_of_cells, places[self._starts], side="right")
        place_in_word = (np.arange(len(places)) - self._starts.repeat(self._lengths)).astype(np.uint32)
        self._hashes = np.add.reduceat(_mixed(self._characters + place_in_word * GOLDEN), self._starts, dtype=np.uint32)

    def sequence(self) -> Tokens:
        return Tokens(self._rows, _bucket(self._hashes, WORDS))

    def bag(self, ngrams: Collection[int], seed: int) -> list[Tokens]:
        """The words, their pairs and their n-grams of these lengths. Each `seed` gives them other buckets."""
        tokens = [Tokens(self._rows, _bucket(self._hashes, WORDS, seed))]
        for kind, distance in enumerate(PAIR_DISTANCES, PAIRS):
            firsts = np.flatnonzero(self._rows[:-distance] == self._rows[distance:])
            hashes = self._hashes[firsts] * GOLDEN + self._hashes[firsts + distance]
            tokens.append(Tokens(self._rows[firsts], _bucket(hashes, kind, seed)))
        return tokens + self._ngrams(ngrams, seed)

    def _ngrams(self, ngrams: Collection[int], seed: int) -> list[Tokens]:
        """Within each word, with a space before and after it. A word of one character has none."""
        lengths = self._lengths + 2
        word_of = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
        padded = np.full(len(word_of), ord(" "), np.uint32)
        padded[np.arange(len(self._characters)) + 2 * np.arange(len(lengths)).repeat(self._lengths) + 1] = (
            self._characters
        )
        is_long, rows = (self._lengths > 1).repeat(lengths), self._rows.repeat(lengths)
        hashes, tokens = padded, []
        for length in range(2, max(ngrams, default=0) + 1):
            hashes = hashes[:-1] * GOLDEN + padded[length - 1 :]
            if length in ngrams:
                firsts = np.flatnonzero((word_of[: len(hashes)] == word_of[length - 1 :]) & is_long[: len(hashes)])
                tokens.append(Tokens(rows[firsts], _bucket(hashes[firsts], NGRAMS, seed)))
        return tokens
