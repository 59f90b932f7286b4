from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnctl.config.loading import STANDARD_INPUT, load_config
from nnctl.data.dataset import Dataset
from nnctl.errors import WorkError
from nnctl.events import Listener, Notice, broadcast, ignore
from nnctl.runs.folder import BEST, check_unused, create_run
from nnctl.runs.recording import Checkpoints, MetricLog
from nnctl.training.loop import Trainer
from nnctl.training.model import Model
from nnctl.training.setup import set_up


def train(
    config: str | Path, overrides: Sequence[str] = (), out: Path | None = None, listener: Listener = ignore
) -> dict[str, Any]:
    """Train a config's network. Returns the run's folder, its best checkpoint and the last line of its log."""
    experiment, document = load_config(config, overrides)
    if out:
        check_unused(out)
    with document.locating():
        model, dataset = set_up(experiment, listener)
    trainer = Trainer(model, dataset)
    folder = create_run(model.experiment, "stdin" if str(config) == STANDARD_INPUT else Path(config).stem, out)
    listener(Notice(f"run {folder}: {_describe(model, dataset)}"))
    checkpoints = Checkpoints(folder, trainer.capture)
    try:
        record = trainer.run(broadcast(MetricLog(folder), checkpoints, listener))
    except WorkError as error:
        if not trainer.progress.best_epoch:
            raise
        raise WorkError(f"{error} The last good checkpoints are kept in {folder}.") from None
    finally:
        checkpoints.write()
    progress = trainer.progress
    best_epoch = progress.best_epoch if "validation" in dataset.splits else progress.epoch
    return {"run": str(folder), "checkpoint": str(folder / BEST), "best_epoch": best_epoch, **record}


def _describe(model: Model, dataset: Dataset) -> str:
    parameters = sum(tensor.size for tensor in model.network.trainable)
    rows = " and ".join(f"{dataset.splits[name].count:,} {name}" for name in sorted(dataset.splits))
    return f"{parameters:,} parameters, {rows} rows" + ("" if dataset.splits["train"].in_memory else ", streamed")
