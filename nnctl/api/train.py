import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from nnctl.config.loading import Config, load_config
from nnctl.data.dataset import Dataset
from nnctl.errors import StoppedError, WorkError
from nnctl.events import CheckpointDue, Listener, Notice, broadcast, ignore
from nnctl.interruption import interruption
from nnctl.origins import STANDARD_INPUT
from nnctl.runs.folder import BEST, CONFIG, LAST, check_unused, create_run, describe_run, find_run, sole_writer
from nnctl.runs.recording import Checkpoints, MetricLog
from nnctl.training.loop import Trainer
from nnctl.training.model import Model
from nnctl.training.pretraining.stages import Stage, plan_stages
from nnctl.training.resuming import resumed_trainer
from nnctl.training.setup import set_up
from nnctl.training.trainers import trainer_for


def train(
    config: Config,
    overrides: Sequence[str] = (),
    out: str | Path | None = None,
    listener: Listener = ignore,
    *,
    resume: bool = False,
) -> dict[str, Any]:
    """Train the network of a config: a YAML file, or the same keys as a mapping.

    Returns the run's folder, its best checkpoint and the last line of its log.
    """
    experiment, document = load_config(config, overrides)
    path = Path("python" if isinstance(config, Mapping) else "stdin" if str(config) == STANDARD_INPUT else config)
    name, out = path.stem, Path(out) if out else None
    with ExitStack() as stack, document.locating():
        if resume:
            folder = find_run(path, name, out)
            stack.enter_context(sole_writer(folder))
            trainer = resumed_trainer(experiment, folder, listener)
        else:
            check_unused(out)
            trainer = trainer_for(*set_up(experiment, listener))
        stages = plan_stages(trainer.model, trainer.dataset, listener, trainer.progress.stages)
        stack.enter_context(interruption.deferred())
        if not resume:
            folder = create_run(name, out)
            stack.enter_context(sole_writer(folder))
        describe_run(folder, trainer.model.experiment, trainer.dataset.fingerprints)
        listener(Notice(f"run {folder}: {_describe(trainer.model, trainer.dataset)}"))
        _run(trainer, stages, folder, listener)
    progress = trainer.progress
    best_epoch = progress.best_epoch if "validation" in trainer.dataset.splits else progress.epoch
    return {"run": str(folder), "checkpoint": str(folder / BEST), "best_epoch": best_epoch, **progress.record}


def _run(trainer: Trainer, stages: list[Stage], folder: Path, listener: Listener) -> None:
    log = MetricLog(folder, trainer.progress.epoch)
    checkpoints = Checkpoints(folder, trainer.capture, has_best=trainer.progress.epoch > 0)
    try:
        try:
            for stage in stages:
                stage.run(broadcast(log, listener))
                trainer.progress.stages += 1
                checkpoints(CheckpointDue())
            trainer.run(broadcast(log, checkpoints, listener))
        finally:
            checkpoints.write()
    except StoppedError as stop:
        command = shlex.join(["nnctl", "train", str(folder / CONFIG), "--out", str(folder), "--resume"])
        raise StoppedError(f"stopped after step {trainer.progress.step}. To go on:\n{command}", stop.signal) from None
    except WorkError as error:
        if (folder / LAST).exists():
            raise WorkError(f"{error}\nThe last good checkpoints are kept in {folder}.") from None
        raise


def _describe(model: Model, dataset: Dataset) -> str:
    parameters = sum(tensor.size for tensor in model.network.trainable)
    rows = " and ".join(f"{dataset.splits[name].count:,} {name}" for name in sorted(dataset.splits))
    return f"{parameters:,} parameters, {rows} rows" + ("" if dataset.splits["train"].in_memory else ", streamed")
