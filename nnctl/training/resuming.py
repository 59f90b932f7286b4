"""Going on with a run, provided that its config and data are still the same."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from nnctl.config.experiment import Experiment
from nnctl.config.loading import load_config
from nnctl.data.scanning import same_data
from nnctl.errors import InputError, KeyPath
from nnctl.events import Listener, Notice
from nnctl.file_settings import moved, with_pretrained_weights
from nnctl.nn.layers import flattened
from nnctl.nn.schedules import Spanning
from nnctl.runs.checkpoint import Checkpoint, load_checkpoint
from nnctl.runs.folder import BEST, CONFIG, LAST, LOG
from nnctl.runs.history import History
from nnctl.system.ranks import World
from nnctl.training.loop import Trainer
from nnctl.training.progress import Progress
from nnctl.training.setup.assembly import set_up
from nnctl.training.setup.continuing import with_defaults_of, without_other_starts
from nnctl.training.trainers import trainer_for

MAY_CHANGE = {
    "epochs",
    "checkpoint_every",
    "early_stopping",
    "compile",
    "device",
    "tf32",
    "threads",
    "memory",
    "tensorboard",
}  # under `train`


def _with_earlier_choices(
    experiment: Experiment, earlier: Experiment, last: Checkpoint | None, ranks: int
) -> Experiment:
    """What the config leaves open means what it meant at the first start."""
    train, schedule = experiment.train, experiment.schedule
    if not last or last.progress["ranks"] == ranks:
        left_open = [key for key in ("threads", "memory") if getattr(train, key) == "auto"]
        train = train.replace(**{key: getattr(earlier.train, key) for key in left_open})
    if isinstance(schedule, Spanning) and isinstance(earlier.schedule, Spanning):
        schedule = schedule.replace(length=schedule.length or earlier.schedule.length)
    if earlier.init:
        init = earlier.init if last else experiment.init or earlier.init
        experiment = with_defaults_of(earlier, without_other_starts(experiment.replace(init=init)))
    if last:  # the weights that were loaded then
        pinned = (layer.pretrained_weights for layer in flattened(earlier.layers) if layer.pretrained_weights)
        experiment = with_pretrained_weights(experiment, lambda now, at: next(pinned, now).replace(layer=now.layer))
    return experiment.replace(train=train, schedule=schedule)


def _essence(experiment: Experiment) -> dict[str, Any]:
    """Files may have moved; their fingerprints tell whether they are the same."""
    experiment = with_pretrained_weights(
        moved(experiment, lambda path, at: "a file"), lambda each, at: each.replace(checksum=None)
    )
    if isinstance(experiment.schedule, Spanning):
        experiment = experiment.replace(schedule=experiment.schedule.replace(length=None))
    return experiment.model_dump(exclude={"train": MAY_CHANGE, "data": {"path", "name"}})


def _described(value: object) -> object:
    return f"{len(value)} entries" if isinstance(value, list) else "not set" if value is None else value


def _differences(was: Any, now: Any, at: KeyPath = ()) -> Iterator[str]:
    if isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        was, now = dict(enumerate(was)), dict(enumerate(now))
    if isinstance(was, dict) and isinstance(now, dict):
        for key in was | now:
            yield from _differences(was.get(key), now.get(key), (*at, key))
    elif was != now:
        yield f"  {'.'.join(map(str, at))} was {_described(was)}, and is now {_described(now)}"


def _what_is_stored(folder: Path) -> tuple[Experiment | None, Checkpoint | None]:
    """A run that was stopped before its first checkpoint has only its config, or not even that."""
    lines = (folder / LOG).read_bytes().count(b"\n") if (folder / LOG).exists() else 0
    if not (folder / LAST).exists():
        # The first epoch's `best` is written just before the first `last`.
        if (folder / BEST).exists() and (lines > 1 or History.read(folder).status == "finished"):
            raise InputError(
                f"cannot resume {folder}: its {LAST} is gone; start a new run, whose layers may `init` from it"
            )
        return load_config(folder / CONFIG)[0] if (folder / CONFIG).exists() else None, None
    last = load_checkpoint(folder / LAST)
    if lines < last.progress["epoch"] or (last.progress["epoch"] and not (folder / BEST).exists()):
        lost = f"part of its {LOG}" if lines < last.progress["epoch"] else f"its {BEST}"
        raise InputError(
            f"cannot resume {folder}: {lost} is gone; start a new run, whose layers may `init` from {LAST}"
        )
    return last.experiment, last


def resumed_trainer(experiment: Experiment, folder: Path, emit: Listener, world: World) -> Trainer:
    earlier, last = world.on_rank_zero(partial(_what_is_stored, folder))
    if earlier:
        experiment = _with_earlier_choices(experiment, earlier, last, world.size)
    model, dataset = set_up(experiment, emit, last.preprocessing if last else None, world=world)
    if earlier and (differences := list(_differences(_essence(earlier), _essence(model.experiment)))):
        lines = [f"cannot resume {folder}, because the config differs:", *differences]
        raise InputError("\n".join([*lines, f"To go on as it was, train from {folder / CONFIG} with --resume."]))
    trainer = trainer_for(model, dataset, world)
    if not last:
        emit(Notice("no checkpoint had been saved yet, so the run starts again"))
        return trainer
    then, now = last.fingerprints, dataset.fingerprints
    if changed := [name for name in then | now if not same_data(then.get(name), now.get(name))]:
        raise InputError(f"cannot resume {folder}: the {' and '.join(changed)} data has changed since it began")
    dataset.seen.update(last.seen)
    trainer.restore(Progress.of(last.progress), last.tensors)
    if (begun := -(-trainer.progress.step // trainer.steps_per_epoch)) > trainer.settings.epochs:
        raise InputError(f"{folder} has already reached epoch {begun}; set at least that many", ("train", "epochs"))
    for remark in _remarks(trainer, last):
        emit(Notice(remark))
    trainer.progress.ranks = world.size
    return trainer


def _remarks(trainer: Trainer, last: Checkpoint) -> Iterator[str]:
    then = last.experiment.train
    now = trainer.settings
    schedule = trainer.model.experiment.schedule
    if (now.threads, now.memory, trainer.world.size) != (then.threads, then.memory, last.progress["ranks"]):
        yield "with other threads, memory or ranks, this run will not match an uninterrupted one bit for bit"
    if (now.device, now.tf32) != (then.device, then.tf32):
        yield "with another device or tf32, this run will match an uninterrupted one only to rounding"
    length = schedule.length if isinstance(schedule, Spanning) else None
    if length and length.in_steps(trainer.steps_per_epoch) < now.epochs * trainer.steps_per_epoch:
        yield "the schedule keeps its length, so past that the rate is its min_lr; set schedule.length to extend it"
    yield f"resuming after step {trainer.progress.step}"
