"""A table with a column of image files. If it has no other inputs, its rows have the shape of the images."""

from dataclasses import replace

import numpy as np

from nnctl.data.rows import Rows
from nnctl.data.scaling import Scaling, Statistics
from nnctl.data.settings import ImageSettings, Normalize
from nnctl.data.tables.encoding import Encoding
from nnctl.data.tables.image_encoding import ImageEncoding
from nnctl.encoders.table import TableEncoder
from nnctl.nn.activations import Bounds
from nnctl.ops.arrays import Shape


class ImageTableEncoder(TableEncoder):
    @classmethod
    def takes(cls, shape: Shape, encoding: Encoding | None) -> bool:
        return encoding is not None and encoding.image is not None

    @property
    def _image(self) -> ImageEncoding:
        assert self.encoding.image
        return self.encoding.image

    @property
    def spatial_shape(self) -> Shape:
        return self._image.shape

    def statistics(self, rows: Rows) -> Statistics:
        """Of the other columns, if there are any."""
        if not (width := self.encoding.first_pixel):
            return super().statistics(rows)
        return Statistics(lambda: (x[:, :width].copy() for x, _ in rows.blocks()), (width,), rows.x.dtype)

    def fit_scaling(self, inputs: Statistics, normalize: Normalize, reconstructed_in: Bounds | None) -> Scaling:
        """Pixels go from 0 for black to 1 for white, whatever is done to the other columns."""
        factor, pixels = 1 / self._image.brightest, self._image.width
        if not (width := self.encoding.first_pixel):
            return Scaling.by(factor)
        table = TableEncoder(shape=(width,), encoding=replace(self.encoding, image=None))
        own = table.fit_scaling(inputs, normalize, reconstructed_in)
        offsets, factors = (np.resize(numbers, width).tolist() for numbers in (own.offset, own.factor))
        return Scaling(offsets + [0.0] * pixels, factors + [factor] * pixels)

    def image_settings(self, reader_version: int) -> ImageSettings:
        return self._image.settings
