"""Random flips and shifts of training images."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnctl.data.settings import Augment
from nnctl.ops.arrays import Array, Shape
from nnctl.ops.rows import take_rows


def _image_shape(shape: Shape) -> Shape:
    return (1, *shape)[-3:]  # a sequence is an image of height 1


def _reaches(shape: Shape, augment: Augment) -> tuple[int, int]:
    return augment.shift if _image_shape(shape)[0] > 1 else 0, augment.shift


def random_moves(shape: Shape, augment: Augment, seed: int, step: int, batch_rows: int) -> Array:
    """For each row of a batch: whether it is flipped, and how far up and to the left it then moves."""
    random = np.random.default_rng([seed, step, 2])
    moves = np.zeros((batch_rows, 3), np.int64)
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
