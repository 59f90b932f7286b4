"""Image files, and folders of them with a subfolder for each class."""

import os
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from nnctl.data.lazy_arrays import SPARSE_MEMORY, collected
from nnctl.data.readers.base import READER_VERSION, ArrayFile, ImageCell, Loaded, ReadOptions, Stored, file_identity
from nnctl.data.readers.image_files import ImageHeader, read_header, read_pixels, value_range
from nnctl.data.readers.image_folders import Example, Folder, read_folder
from nnctl.data.settings import ImageSettings
from nnctl.errors import InputError
from nnctl.events import Listener, Progressed, ignore
from nnctl.ops.arrays import Array
from nnctl.system.machine import usable_cores

T = TypeVar("T")
File = str | Path

KEPT_SIDE, SHRUNK_SIDE = 96, 64  # by default, images up to the first size keep it, and others get the second
DECODED_AT_ONCE = 64
WHITES = (1, 255, 4095, 65535)  # of floats, and of 8, 12 and 16 bits
MOST_MEASURED = 32  # images, to find which of those fits


def printable_path(path: Path) -> str:
    """A file's name need not be valid UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _read(reader: Callable[[Path], T], file: File) -> T:
    try:
        return reader(Path(file))
    except InputError as error:
        if isinstance(file, ImageCell):
            raise InputError(f"{file.place()}: {error}; replace the image, or remove the row") from None
        raise


def decoded(files: Sequence[File], settings: ImageSettings, emit: Listener = ignore) -> Iterator[Array]:
    """Blocks of (images, height, width, channels)."""
    read = partial(_read, partial(read_pixels, settings=settings))
    with ThreadPoolExecutor(usable_cores()) as pool, _quietly():
        for start in range(0, len(files), DECODED_AT_ONCE):
            emit(Progressed("reading images", start, len(files)))
            yield np.array(list(pool.map(read, files[start : start + DECODED_AT_ONCE])), settings.dtype)


def _headers(files: Sequence[File], version: int) -> list[ImageHeader]:
    return [_read(partial(read_header, version=version), file) for file in files]


@contextmanager
def _quietly() -> Iterator[None]:
    """Pillow warns of odd files that it reads all the same."""
    with warnings.catch_warnings(action="ignore"):
        yield


@_quietly()
def usual_size(files: Sequence[File]) -> list[int]:
    return [round(side) for side in np.median([header.size for header in _headers(files, READER_VERSION)], axis=0)]


def _white(deep: Sequence[File]) -> float | None:
    """None where the values are measurements rather than shades, such as negative ones."""
    lows, highs = zip(*map(partial(_read, value_range), deep[:: -(-len(deep) // MOST_MEASURED)]), strict=True)
    return next((float(white) for white in WHITES if min(lows) >= 0 and max(highs) <= white), None)


def _with_depth(settings: ImageSettings, deep: Sequence[File], shallow: Sequence[File]) -> ImageSettings:
    if not deep:
        return settings.replace(depth=8)
    white = settings.white or _white(deep)
    if shallow and not white:
        raise InputError(
            f"{shallow[0]} has 8 bits, and there is no telling how its values compare with those of {deep[0]}; "
            "save all images in one form, or give the value of white as data.image.white"
        )
    return settings.replace(depth="mixed" if shallow else "full", white=white)


def _size(usual: Array, backbone_size: int | None) -> list[int]:
    if backbone_size:
        size = np.minimum(usual, backbone_size)
    else:
        size = usual * (1 if usual.max() <= KEPT_SIDE else SHRUNK_SIDE / usual.max())
    return [max(1, round(side)) for side in size.tolist()]


@_quietly()
def settled_for(paths: Sequence[File], options: ReadOptions) -> ImageSettings:
    """What the settings leave open: grey only if all images are, their usual size, shrunk if large, and their depth."""
    settings, version = options.data.image or ImageSettings(), options.version
    has_depth = settings.depth is not None or version == 1
    if settings.size and settings.mode and has_depth:
        return settings
    headers = _headers(paths, version)
    size = _size(np.median([header.size for header in headers], axis=0), options.backbone_size)
    mode = "grey" if all(header.is_grey for header in headers) else "rgb"
    settings = settings.replace(size=settings.size or size, mode=settings.mode or mode)
    deep = [path for path, header in zip(paths, headers, strict=True) if header.is_deep]
    shallow = [path for path, header in zip(paths, headers, strict=True) if not header.is_deep]
    return settings if has_depth else _with_depth(settings, deep, shallow)


class _Pixels(Loaded):
    """Many images wait in a temporary file, so that memory does not grow with their number."""

    def __init__(
        self, name: str, identity: Hashable, files: Sequence[File], settings: ImageSettings, options: ReadOptions
    ) -> None:
        self.image_files = files
        self.is_sparse = options.version > 1
        memory = min(options.memory, SPARSE_MEMORY) if self.is_sparse else options.memory
        load = partial(collected, decoded(files, settings, options.emit), memory)
        super().__init__(name, identity, (len(files), *settings.shape), np.dtype(settings.dtype), load)


class Images(ArrayFile):
    """`x` holds the images and `y` their folders' names, under train/, validation/ and test/ where those exist."""

    def __init__(self, paths: Sequence[Path], options: ReadOptions, layout_version: int, *, with_splits: bool) -> None:
        self._options = options
        self._groups: dict[str, list[Example]] = {}
        self._doubt: str | None = None
        for path in paths:
            folder = Folder([Example(path, None, None)])
            if path.is_dir():
                folder = read_folder(path, options.emit, layout_version, with_splits=with_splits)
            self._doubt = self._doubt or folder.doubt
            for example in folder.examples:
                self._groups.setdefault(f"{example.split}/" if example.split else "", []).append(example)
        if not self._groups:
            raise InputError(
                f"{paths[0]} holds no images, and no data files without subfolders beside them; "
                "give the files themselves, or a glob"
            )
        training = [example.path for example in self._groups.get("train/") or next(iter(self._groups.values()))]
        self.settings = settled_for(training, options)
        arrays: dict[str, tuple[tuple[int, ...], object]] = {}
        for prefix, examples in self._groups.items():
            arrays[f"{prefix}x"] = (len(examples), *self.settings.shape), np.dtype(self.settings.dtype)
            if any(example.label for example in examples):
                arrays[f"{prefix}y"] = (len(examples),), "text"
        super().__init__(paths[0], arrays)

    def stored(self, key: str) -> Stored:
        paths, _, labels = zip(*self._groups[key[:-1]], strict=True)
        name = f"the {key[:-2] or 'set of'} images in {self.name}"
        identity = tuple(map(file_identity, paths[:1] + paths[-1:]))
        if key.endswith("x"):
            return _Pixels(name, identity, paths, self.settings, self._options)
        if self._doubt:
            raise InputError(self._doubt)
        if None in labels:
            raise InputError(f"{paths[labels.index(None)]} is in no class's folder; move it into one")
        return Loaded.of(name, identity, np.array([os.fsencode(label) for label in labels]))

    def labels_of_rows(self, key: str) -> Mapping[str, list[str]]:
        return {"file": [printable_path(example.path) for example in self._groups[key[:-1]]]}
