"""Going on with a run, provided that its config and data are still the same."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nnctl.config.experiment import Experiment
from nnctl.config.loading import load_config
from nnctl.errors import InputError, KeyPath
from nnctl.events import Listener, Notice
from nnctl.origins import moved
from nnctl.runs.checkpoint import load_checkpoint
from nnctl.runs.folder import CONFIG, LAST
from nnctl.training.loop import Trainer
from nnctl.training.progress import Progress
from nnctl.training.setup import set_up
from nnctl.training.trainers import trainer_for

MAY_CHANGE = {"epochs", "checkpoint_every", "early_stopping", "threads", "memory"}  # under `train`


def _with_earlier_choices(experiment: Experiment, earlier: Experiment) -> Experiment:
    """What the config leaves open means what it meant at the first start."""
    choices = {
        key: getattr(earlier.train, key) for key in ("threads", "memory") if getattr(experiment.train, key) == "auto"
    }
    schedule = experiment.schedule
    if getattr(schedule, "length", True) is None:
        schedule = schedule.replace(length=getattr(earlier.schedule, "length", None))
    return experiment.replace(train=experiment.train.replace(**choices), schedule=schedule)


def _differences(was: Any, now: Any, at: KeyPath = ()) -> Iterator[str]:
    if isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        was, now = dict(enumerate(was)), dict(enumerate(now))
    if isinstance(was, dict) and isinstance(now, dict):
        for key in was | now:
            yield from _differences(was.get(key), now.get(key), (*at, key))
    elif was != now:
        was, now = (f"{len(value)} entries" if isinstance(value, list) else value or "nothing" for value in (was, now))
        yield f"  {'.'.join(map(str, at))} was {was}, and is now {now}"


def _essence(experiment: Experiment) -> dict[str, Any]:
    """Files may have moved; their fingerprints tell whether they are the same."""
    without_paths = moved(experiment, lambda path, at: "a file")
    return without_paths.model_dump(exclude={"train": MAY_CHANGE, "data": {"path", "name"}})


def resumed_trainer(experiment: Experiment, folder: Path, emit: Listener) -> Trainer:
    """A run that was stopped before its first checkpoint starts again."""
    last = load_checkpoint(folder / LAST) if (folder / LAST).exists() else None
    earlier = load_config(folder / CONFIG)[0] if not last and (folder / CONFIG).exists() else last and last.experiment
    if earlier:
        experiment = _with_earlier_choices(experiment, earlier)
    model, dataset = set_up(experiment, emit, last.preprocessing if last else None)
    if earlier and (differences := list(_differences(_essence(earlier), _essence(model.experiment)))):
        lines = [f"cannot resume {folder}, because the config differs:", *differences]
        raise InputError("\n".join([*lines, f"To go on as it was, train from {folder / CONFIG} with --resume."]))
    trainer = trainer_for(model, dataset)
    if not last:
        return trainer
    if changed := [
        name
        for name in last.fingerprints | dataset.fingerprints
        if last.fingerprints.get(name) != dataset.fingerprints.get(name)
    ]:
        raise InputError(f"cannot resume {folder}: the {' and '.join(changed)} data has changed since it began")
    trainer.restore(Progress.of(last.progress), last.tensors)
    progress, settings = trainer.progress, model.experiment.train
    if (begun := -(-progress.step // trainer.steps_per_epoch)) > settings.epochs:
        raise InputError(f"{folder} has already reached epoch {begun}; set at least that many", ("train", "epochs"))
    if (settings.threads, settings.memory) != (last.experiment.train.threads, last.experiment.train.memory):
        emit(Notice("with other threads or memory, this run will not match an uninterrupted one bit for bit"))
    emit(Notice(f"resuming after step {progress.step}"))
    return trainer
