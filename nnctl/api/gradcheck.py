from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nnctl.config.loading import load_config
from nnctl.data.batches import Batches
from nnctl.errors import InputError
from nnctl.events import Listener, ignore
from nnctl.inspection.gradcheck import ParameterCheck, check_gradients
from nnctl.inspection.test_cases import all_cases
from nnctl.model.trained import build_network
from nnctl.training.setup.assembly import set_up

# Batch norm over very few rows amplifies rounding, but a large network on many rows has a kink near every point.
ROWS = 16
FEW_ROWS = 4
SMALL_NETWORK = 100_000


def gradcheck(
    config: str | Path | None = None, overrides: Sequence[str] = (), listener: Listener = ignore
) -> dict[str, Any]:
    """Check a config's network on a few of its training rows, or without one every built-in component."""
    if config is None and overrides:
        raise InputError("--set needs a CONFIG to change")
    checks = check_components() if config is None else _check_config(config, overrides, listener)
    return {
        "passed": all(check.status != "failed" for check in checks),
        "max_error": max((check.error or 0.0 for check in checks), default=0.0),
        "tensors": [asdict(check) for check in checks],
    }


def check_components(device: str = "cpu") -> list[ParameterCheck]:
    return [
        replace(check, name=f"{component}/{check.name}")
        for component, case in all_cases()
        for check in check_gradients(case.network, case.loss, case.batch, 0, device=device)
    ]


def _check_config(config: str | Path, overrides: Sequence[str], listener: Listener) -> list[ParameterCheck]:
    experiment, document = load_config(config, overrides)
    with document.locating():
        model, dataset = set_up(experiment, listener)
    network = build_network(model.experiment, model.encoder.shape, "float64")
    network.load(model.network.named(model.network.values))
    network = network.member(0)
    rows = FEW_ROWS if network.flops > SMALL_NETWORK else ROWS
    batch = next(
        Batches(dataset.splits["train"], model.encoder, model.head, rows, network.dtype, experiment.seed).epoch()
    )
    settings = model.experiment.train
    winograd = settings.dtype == "float32"
    return check_gradients(
        network, model.loss, batch, experiment.seed, compiles=settings.compile, winograd=winograd, device=model.device
    )
