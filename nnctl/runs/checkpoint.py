"""The checkpoint format: one safetensors file, with a model's config and preprocessing in its metadata."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

from nnctl import __version__
from nnctl.config.loading import from_portable, portable
from nnctl.config.resolved import ResolvedExperiment
from nnctl.data.duplicates import SeenRows
from nnctl.data.preprocessing import Preprocessing
from nnctl.data.settings import SplitName
from nnctl.errors import InputError
from nnctl.events import Listener, Notice, Status
from nnctl.ops.arrays import Array
from nnctl.runs.folder import find_checkpoint, unfinished_run
from nnctl.runs.migration import migrated_metadata, migrated_tensors
from nnctl.runs.needed_plugins import plugins_in, require_plugins
from nnctl.system.files import atomically

FORMAT = 2
STATE = "optimizer/"  # what the names of its tensors begin with
MOST_HEADER_BYTES = 64_000_000


@dataclass(frozen=True)
class Checkpoint:
    experiment: ResolvedExperiment
    preprocessing: Preprocessing
    fingerprints: dict[SplitName, str]
    progress: dict[str, Any]
    tensors: dict[str, Array]
    seen: SeenRows = field(default_factory=SeenRows)

    @property
    def weights_checksum(self) -> str:
        return _checksum({}, {name: each for name, each in self.tensors.items() if not name.startswith(STATE)})


def _checksum(metadata: dict[str, str], tensors: dict[str, Array]) -> str:
    checksum = zlib.crc32(json.dumps(metadata, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {tensor.shape}".encode(), checksum)
        checksum = zlib.crc32(tensor.data, checksum)
    return f"{checksum:08x}"


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    # safetensors writes a strided array's memory as it lies, not its values.
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in checkpoint.tensors.items()}
    metadata = {
        "format_version": str(FORMAT),
        "nnctl_version": __version__,
        "config": json.dumps(portable(checkpoint.experiment, path.parent)),
        "preprocessing": json.dumps(asdict(checkpoint.preprocessing)),
        "fingerprints": json.dumps(checkpoint.fingerprints),
        "progress": json.dumps(checkpoint.progress),
        "seen_rows": json.dumps(checkpoint.seen.to_json()),
    }
    if plugins := plugins_in(checkpoint.experiment):
        metadata["plugins"] = json.dumps(plugins)
    with atomically(path) as partial:
        try:
            safetensors.numpy.save_file(tensors, partial, metadata | {"checksum": _checksum(metadata, tensors)})
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from None
        _check_header_size(partial)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        _check_header_size(path)
        with safetensors.safe_open(path, "numpy") as file:
            _check_format(path, (file.metadata() or {}).get("format_version", ""))
            yield file
    except OSError as error:
        raise InputError(f"cannot read the checkpoint {path}: {error}") from None
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(f"{path} is cut short, damaged or not a checkpoint ({error})") from None


def load_progress(path: Path) -> dict[str, Any]:
    """From the header alone, so the tensors are neither read nor checked."""
    with _opened(path) as file:
        try:
            return dict(json.loads(file.metadata()["progress"]))
        except (KeyError, ValueError):
            raise InputError(f"{path} is damaged: it does not say how far training had come") from None


def load_checkpoint(path: Path) -> Checkpoint:
    with _opened(path) as file:
        metadata = file.metadata()
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if metadata.pop("checksum", None) != _checksum(metadata, tensors):
        raise InputError(f"{path} is damaged: its content does not match its checksum")
    try:
        if "plugins" in metadata:
            require_plugins(path, metadata["plugins"])
        folder = path.resolve().parent if path.is_symlink() else path.parent
        experiment = from_portable(json.loads(metadata["config"]), folder)
        if metadata["format_version"] == "1":
            metadata = migrated_metadata(metadata)
            tensors = migrated_tensors(tensors, experiment.optimizer, STATE)
        return Checkpoint(
            experiment,
            TypeAdapter(Preprocessing).validate_json(metadata["preprocessing"]),
            json.loads(metadata["fingerprints"]),
            json.loads(metadata["progress"]),
            tensors,
            SeenRows.from_json(json.loads(metadata.get("seen_rows", "{}"))),
        )
    except (KeyError, ValueError, RecursionError) as error:
        writer = metadata.get("nnctl_version")
        raise InputError(f"{path}, from nnctl {writer}, holds metadata that this one cannot use: {error}") from None


def open_checkpoint(path: Path, listener: Listener) -> tuple[Path, Checkpoint]:
    """The one that a file, a run or a config's folder of runs stands for."""
    found = find_checkpoint(path)
    if found != path:
        if news := unfinished_run(path):
            listener(Notice(f"{news}; using {found}"))
        else:
            listener(Status(f"using {found}"))
    return found, load_checkpoint(found)


def _check_header_size(path: Path) -> None:
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
    if MOST_HEADER_BYTES < size < path.stat().st_size:
        raise InputError(f"the metadata of {path} is larger than the limit of {MOST_HEADER_BYTES:,} bytes")


def _check_format(path: Path, version: str) -> None:
    if not version.isdecimal():
        raise InputError(f"{path} is a safetensors file, but not an nnctl checkpoint")
    if int(version) > FORMAT:
        raise InputError(f"{path} has the newer format {version}, and this nnctl reads up to {FORMAT}; upgrade nnctl")
