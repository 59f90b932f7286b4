from pathlib import Path
from typing import NamedTuple

from nnctl.config.experiment import DEVICES
from nnctl.data.settings import Csv
from nnctl.errors import InputError
from nnctl.events import Listener
from nnctl.execution.executor import require_device
from nnctl.model.trained import Model
from nnctl.runs.checkpoint import Checkpoint, open_checkpoint
from nnctl.wording import suggest


class OpenedModel(NamedTuple):
    path: Path  # of the checkpoint
    checkpoint: Checkpoint
    model: Model


def open_model(
    path: Path | OpenedModel, listener: Listener, csv: Csv | None = None, device: str = "cpu"
) -> OpenedModel:
    """The model that a file, a run or a config's folder of runs stands for, unless it is open already."""
    if isinstance(path, OpenedModel):
        return path
    if device not in DEVICES:
        raise InputError(f"there is no device {device!r}; {suggest(device, DEVICES)}")
    path, checkpoint = open_checkpoint(path, listener)
    require_device(device, listener)
    return OpenedModel(path, checkpoint, Model.restore(checkpoint, csv, device=device))
