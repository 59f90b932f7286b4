"""Random crops, rotations, changes of light and cut-outs of training images, as array code that can be compiled.

Places are measured from an image's centre, in pixels.
"""

from enum import IntEnum

import numpy as np

from nnctl.data.settings import Augment
from nnctl.ops.arrays import Array
from nnctl.ops.rows import take_rows

MOST_STRETCH = 4 / 3  # of a crop's shape against the image's, as in torchvision's RandomResizedCrop


class Draw(IntEnum):
    """The numbers that are drawn for each image."""

    HEIGHT = 0  # of the crop, as shares of the image's
    WIDTH = 1
    DOWN = 2  # its centre
    ACROSS = 3
    ANGLE = 4
    BRIGHTNESS = 5
    CONTRAST = 6
    HOLE_DOWN = 7  # the centre of the cut-out
    HOLE_ACROSS = 8


def random_draws(size: tuple[int, int], augment: Augment, seed: int, step: int, batch_rows: int) -> Array:
    """(rows, draws) for images of this height and width."""
    area, stretch, *uniform = np.random.default_rng([seed, step, 3]).uniform(-1, 1, (len(Draw), batch_rows))
    down, across, angle, brightness, contrast, hole_down, hole_across = uniform
    area = 1 - (1 - augment.crop) * np.abs(area)
    stretch = np.clip(MOST_STRETCH**stretch, area, 1 / area)  # so that the crop lies within the image
    height, width = np.sqrt(area * stretch), np.sqrt(area / stretch)
    crop = [height, width, down * (1 - height) * size[0] / 2, across * (1 - width) * size[1] / 2]
    light = [1 + augment.brightness * brightness, 1 + augment.contrast * contrast]
    hole = [hole_down * size[0] / 2, hole_across * size[1] / 2]
    return np.stack([*crop, np.radians(augment.rotate) * angle, *light, *hole], axis=1)


def _neighbours(places: Array, length: int) -> tuple[Array, Array, Array]:
    """The pixels before and after each place, and the share of the second. Past an edge, that edge goes on."""
    index = np.clip(places + (length - 1) / 2, 0, length - 1)
    before = index.astype(np.int32)
    return before, np.minimum(before + 1, length - 1), (index - before.astype(index.dtype))[..., None]


def _sampled(images: Array, down: Array, across: Array) -> Array:
    """Bilinear interpolation at a place for each pixel."""
    count, height, width, channels = images.shape
    pixels = images.reshape(count * height * width, channels)
    first_rows = np.arange(count, dtype=np.int32)[:, None, None] * height
    top, bottom, lower_share = _neighbours(down, height)
    left, right, right_share = _neighbours(across, width)

    def along(row: Array) -> Array:
        first, second = (take_rows((first_rows + row) * width + column, pixels) for column in (left, right))
        between: Array = first + right_share * (second - first)
        return between

    upper = along(top)
    result: Array = upper + lower_share * (along(bottom) - upper)
    return result


def distorted(images: Array, draws: Array, augment: Augment, black: Array) -> Array:
    """Of (rows, height, width, channels). `black` is the value of each channel without light."""
    height, width = images.shape[1:3]
    drawn = {each: draws[:, each, None, None].astype(images.dtype) for each in Draw}
    row, column = ((np.arange(length) - (length - 1) / 2).astype(images.dtype) for length in (height, width))
    row = row[:, None]
    if augment.crop < 1 or augment.rotate:
        down, across = row * drawn[Draw.HEIGHT], column * drawn[Draw.WIDTH]
        cos, sin = np.cos(drawn[Draw.ANGLE]), np.sin(drawn[Draw.ANGLE])
        images = _sampled(
            images, cos * down - sin * across + drawn[Draw.DOWN], sin * down + cos * across + drawn[Draw.ACROSS]
        )
    if augment.brightness:
        images = black + (images - black) * drawn[Draw.BRIGHTNESS][..., None]
    mean = images.mean(axis=(1, 2, 3), keepdims=True)
    if augment.contrast:
        images = mean + (images - mean) * drawn[Draw.CONTRAST][..., None]
    if augment.cutout:
        in_rows = np.abs(row - drawn[Draw.HOLE_DOWN]) < augment.cutout * height / 2
        in_columns = np.abs(column - drawn[Draw.HOLE_ACROSS]) < augment.cutout * width / 2
        images = np.where((in_rows & in_columns)[..., None], mean, images)
    return images
