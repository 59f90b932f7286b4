"""Images that come as content. They wait in files of the server's own while the readers decode them."""

import base64
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nnctl.errors import InputError

# How PNG, JPEG, GIF, BMP and WebP files begin. TIFF is left out, since one may refer to other files.
SIGNATURES = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF8", b"BM", b"RIFF")


@contextmanager
def image_folder() -> Iterator[Path]:
    """Its name stays out of the messages that a client gets."""
    with TemporaryDirectory() as folder:
        try:
            yield Path(folder)
        except InputError as error:
            raise type(error)(str(error).replace(folder + os.sep, "")) from None


def write_image(folder: Path, number: int, cell: Any) -> str:
    """`cell` is base64, or a data URL."""
    try:
        content = base64.b64decode(cell.rpartition("base64,")[2])
    except (ValueError, AttributeError):
        content = b""
    if not content.startswith(SIGNATURES):
        raise InputError(
            f"image {number} (counting from 0) must be the content of a PNG, JPEG, GIF, BMP or WebP file, in base64"
        )
    path = folder / f"image {number}"
    path.write_bytes(content)
    return str(path)
