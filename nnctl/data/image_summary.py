"""Which file each row's image came from, and what `init` needs to know of the images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnctl.data.samples import Samples
from nnctl.data.settings import Data, ImageSettings
from nnctl.ops.arrays import Array, Shape

SAMPLED = 32  # images
SHORTEST_SIDE, MOST_OBLONG = 8, 3  # an array that is narrower is more likely a sequence
LEAST_COLOUR = 0.02  # how far channels differ in a colour image, against how far its pixels do


@dataclass(frozen=True)
class ImageSummary:
    shape: Shape  # height, width and channels, as they are read
    file_size: list[int] | None  # the usual height and width of files, where the config is free to choose a size
    is_colour: bool  # unlike grey that is stored as RGB


def image_files(samples: Samples, rows: Sequence[int]) -> list[str | Path] | None:
    """None if the rows' images are not files."""
    if samples.schema and (column := samples.schema.image_column):
        place = samples.schema.inputs.index(column)
        return [path for row in rows for path in column.cells_at(samples.x[row : row + 1][:, place])]
    paths = getattr(samples.x, "image_files", None)
    return paths and [paths[row] for row in rows]


def _is_colour(images: Array) -> bool:
    """Of most of them."""
    spread = images.std(axis=3, dtype=np.float64).mean(axis=(1, 2))
    return bool(np.median(spread) > LEAST_COLOUR * images.std(dtype=np.float64))


def summarise_images(samples: Samples, shape: Shape, data: Data, stated: ImageSettings | None) -> ImageSummary | None:
    """For rows of this `shape`, channels last. None if they may as well be other grids of numbers."""
    rows = np.linspace(0, samples.x.shape[0] - 1, SAMPLED, dtype=int).tolist()
    if data.image and (files := image_files(samples, rows)):
        from nnctl.data.readers.images import decoded, usual_size  # Pillow is slow to import

        size = None if stated and stated.size else usual_size(files)
        return ImageSummary(data.image.shape, size, _is_colour(np.concatenate(list(decoded(files, data.image)))))
    height, width, channels = (*shape, 1, 1)[:3]
    if len(shape) > 3 or channels not in (1, 3) or min(height, width) < max(SHORTEST_SIDE, max(shape) / MOST_OBLONG):
        return None
    values = np.concatenate([samples.x[row : row + 1] for row in rows])
    if values.dtype != np.uint8 and (height != width or not values.min() >= 0):
        return None
    if data.layout == "channels_first":
        values = np.moveaxis(values.reshape(-1, channels, height, width), 1, -1)
    return ImageSummary((height, width, channels), None, _is_colour(values.reshape(-1, height, width, channels)))
