from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnctl.api.opening import open_model
from nnctl.config.loading import load_config
from nnctl.errors import InputError
from nnctl.events import Listener, ignore
from nnctl.inspection.summary import summarise
from nnctl.training.setup.resolving import resolve


def summary(
    path: Path,
    overrides: Sequence[str] = (),
    listener: Listener = ignore,
    *,
    timed: bool = False,
    kernels: bool = False,
) -> dict[str, Any]:
    """The layers and costs of a config's network, or of a checkpoint's."""
    if path.is_dir() or path.suffix == ".safetensors":
        if overrides:
            raise InputError("--set changes a config, not a checkpoint")
        model = open_model(path, listener).model
        return summarise(model.experiment, model.network, None, timed=timed, kernels=kernels)
    experiment, document = load_config(path, overrides)
    with document.locating():
        design = resolve(experiment, listener)
    return summarise(
        design.experiment, design.network, design.by_split["train"].x.shape[0], timed=timed, kernels=kernels
    )
