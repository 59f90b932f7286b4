import shlex
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from nnctl.config.loading import Config, config_name, load_config
from nnctl.data.readers.given import given
from nnctl.errors import StoppedError, WorkError, require_extra
from nnctl.events import CheckpointDue, Listener, Notice, Status, fan_out, ignore, warn
from nnctl.file_settings import PretrainedWeights
from nnctl.model.baseline import baseline_metrics, shortfall
from nnctl.runs.checkpoint import load_progress
from nnctl.runs.folder import BEST, CONFIG, LAST, check_unused, create_run, find_run, noting_the_end, sole_writer
from nnctl.runs.provenance import describe_run
from nnctl.runs.recording import Checkpoints, MetricLog
from nnctl.runs.tensorboard import tensorboard_log
from nnctl.system.interruption import interruption
from nnctl.system.ranks import join
from nnctl.training.loop import Trainer
from nnctl.training.pretraining.stages import PretrainingStage, plan_stages
from nnctl.training.resuming import resumed_trainer
from nnctl.training.setup.assembly import set_up
from nnctl.training.trainers import trainer_for


def train(
    config: Config,
    overrides: Sequence[str] = (),
    out: str | Path | None = None,
    listener: Listener = warn,
    *,
    resume: bool = False,
    from_run: str | Path | None = None,
) -> dict[str, Any]:
    """Train the network of a config: a YAML file, or the same keys as a mapping.

    With `from_run`, a run or a checkpoint, the new run starts from that model.

    Returns the run's folder, its best checkpoint with that one's scores, under `baseline` those of a constant
    prediction, and under `last` the log's last line.
    """
    with join().failing_together():
        return train_this_rank(config, overrides, out, listener, resume=resume, from_run=from_run)


def train_this_rank(
    config: Config,
    overrides: Sequence[str],
    out: str | Path | None,
    listener: Listener,
    *,
    resume: bool,
    from_run: str | Path | None = None,
) -> dict[str, Any]:
    """If this raises, the caller must end the other ranks."""
    world = join()
    name = config_name(config)
    out = Path(out) if out else None
    listener = ignore if world.rank else listener  # rank 0 alone speaks and writes
    experiment, document = world.on_rank_zero(partial(load_config, config, overrides))
    if from_run:
        experiment = experiment.replace(init=PretrainedWeights(checkpoint=str(from_run)))
    if experiment.train.tensorboard:
        require_extra("tensorboardX", "tensorboard")
    with ExitStack() as stack, document.locating():

        def claim() -> Path:
            folder = find_run(Path(document.name), name, out) if resume else create_run(name, out)
            stack.enter_context(sole_writer(folder))
            return folder

        if resume:
            folder = world.on_rank_zero(claim)
            trainer = resumed_trainer(experiment, folder, listener, world)
        else:
            world.on_rank_zero(partial(check_unused, out))
            trainer = trainer_for(*set_up(experiment, listener, world=world), world)
        stages = plan_stages(trainer.model, trainer.dataset, listener, trainer.progress.stages, world)
        stack.enter_context(interruption.deferred(world.rank))
        folder = folder if resume else world.on_rank_zero(claim)
        if world.rank:
            _run(trainer, stages, ignore, ignore)
        else:
            _run_and_record(trainer, stages, folder, listener)
        return world.on_rank_zero(partial(_result, folder, trainer, listener))  # so none returns before the files exist


def _result(folder: Path, trainer: Trainer, listener: Listener) -> dict[str, Any]:
    progress = trainer.progress
    best = load_progress(folder / BEST)
    scores = {name: value for name, value in best["record"].items() if name not in ("epoch", "step", "lr", "seconds")}
    return {
        "run": str(folder),
        "checkpoint": str(folder / BEST),
        "best_epoch": best["epoch"],
        **scores,
        **(_baselines(trainer, scores, listener) if "val_loss" in scores else {"baseline": None}),
        "last": progress.record if progress.epoch else None,
    }


def _baselines(trainer: Trainer, scores: dict[str, Any], listener: Listener) -> dict[str, Any]:
    baselines = {
        key: {f"val_{name}": score for name, score in metrics.scores().items()}
        for key, metrics in baseline_metrics(trainer.model, trainer.dataset.splits["validation"]).items()
    }
    if text := shortfall(trainer.model.head, scores | baselines, "val_"):
        listener(Notice(text))
    return baselines


def _run(trainer: Trainer, stages: list[PretrainingStage], emit: Listener, record: Listener) -> None:
    """`record` hears only of the whole network."""
    for stage in stages:
        stage.run(emit)
        trainer.progress.stages += 1
        record(CheckpointDue())
    trainer.run(fan_out(emit, record))


def _run_and_record(trainer: Trainer, stages: list[PretrainingStage], folder: Path, listener: Listener) -> None:
    experiment = trainer.model.experiment
    describe_run(folder, experiment, trainer.dataset.fingerprints, trainer.world.size)
    listener(Status(f"run {folder}: {_describe(trainer)}"))
    log = MetricLog(folder, trainer.progress.epoch)
    has_backbone = trainer.trained is not trainer.model  # slower to write than its features are to learn
    checkpoints = Checkpoints(
        folder, trainer.snapshot, has_best=trainer.progress.epoch > 0, saves_at_once=not has_backbone
    )
    try:
        with (
            noting_the_end(folder),
            tensorboard_log(folder) if experiment.train.tensorboard else nullcontext(ignore) as board,
        ):
            try:
                _run(trainer, stages, fan_out(log, listener), fan_out(board, checkpoints))
            finally:
                checkpoints.write()
    except StoppedError as stop:
        cure = _how_to_resume(folder, trainer.world.size)
        raise StoppedError(f"stopped after step {trainer.progress.step}. {cure}", stop.signal) from None
    except WorkError as error:
        if (folder / LAST).exists():
            raise WorkError(f"{error}\nThe last good checkpoints are kept in {folder}.") from None
        raise


def _describe(trainer: Trainer) -> str:
    dataset = trainer.dataset
    parameters = sum(parameter.size for parameter in trainer.model.network.trainable)
    rows = " and ".join(
        f"{dataset.splits[name].count:,} {name}" for name in sorted(dataset.splits) if name in dataset.marks
    )
    unit = trainer.model.experiment.data.unit
    members = trainer.model.network.members
    ensemble = f"{members} members of " if members > 1 else ""
    streamed = "" if dataset.splits["train"].in_memory else ", streamed"
    ranks = f", on {trainer.world.size} ranks" if trainer.world.size > 1 else ""
    return f"{ensemble}{parameters:,} parameters, {rows} {unit}{streamed}{ranks}"


def _how_to_resume(folder: Path, ranks: int) -> str:
    run = folder.as_posix()  # a backslash would need quotes, of a kind that cmd.exe does not know
    if given.get() is not None:  # data from Python, for which a command would wait on standard input
        return f"To go on, call nnctl.train as before, with out={run!r} and resume=True"
    launcher = ["mpiexec", "-n", str(ranks)] if ranks > 1 else []
    return "To go on:\n" + shlex.join([*launcher, "nnctl", "train", f"{run}/{CONFIG}", "--out", run, "--resume"])
