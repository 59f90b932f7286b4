"""Random crops, rotations, changes of light and cut-outs of training images, as array code that can be compiled.

Places are measured from an image's centre, in pixels.
"""

from typing import NamedTuple

import numpy as np

from nnctl.data.settings import Augment
from nnctl.ops.arrays import Array
from nnctl.ops.rows import take_rows

MOST_STRETCH = 4 / 3  # of a crop's shape against the image's, as in torchvision's RandomResizedCrop


class Draws(NamedTuple):
    """What is drawn for each image."""

    crop_height: Array  # as shares of the image's
    crop_width: Array
    crop_down: Array  # its centre
    crop_across: Array
    angle: Array
    brightness: Array
    contrast: Array
    hole_down: Array  # the centre of the cut-out
    hole_across: Array


def random_draws(size: tuple[int, int], augment: Augment, seed: int, step: int, batch_rows: int) -> Array:
    """(rows, draws) for images of this height and width."""
    uniform = np.random.default_rng([seed, step, 3]).uniform(-1, 1, (len(Draws._fields), batch_rows))
    area, stretch, down, across, angle, brightness, contrast, hole_down, hole_across = uniform
    area = 1 - (1 - augment.crop) * np.abs(area)
    stretch = np.clip(MOST_STRETCH**stretch, area, 1 / area)  # so that the crop lies within the image
    height, width = np.sqrt(area * stretch), np.sqrt(area / stretch)
    draws = Draws(
        crop_height=height,
        crop_width=width,
        crop_down=down * (1 - height) * size[0] / 2,
        crop_across=across * (1 - width) * size[1] / 2,
        angle=np.radians(augment.rotate) * angle,
        brightness=1 + augment.brightness * brightness,
        contrast=1 + augment.contrast * contrast,
        hole_down=hole_down * size[0] / 2,
        hole_across=hole_across * size[1] / 2,
    )
    return np.stack(draws, axis=1)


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
    drawn = Draws(*(draws[:, index, None, None].astype(images.dtype) for index in range(draws.shape[1])))
    row, column = ((np.arange(length) - (length - 1) / 2).astype(images.dtype) for length in (height, width))
    row = row[:, None]
    if augment.crop < 1 or augment.rotate:
        down, across = row * drawn.crop_height, column * drawn.crop_width
        cos, sin = np.cos(drawn.angle), np.sin(drawn.angle)
        images = _sampled(
            images, cos * down - sin * across + drawn.crop_down, sin * down + cos * across + drawn.crop_across
        )
    if augment.brightness:
        images = black + (images - black) * drawn.brightness[..., None]
    mean = images.mean(axis=(1, 2, 3), keepdims=True)
    if augment.contrast:
        images = mean + (images - mean) * drawn.contrast[..., None]
    if augment.cutout:
        in_rows = np.abs(row - drawn.hole_down) < augment.cutout * height / 2
        in_columns = np.abs(column - drawn.hole_across) < augment.cutout * width / 2
        images = np.where((in_rows & in_columns)[..., None], mean, images)
    return images
