"""One image file: what its header says, and its pixels."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from nnctl.data.readers.base import reporting
from nnctl.data.settings import ImageSettings
from nnctl.errors import InputError
from nnctl.ops.arrays import Array

FORMATS = ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM")
GREY_MODES = {"1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F"}
MOST_PIXELS = 120_000_000
TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
BITS_PER_SAMPLE = 258  # TIFF's tags
SAMPLE_FORMAT = 339
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # as Pillow weighs red, green and blue
WHITE_OF_16_BITS = 65535

# Its remarks on odd tags would be printed among the progress lines.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class ImageHeader(NamedTuple):
    size: tuple[int, int]  # height and width, once it is upright
    is_grey: bool
    is_deep: bool  # whether its values need more than an unsigned byte


def _too_large(path: Path) -> InputError:
    return InputError(f"{path} is larger than the limit of {MOST_PIXELS:,} pixels for an image")


def _several_pages(path: Path) -> InputError:
    return InputError(
        f"{path} has several pages or frames, but an image is one row; "
        "save each page as a file of its own, or the stacks as one array in HDF5"
    )


@contextmanager
def _opened(path: Path, *, mapped: bool = False) -> Iterator[Image.Image | None]:
    """None for a TIFF with a type of pixel that Pillow lacks.

    Pillow scrambles a turned TIFF that it has `mapped` into memory, but models of format 1 learned from just that.
    """
    Image.init()
    with reporting(path, ValueError, SyntaxError), path.open("rb") as file:
        try:
            image = Image.open(path if mapped else file, formats=[name for name in FORMATS if name in Image.OPEN])
        except Image.DecompressionBombError:
            raise _too_large(path) from None
        except UnidentifiedImageError:
            file.seek(0)
            if not file.read(4).startswith(TIFF):
                raise ValueError("it does not begin as an image does") from None
            yield None
            return
        with image:
            if image.width * image.height > MOST_PIXELS:
                raise _too_large(path)
            yield image


def _is_deep(image: Any) -> bool:
    """Pillow gives 16-bit colour the mode of 8-bit colour, and drops the lower bits."""
    if image.format == "TIFF":
        return max(image.tag_v2.get(BITS_PER_SAMPLE, (1,))) > 8 or 2 in image.tag_v2.get(SAMPLE_FORMAT, ())
    return image.mode[0] in "IF" or (image.format == "PNG" and any(";16" in str(tile[3]) for tile in image.tile))


def _has_several_pages(path: Path, image: Any) -> bool:
    """Thumbnails do not count, nor do the further pictures that phones put into a JPEG."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    if image.format != "TIFF":
        return True
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        return _tiff_has_several_pages(tiff)


def _tiff_has_several_pages(tiff: Any) -> bool:
    is_stack = (tiff.imagej_metadata or {}).get("images", 1) > 1  # of which only the first may have a header
    return is_stack or any(not (page.is_reduced or page.is_mask) for page in tiff.pages[1:])


def _upright(values: Array, orientation: int) -> Array:
    """By EXIF's numbering of the eight ways to turn and mirror."""
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _tiff_values(path: Path) -> Array:
    import tifffile

    with reporting(path, ValueError, RuntimeError, IndexError), tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        if _tiff_has_several_pages(tiff) or page.imagedepth > 1:
            raise _several_pages(path)
        if page.imagelength * page.imagewidth > MOST_PIXELS:
            raise _too_large(path)
        if not page.size:
            raise ValueError("it has no pixels")
        has_alpha = any(page.extrasamples)
        if page.photometric > 2 or page.samplesperpixel - has_alpha not in (1, 3) or page.sampleformat > 3:
            raise InputError(f"{path} is neither grey nor RGB; save such images as one array in HDF5")
        values = np.atleast_3d(np.moveaxis(page.asarray(), 0, -1) if page.axes[0] == "S" else page.asarray())
        return _upright(values, page.tags.valueof(ExifTags.Base.Orientation, 1))


def _deep_values(path: Path, image: Image.Image | None) -> Array:
    """(height, width, channels), upright, in the type that the file has."""
    if image is None or image.format == "TIFF":
        return _tiff_values(path)
    if image.mode[0] in "IF":
        return np.atleast_3d(np.asarray(ImageOps.exif_transpose(image)))
    import imagecodecs

    with reporting(path, RuntimeError):
        values = imagecodecs.png_decode(path.read_bytes())
    return _upright(values, image.getexif().get(ExifTags.Base.Orientation, 1))


