"""Run folders: making a new one, and finding the checkpoint that a path stands for."""

from itertools import count
from pathlib import Path

from nnctl.config.document import to_yaml
from nnctl.config.experiment import Experiment
from nnctl.config.loading import portable
from nnctl.errors import InputError
from nnctl.files import write_text, writing

RUNS = Path("runs")
CONFIG, LOG, LAST, BEST = "config.yaml", "metrics.jsonl", "last.safetensors", "best.safetensors"


def _numbered(parent: Path) -> list[Path]:
    """A config's runs, the newest first."""
    runs = [run for run in parent.glob("*") if run.name.isdecimal()]
    return sorted(runs, key=lambda run: int(run.name), reverse=True)


def check_unused(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give --out a folder")
    if taken := [name for name in (CONFIG, LOG, LAST, BEST) if (folder / name).exists()]:
        raise InputError(f"{folder} already holds {taken[0]}, and a run is never overwritten; give --out a new folder")


def _claim(folder: Path) -> bool:
    """Creating the log is the claim: of two processes, only one can."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        (folder / LOG).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def create_run(experiment: Experiment, name: str, out: Path | None) -> Path:
    with writing(out or RUNS / name):
        if out and not _claim(out):
            check_unused(out)
        latest = next((int(run.name) for run in _numbered(RUNS / name)), 0)
        folder = out or next(filter(_claim, (RUNS / name / str(number) for number in count(latest + 1))))
    write_text(folder / CONFIG, to_yaml(portable(experiment, folder)))
    return folder


def find_checkpoint(path: Path) -> Path:
    """A file is itself, a run is its best checkpoint, and a config's folder of runs is the newest that has one."""
    if not path.is_dir():
        if not path.exists():
            raise InputError(f"there is no checkpoint or run at {path}")
        return path
    for run in (path, *_numbered(path)):
        if (run / BEST).exists():
            return run / BEST
    raise InputError(f"{path} holds no {BEST}, and no numbered run that has one")
