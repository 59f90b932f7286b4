"""Random changes to training images: flips and shifts here, and then those of `distortions.py`."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnctl.data.distortions import distorted, random_draws
from nnctl.data.scaling import Scaling
from nnctl.data.settings import Augment
from nnctl.execution.executor import Executor
from nnctl.execution.function import Function
from nnctl.ops.arrays import Array, Shape
from nnctl.ops.rows import take_rows

MOVES = 3  # numbers for each row


def _image_shape(shape: Shape) -> Shape:
    return (1, *shape)[-3:]  # a sequence is an image of height 1


def _reaches(shape: Shape, augment: Augment) -> tuple[int, int]:
    return augment.shift if _image_shape(shape)[0] > 1 else 0, augment.shift


def random_moves(shape: Shape, augment: Augment, seed: int, step: int, batch_rows: int) -> Array:
    """For each row of a batch: whether it is flipped, and how far up and to the left it then moves."""
    random = np.random.default_rng([seed, step, 2])
    moves = np.zeros((batch_rows, MOVES), np.int64)
    if augment.flip:
        moves[:, 0] = random.random(batch_rows) < 0.5
    for column, reach in enumerate(_reaches(shape, augment), 1):
        moves[:, column] = random.integers(2 * reach + 1, size=batch_rows) - reach
    return moves


def moved_images(x: Array, shape: Shape, moves: Array) -> Array:
    """What `augmented` does, as a gather of single pixels, which suits a GPU."""
    height, width, channels = _image_shape(shape)
    image, row, column = np.ogrid[: len(x), :height, :width]
    flipped, up, left = (np.broadcast_to(moves[:, each, None, None], (len(x), height, width)) for each in range(3))
    row, column = row + up, column + left
    is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    pixel = (image * height + row) * width + np.where(flipped, width - 1 - column, column)
    pixels = take_rows(np.where(is_inside, pixel, 0), x.reshape(len(x) * height * width, channels))
    return np.where(is_inside[..., None], pixels, 0).reshape(x.shape)


def augmented(x: Array, shape: Shape, augment: Augment, seed: int, step: int, batch_rows: int, share: slice) -> Array:
    """A share of a batch, (rows, values), with each row changed as the seed, the step and its place decide."""
    flips, ups, lefts = random_moves(shape, augment, seed, step, batch_rows)[share].T
    images = x.reshape(len(x), *_image_shape(shape))
    rows, height, width, channels = images.shape
    if augment.flip:
        flipped = flips == 1
        images[flipped] = images[flipped, :, ::-1]
    if augment.shift:
        down, across = _reaches(shape, augment)
        padded = np.zeros((rows, height + 2 * down, (width + 2 * across) * channels), x.dtype)
        inside = padded[:, down : down + height, across * channels : -across * channels]
        inside[...] = images.reshape(inside.shape)
        windows = sliding_window_view(padded, (height, width * channels), (1, 2))
        images = windows[np.arange(rows), down + ups, (across + lefts) * channels]
    return images.reshape(x.shape)


class Augmentation:
    """Of scaled rows that end in an image of this `shape`, after any other columns of its table."""

    def __init__(self, augment: Augment, shape: Shape, scaling: Scaling, seed: int, executor: Executor) -> None:
        self._augment = augment
        self._shape = shape
        self._size = math.prod(shape)
        self._black = -np.multiply(scaling.offset, scaling.factor)[-shape[-1] :]
        self._seed = seed
        self._executor = executor
        self._functions: dict[int, Function] = {}  # by the rows in a batch

    def _draws(self, steps: Sequence[int], batch_size: int, share: slice) -> Array:
        size = self._shape[0], self._shape[1]
        return np.array([random_draws(size, self._augment, self._seed, step, batch_size)[share] for step in steps])

    def _distorted(self, pixels: Array, draws: Array) -> Array:
        images = pixels.reshape(len(pixels), *self._shape)
        return distorted(images, draws, self._augment, self._black.astype(images.dtype)).reshape(pixels.shape)

    def _distort(self, _: object, x: Array, draws: Array) -> None:
        x[:, -self._size :] = self._distorted(x[:, -self._size :].copy(), draws)

    def change(self, x: Array, steps: Sequence[int], batch_size: int, share: slice, *, compiled: bool) -> Array:
        """In place, for this rank's `share` of several batches: (steps, rows, values)."""
        augment, rows = self._augment, x.shape[1]
        if augment.flip or augment.shift:
            for pixels, step in zip(x[..., -self._size :], steps, strict=True):
                pixels[...] = augmented(pixels, self._shape, augment, self._seed, step, batch_size, share)
        if augment.distorts and rows:
            x = np.ascontiguousarray(x)
            if rows not in self._functions:
                self._functions[rows] = Function(self._distort, {}, self._executor, rows)
            self._functions[rows](x, self._draws(steps, batch_size, share), compiled=compiled)
        return x

    def choices(self, steps: Sequence[int], batch_size: int, share: slice) -> Array:
        """What `change` would choose at random, as (steps, rows, numbers)."""
        moves = np.array([random_moves(self._shape, self._augment, self._seed, step, batch_size) for step in steps])
        draws = [self._draws(steps, batch_size, share)] if self._augment.distorts else []
        return np.concatenate([moves[:, share], *draws], axis=2)

    def changed(self, x: Array, choices: Array) -> Array:
        """What `change` does to one batch, as part of a GPU's step."""
        pixels = moved_images(x[:, -self._size :], self._shape, choices[:, :MOVES].astype(np.int64))
        if self._augment.distorts:
            pixels = self._distorted(pixels, choices[:, MOVES:])
        return np.concatenate([x[:, : -self._size], pixels], axis=1) if x.shape[1] > self._size else pixels
