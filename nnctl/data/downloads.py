"""Well-known data sets: downloaded once, checked, and kept in the native layout."""

import gzip
import hashlib
import io
import logging
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnctl.data.native import native_file
from nnctl.data.readers.arrays import read_header
from nnctl.errors import WorkError
from nnctl.events import Listener, Notice, Progressed
from nnctl.ops.arrays import Array
from nnctl.system.files import cache_folder, writing

MOST_BYTES = 100_000_000
FILES = {
    "train/x": "train-images-idx3-ubyte.gz",
    "train/y": "train-labels-idx1-ubyte.gz",
    "test/x": "t10k-images-idx3-ubyte.gz",
    "test/y": "t10k-labels-idx1-ubyte.gz",
}


@dataclass(frozen=True)
class Download:
    url: str
    credit: str
    sha256: tuple[str, ...]  # of the FILES unpacked, since mirrors compress them anew


DOWNLOADS = {
    "mnist": Download(
        "https://storage.googleapis.com/cvdf-datasets/mnist",
        "MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges",
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
    ),
    "fashion-mnist": Download(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        "Fashion-MNIST, by Zalando Research (MIT licence)",
        (
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
    ),
}


class _Meter:
    """The progress bar that pooch expects, as events."""

    def __init__(self, description: str, emit: Listener) -> None:
        self._description = description
        self._emit = emit
        self._done = 0
        self.total = 0

    def update(self, size: int) -> None:
        self._done += size
        self._emit(Progressed(self._description, self._done, self.total or None))

    def reset(self) -> None:
        self._done = 0

    def close(self) -> None: ...


def _download(url: str, folder: Path, emit: Listener) -> Path:
    import pooch

    pooch.get_logger().setLevel(logging.ERROR)
    name = url.rpartition("/")[2]
    downloader = pooch.HTTPDownloader(progressbar=_Meter(name, emit), chunk_size=1 << 16, timeout=30)
    try:
        return Path(pooch.retrieve(url, None, name, folder, downloader=downloader))
    except OSError as error:
        raise WorkError(
            f"cannot download {url} ({error}). Set NNCTL_MIRROR to another address, or put {name} in {folder}"
        ) from None


def _checked_array(file: Path, sha256: str) -> Array:
    content = b""
    with suppress(OSError, EOFError, zlib.error), gzip.open(file) as unpacked:
        content = unpacked.read(MOST_BYTES)
    if hashlib.sha256(content).hexdigest() != sha256:
        file.unlink()
        raise WorkError(f"{file.name} does not match its checksum, and was discarded; try again")
    header = read_header(stream := io.BytesIO(content))
    return np.frombuffer(content, header.dtype, offset=stream.tell()).reshape(header.shape)


def fetch(name: str, emit: Listener) -> Path:
    """The data set's file in the cache, downloaded if it is not there yet."""
    download = DOWNLOADS[name]
    path = cache_folder() / "datasets" / f"{name}.h5"
    if path.exists():
        return path
    url = f"{mirror.rstrip('/')}/{name}" if (mirror := os.environ.get("NNCTL_MIRROR")) else download.url
    emit(Notice(f"downloading {download.credit}, to {path}"))
    originals = path.with_suffix("")
    with writing(originals):
        originals.mkdir(parents=True, exist_ok=True)
    files = (_download(f"{url}/{file}", originals, emit) for file in FILES.values())
    arrays = list(map(_checked_array, files, download.sha256))
    with native_file(path) as native:
        native.attrs["source"] = download.credit
        native.update(zip(FILES, arrays, strict=True))
    return path
