"""Downloads, from a server on this machine."""

import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import write_config

from nnctl.api.evaluate import evaluate
from nnctl.api.train import train
from nnctl.data import downloads
from nnctl.errors import WorkError
from nnctl.events import Progressed, ignore

IMAGES, LABELS = (
    np.random.default_rng(0).integers(256, size=(30, 4, 4), dtype="uint8"),
    np.arange(30, dtype="uint8") % 3,
)


@pytest.fixture
def mirror(monkeypatch):
    folder, checksums = Path("mirror/mnist").resolve(), []
    folder.mkdir(parents=True)
    for name, values in zip(downloads.FILES.values(), (IMAGES, LABELS, 255 - IMAGES[:6], LABELS[:6]), strict=True):
        content = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes() + values.tobytes()
        (folder / name).write_bytes(gzip.compress(content))
        checksums.append(hashlib.sha256(content).hexdigest())
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("NNCTL_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setitem(downloads.DOWNLOADS, "mnist", downloads.Download("", "a test set", tuple(checksums)))
        yield folder
        server.shutdown()


def test_a_named_set_is_downloaded_once(mirror):
    events = []
    run = train(write_config(data={"path": None, "name": "MNIST"}), listener=events.append)["run"]
    assert {event.description for event in events if isinstance(event, Progressed)} >= set(downloads.FILES.values())
    mirror.rename("gone")
    assert evaluate(Path(run))["rows"] == 6
    with h5py.File(downloads.fetch("mnist", ignore)) as file:
        assert (file["train/x"][:] == IMAGES).all()


def test_a_wrong_or_missing_file_is_refused_and_not_kept(mirror):
    served = mirror / downloads.FILES["train/y"]
    right = served.read_bytes()
    served.write_bytes(b"<html>")
    with pytest.raises(WorkError, match="checksum"):
        downloads.fetch("mnist", ignore)
    served.unlink()
    with pytest.raises(WorkError, match="cannot download"):
        downloads.fetch("mnist", ignore)
    served.write_bytes(right)
    assert downloads.fetch("mnist", ignore).exists()
