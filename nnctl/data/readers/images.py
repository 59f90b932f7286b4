"""Image files, and folders of them with a subfolder for each class."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from nnctl.core.arrays import Array
from nnctl.data.columns import collected
from nnctl.data.keys import SPLIT_WORDS
from nnctl.data.readers.base import ArrayFile, Loaded, Reading, Stored, file_identity, reporting
from nnctl.data.settings import ImageSettings
from nnctl.errors import InputError
from nnctl.events import Notice, Working
from nnctl.system.machine import usable_cores

SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".pgm", ".ppm", ".pbm"}
FORMATS = ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM")
GREY_MODES = {"1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F"}
MOST_PIXELS = 120_000_000
KEPT_SIDE, SHRUNK_SIDE = 96, 64  # by default, images up to the first size keep it, and others get the second
DECODED_AT_ONCE = 64


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = InputError(f"{path} is larger than the limit of {MOST_PIXELS:,} pixels for an image")
    Image.init()
    with reporting(path, ValueError, SyntaxError):
        try:
            with Image.open(path, formats=[name for name in FORMATS if name in Image.OPEN]) as image:
                if image.width * image.height > MOST_PIXELS:
                    raise too_large
                yield image
        except Image.DecompressionBombError:
            raise too_large from None


def _pixels(path: Path, settings: ImageSettings) -> Array:
    """(height, width, channels) bytes: upright, on white where it is transparent, and stretched to size."""
    (height, width), mode = settings.height_and_width, "L" if settings.mode == "grey" else "RGB"
    with _opened(path) as file:
        file.draft(None, (2 * max(height, width),) * 2)  # a JPEG decodes several times as fast at a smaller scale
        image = ImageOps.exif_transpose(file)
        if image.mode == "F":
            raise InputError(f"{path} holds floating-point pixels, whose range is unknown; store such images in HDF5")
        if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
            image = Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        resized = image.convert(mode).resize((width, height), Image.Resampling.BILINEAR)
        return np.asarray(resized).reshape(height, width, -1)


def _settle(paths: Sequence[Path], settings: ImageSettings) -> ImageSettings:
    """What the settings leave open: grey only if all images are, and their usual size, shrunk if it is large."""
    if settings.size and settings.mode:
        return settings
    sizes, is_grey = Counter[tuple[int, int]](), True
    for path in paths:
        with _opened(path) as image:
            turned = image.format != "PNG" and image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
            sizes[image.size if turned else (image.height, image.width)] += 1
            is_grey &= image.mode in GREY_MODES
    usual = np.median(list(sizes.elements()), axis=0)
    size = np.maximum(1, usual * (1 if usual.max() <= KEPT_SIDE else SHRUNK_SIDE / usual.max())).round().astype(int)
    return settings.replace(size=settings.size or size.tolist(), mode=settings.mode or ("grey" if is_grey else "rgb"))


def _visible_files(folder: Path) -> list[Path]:
    found, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        is_new = file_identity(parent) not in seen
        seen.add(file_identity(parent))
        folders[:] = [name for name in folders if is_new and not name.startswith((".", "__MACOSX"))]
        found += [Path(parent, name) for name in files if is_new and not name.startswith(".")]
    return sorted(found)


class Images(ArrayFile):
    """`x` holds the images and `y` their folders' names, under train/, validation/ and test/ where those exist."""

    def __init__(self, paths: Sequence[Path], reading: Reading, *, with_splits: bool) -> None:
        self._reading, self._with_splits = reading, with_splits
        self._groups: dict[str, list[tuple[Path, str | None]]] = {}
        for path in paths:
            if path.is_dir():
                self._add_folder(path)
            else:
                self._groups.setdefault("", []).append((path, None))
        if not self._groups:
            raise InputError(f"{paths[0]} holds no images, and no other data files")
        with warnings.catch_warnings(action="ignore"):
            files = self._groups.get("train/") or next(iter(self._groups.values()))
            self.settings = _settle([path for path, _ in files], reading.data.image or ImageSettings())
        shape = (*self.settings.height_and_width, 1 if self.settings.mode == "grey" else 3)
        arrays: dict[str, tuple[tuple[int, ...], object]] = {}
        for prefix, files in self._groups.items():
            arrays[f"{prefix}x"] = (len(files), *shape), "uint8"
            if any(label for _, label in files):
                arrays[f"{prefix}y"] = (len(files),), "text"
        super().__init__(paths[0], arrays)

    def _add_folder(self, folder: Path) -> None:
        files = _visible_files(folder)
        images = [path for path in files if path.suffix.lower() in SUFFIXES]
        if images and (others := sorted(set(files) - set(images))):
            self._reading.emit(Notice(f"skipped {len(others):,} files that are not images, such as {others[0]}"))
        places = {path: path.relative_to(folder).parts[:-1] for path in images}
        tops = {SPLIT_WORDS.get(place[0].lower()) for place in places.values() if place}
        # Beside `bus` and `car`, `train` is a class.
        has_splits = self._with_splits and "train" in tops and (None not in tops or len(tops) > 2)
        for path, place in places.items():
            split = SPLIT_WORDS.get(place[0].lower()) if place and has_splits else None
            if has_splits and not split:
                raise InputError(f"{path} is in none of the train, validation and test folders beside it; move it")
            label = next(iter(place[1:] if has_splits else place), None)
            self._groups.setdefault(f"{split}/" if split else "", []).append((path, label))

    def _decoded(self, paths: Sequence[Path]) -> Iterator[Array]:
        with ThreadPoolExecutor(usable_cores()) as pool, warnings.catch_warnings(action="ignore"):
            for start in range(0, len(paths), DECODED_AT_ONCE):
                self._reading.emit(Working("reading images", start, len(paths)))
                images = pool.map(partial(_pixels, settings=self.settings), paths[start : start + DECODED_AT_ONCE])
                yield np.array(list(images))

    def column(self, key: str) -> Stored:
        paths, labels = zip(*self._groups[key[:-1]], strict=True)
        name = f"the {key[:-2] or 'set of'} images in {self.name}"
        identity = tuple(map(file_identity, paths[:1] + paths[-1:]))
        if key.endswith("x"):
            load = partial(collected, self._decoded(paths), self._reading.memory)
            return Loaded(name, identity, self.shapes[key], np.dtype(np.uint8), load)
        if None in labels:
            raise InputError(f"{paths[labels.index(None)]} is in no class's folder; move it into one")
        names = np.array([os.fsencode(label) for label in labels])
        return Loaded(name, identity, names.shape, names.dtype, lambda: names)

    def labels_of_rows(self, key: str) -> Mapping[str, list[str]]:
        return {"file": [os.fsencode(path).decode(errors="backslashreplace") for path, _ in self._groups[key[:-1]]]}
