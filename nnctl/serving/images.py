"""Images that come as content. They wait in files of the server's own while the readers decode them."""

import base64
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nnctl.data.readers.base import READER_VERSION
from nnctl.data.readers.image_files import read_header
from nnctl.errors import InputError
from nnctl.model.trained import Model
from nnctl.serving.limits import MOST_PIXELS, check_limit

# How PNG, JPEG, GIF, BMP and WebP files begin. TIFF is left out, since one may refer to other files.
SIGNATURES = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF8", b"BM", b"RIFF")


def takes_images(model: Model) -> bool:
    return model.encoder.image_settings(model.reader_version) is not None


def _decoded(number: int, cell: Any) -> bytes:
    try:
        content = base64.b64decode(cell.rpartition("base64,")[2])
    except (ValueError, AttributeError):
        content = b""
    if not content.startswith(SIGNATURES):
        raise InputError(
            f"image {number} (counting from 0) must be the content of a PNG, JPEG, GIF, BMP or WebP file, in base64"
        )
    return content


@contextmanager
def image_files(cells: Sequence[Any]) -> Iterator[list[str]]:
    """A path for each cell of base64 or data URL. Their folder stays out of the messages that a client gets."""
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"image {number}") for number in range(len(cells))]
        try:
            pixels = 0
            for number, (path, cell) in enumerate(zip(paths, cells, strict=True)):
                path.write_bytes(_decoded(number, cell))
                pixels += math.prod(read_header(path, READER_VERSION).size)
                check_limit(pixels, MOST_PIXELS, "pixels")
            yield list(map(str, paths))
        except InputError as error:
            raise type(error)(str(error).replace(folder + os.sep, "")) from None
