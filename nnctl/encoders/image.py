"""Arrays of height x width x 1 or 3 channels, which may also come as image files."""

from typing import Literal

from nnctl.data.settings import ImageSettings
from nnctl.data.tables.encoding import Encoding
from nnctl.encoders.array import ArrayEncoder
from nnctl.ops.arrays import Shape

MODES: dict[int, Literal["grey", "rgb"]] = {1: "grey", 3: "rgb"}


class ImageEncoder(ArrayEncoder):
    @classmethod
    def takes(cls, shape: Shape, encoding: Encoding | None) -> bool:
        return encoding is None and len(shape) == 3 and shape[2] in MODES

    def image_settings(self, reader_version: int) -> ImageSettings:
        *size, channels = self.shape
        takes_bytes = reader_version > 1 and self.scaling.factor == [1 / 255]
        return ImageSettings.model_construct(size=size, mode=MODES[channels], depth=8 if takes_bytes else None)