def read_header(path: Path, version: int) -> ImageHeader:
    with _opened(path) as image:
        if image is None:
            height, width, channels = _tiff_values(path).shape
            return ImageHeader((height, width), channels < 3, True)
        if version == 1:  # which turned a TIFF's size twice, and a PNG's never
            may_be_turned = image.format != "PNG"
        else:  # Pillow has turned a TIFF's size, and would decode a PNG to look for EXIF data at its end
            may_be_turned = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
        is_deep = _is_deep(image)
        is_turned = may_be_turned and image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        return ImageHeader(image.size if is_turned else (image.height, image.width), image.mode in GREY_MODES, is_deep)


def value_range(path: Path) -> tuple[float, float]:
    """Of a deep image, without its transparency."""
    with _opened(path) as image:
        values = _deep_values(path, image)
    colours = values[..., : 1 if values.shape[2] < 3 else 3]
    return float(np.nanmin(colours)), float(np.nanmax(colours))


def _resized_bytes(image: Image.Image, settings: ImageSettings) -> Array:
    height, width = settings.height_and_width
    image.draft(None, (2 * max(height, width),) * 2)  # a JPEG decodes several times as fast at a smaller scale
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
        image = Image.fromarray((np.asarray(image).clip(0, WHITE_OF_16_BITS) / 257).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    resized = image.convert("L" if settings.mode == "grey" else "RGB").resize(
        (width, height), Image.Resampling.BILINEAR
    )
    return np.asarray(resized).reshape(height, width, -1)


def _resized_floats(stored: Array, settings: ImageSettings) -> Array:
    values: Array = stored.astype(np.float32)
    if values.shape[2] in (2, 4):
        opaque = np.iinfo(stored.dtype).max if stored.dtype.kind in "iu" else 1
        alpha = values[..., -1:] / opaque
        values = values[..., :-1] * alpha + (settings.white or opaque) * (1 - alpha)
    if settings.mode == "grey" and values.shape[2] == 3:
        values = values @ LUMA[:, None]
    height, width = settings.height_and_width
    planes = [Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(values, 2, 0)]
    resized = np.dstack([np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in planes])
    return np.broadcast_to(resized, (height, width, 1 if settings.mode == "grey" else 3))


def _deep_pixels(path: Path, stored: Array, settings: ImageSettings) -> Array:
    values = _resized_floats(stored, settings)
    if not np.isfinite(values).all():
        raise InputError(f"{path} has pixels that are NaN or infinite; fill them in, or remove the image")
    if settings.depth == "full":
        return values
    white = settings.white or WHITE_OF_16_BITS
    if settings.depth == 8:
        is_unit = stored.dtype.kind == "f" and not settings.white
        if is_unit or values.min() < 0 or values.max() > white:
            raise InputError(
                f"{path} holds {stored.dtype} values from {values.min():g} to {values.max():g}, but images are read "
                "at 8 bits here; convert it to 8 bits, or train with `data.image.depth: full`"
            )
    scaled = values / np.float32(white / 255)
    return scaled.round().astype(np.uint8) if settings.depth == 8 else scaled


def read_pixels(path: Path, settings: ImageSettings) -> Array:
    """(height, width, channels): upright, on white where it is transparent, and stretched to size."""
    with _opened(path, mapped=settings.depth is None) as image:
        if settings.depth is None:  # a model of format 1 knows only the first page, at 8 bits
            if image is None or image.mode == "F":
                raise InputError(f"{path} has a type of pixel that this model was not trained on; convert it to 8 bits")
            return _resized_bytes(image, settings)
        if image and _has_several_pages(path, image):
            raise _several_pages(path)
        if image is None or _is_deep(image):
            return _deep_pixels(path, _deep_values(path, image), settings)
        pixels = _resized_bytes(image, settings)
    if settings.depth != "full":
        return pixels
    if not settings.white:
        raise InputError(
            f"{path} has 8 bits, and there is no telling how its values compare with those of the deeper training "
            "images; give it in their form, or train with the value of white as data.image.white"
        )
    return pixels * np.float32(settings.white / 255)
