"""An encoder owns all that follows from a kind of input. To add one, write its file and list it here."""

from dataclasses import replace

from nnctl.data.preprocessing import Preprocessing, SeriesInputs
from nnctl.data.tables.encoding import Encoding
from nnctl.encoders.array import ArrayEncoder
from nnctl.encoders.base import InputEncoder
from nnctl.encoders.image import ImageEncoder
from nnctl.encoders.image_table import ImageTableEncoder
from nnctl.encoders.series import SeriesEncoder
from nnctl.encoders.table import TableEncoder
from nnctl.ops.arrays import Shape

__all__ = ["InputEncoder", "encoder_for", "restore_encoder"]

# The most particular first.
ENCODERS: tuple[type[InputEncoder], ...] = (ImageTableEncoder, TableEncoder, ImageEncoder, ArrayEncoder)


def encoder_for(
    shape: Shape, stored_shape: Shape, encoding: Encoding | None, series: SeriesInputs | None = None
) -> InputEncoder:
    """Not yet fitted."""
    if series:
        return SeriesEncoder(shape=shape, stored_shape=stored_shape, encoding=encoding, series=series)
    kind = next(kind for kind in ENCODERS if kind.takes(shape, encoding))
    return kind(shape=shape, stored_shape=stored_shape, encoding=encoding)


def restore_encoder(stored: Preprocessing) -> InputEncoder:
    encoder = encoder_for(stored.input_shape, stored.stored_shape, stored.encoding, stored.series)
    return replace(encoder, scaling=stored.inputs, input_range=stored.input_range)
