"""Named columns of numbers, booleans, dates and categories."""

import numpy as np

from nnctl.data.labels import Label
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.scaling import Scaling, Statistics
from nnctl.data.settings import Data, ImageSettings, Normalize
from nnctl.data.splits import draw_shares
from nnctl.data.tables.encoding import Encoding
from nnctl.encoders.base import InputEncoder
from nnctl.encoders.image import ImageEncoder
from nnctl.ops.arrays import Array, Shape

FILL_ROUNDING = 1e-11  # by which the mean that fills a table's gaps may differ from a constant column's value


def fit_encoding(train: Samples, data: Data, classes: list[Label] | None, *, reconstructs: bool) -> Encoding | None:
    """None for samples that are no table. It comes before the encoder, since it decides the number of inputs."""
    if not train.schema:
        return None
    rows = Rows(train.x, None, draw_shares(train, data, classes)["train"], 1 << 26)
    clips = data.clip and not reconstructs  # to an autoencoder, a far value is an anomaly
    return Encoding.fit(train.schema, (x for x, _ in rows.blocks()), data.max_categories, clips=clips)


class TableEncoder(InputEncoder):
    encoding: Encoding

    @classmethod
    def takes(cls, shape: Shape, encoding: Encoding | None) -> bool:
        return encoding is not None

    def _restricted(self, scaling: Scaling) -> Scaling:
        """Flags stay 0 and 1."""
        if (numbers := self.encoding.is_number).all():
            return scaling
        return Scaling(np.where(numbers, scaling.offset, 0).tolist(), np.where(numbers, scaling.factor, 1).tolist())

    def _constant(self, inputs: Statistics, normalize: Normalize) -> Array:
        return inputs.is_constant(FILL_ROUNDING)

    def image_settings(self, reader_version: int) -> ImageSettings | None:
        """A table of pixels, with a `data.shape`, stands for images."""
        if not ImageEncoder.takes(self.shape, None):
            return None
        return ImageEncoder(shape=self.shape, scaling=self.scaling).image_settings(reader_version)
