"""Random flips and shifts of training images."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnctl.data.settings import Augment
from nnctl.ops.arrays import Array, Shape


def augmented(x: Array, shape: Shape, augment: Augment, seed: int, step: int, batch_rows: int, share: slice) -> Array:
    """A share of a batch, (rows, values), with each row changed as the seed, the step and its place decide."""
    random = np.random.default_rng([seed, step, 2])
    images = x.reshape(len(x), *(1, *shape)[-3:])  # a sequence is an image of height 1
    rows, height, width, channels = images.shape
    if augment.flip:
        flipped = random.random(batch_rows)[share] < 0.5
        images[flipped] = images[flipped, :, ::-1]
    if across := augment.shift:
        down = across if height > 1 else 0
        padded = np.zeros((rows, height + 2 * down, (width + 2 * across) * channels), x.dtype)
        inside = padded[:, down : down + height, across * channels : -across * channels]
        inside[...] = images.reshape(inside.shape)
        tops, lefts = (random.integers(2 * reach + 1, size=batch_rows)[share] for reach in (down, across))
        windows = sliding_window_view(padded, (height, width * channels), (1, 2))
        images = windows[np.arange(rows), tops, lefts * channels]
    return images.reshape(x.shape)
