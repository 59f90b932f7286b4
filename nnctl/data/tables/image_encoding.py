"""A table's column of image files as inputs: each row ends in the pixels of its image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from nnctl.data.lazy_arrays import Spooled
from nnctl.data.settings import ImageSettings
from nnctl.errors import InputError
from nnctl.events import Listener, Progressed
from nnctl.ops.arrays import Array, flat_rows


@dataclass(frozen=True)
class ImageEncoding:
    """The `ImageSettings` of training, with nothing left open."""

    size: list[int]
    mode: Literal["grey", "rgb"]
    depth: Literal[8, "mixed", "full"]
    white: float | None

    @classmethod
    def of(cls, settings: ImageSettings) -> Self:
        assert settings.mode
        assert settings.depth
        if settings.depth == "full" and not settings.white:
            raise InputError("the images hold measurements rather than shades; give the largest as data.image.white")
        return cls(settings.height_and_width, settings.mode, settings.depth, settings.white)

    @property
    def settings(self) -> ImageSettings:
        return ImageSettings.model_construct(size=self.size, mode=self.mode, depth=self.depth, white=self.white)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.settings.shape

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def brightest(self) -> float:
        """White, among the pixels as they are read."""
        return self.white if self.depth == "full" and self.white else 255

    def pixels(self, paths: Sequence[str]) -> Array:
        """(rows, width)."""
        from nnctl.data.readers.images import decoded  # Pillow is slow to import

        return flat_rows(np.concatenate(list(decoded(paths, self.settings))))


class DecodedImages:
    """For rows that are read many times: each image is decoded once, and then waits in a temporary file."""

    def __init__(self, encoding: ImageEncoding, total: int, emit: Listener) -> None:
        self._encoding = encoding
        self._total = total
        self._emit = emit
        self._file = Spooled()
        self._rows: dict[str, int] = {}  # in that file

    def __call__(self, paths: Sequence[str]) -> Array:
        if new := [path for path in dict.fromkeys(paths) if path not in self._rows]:
            self._emit(Progressed("reading images", len(self._rows), self._total))
            self._file.append(self._encoding.pixels(new))
            self._rows |= {path: row for row, path in enumerate(new, len(self._rows))}
        return np.concatenate([self._file[row : row + 1] for row in map(self._rows.__getitem__, paths)])
