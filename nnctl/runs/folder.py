"""Run folders: making one, being its only writer, and finding the checkpoint that a path stands for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from nnctl.errors import InputError, StoppedError, WorkError
from nnctl.system.files import remove, remove_partials, write_text, writing
from nnctl.system.locks import holder, is_held, locked_by_name

RUNS = Path("runs")
CONFIG, LOG, LAST, BEST = "config.yaml", "metrics.jsonl", "last.safetensors", "best.safetensors"
ENVIRONMENT, STATUS, STAGES, LOCK = "environment.json", "status", "pretrain", ".lock"


def numbered(parent: Path) -> list[Path]:
    """A config's runs, the newest first."""
    runs = [run for run in parent.glob("*") if run.name.isdecimal()]
    return sorted(runs, key=lambda run: int(run.name), reverse=True)


def _holdings(folder: Path) -> list[str]:
    return [name for name in (CONFIG, LOG, LAST, BEST) if (folder / name).exists()]


def _taken(folder: Path) -> InputError:
    return InputError(f"{folder} is being written by {holder(folder / LOCK)}; wait for it, or stop it")


def check_unused(folder: Path | None) -> None:
    if folder and folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give --out a folder")
    if folder and (taken := _holdings(folder)):
        if is_held(folder / LOCK):
            raise _taken(folder)
        raise InputError(
            f"{folder} already holds {taken[0]}, and a run is never overwritten; give --out a new folder, or --resume"
        )


def _claim(folder: Path) -> bool:
    """Creating the log is the claim: of two processes, only one can."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        (folder / LOG).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def create_run(name: str, out: Path | None) -> Path:
    with writing(out or RUNS / name):
        if out and not _claim(out):
            check_unused(out)
        latest = next((int(run.name) for run in numbered(RUNS / name)), 0)
        return out or next(filter(_claim, (RUNS / name / str(number) for number in count(latest + 1))))


def find_run(config: Path, name: str, out: Path | None) -> Path:
    """The run to resume: the one given, the one whose own config this is, or this config's latest."""
    own = [config.parent] if config.name == CONFIG else []
    for folder in [out] if out else own + numbered(RUNS / name):
        if {LOG, LAST} & set(_holdings(folder)):
            return folder
    raise InputError(f"there is no run to resume in {out or RUNS / name}; leave out --resume to start one")


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with writing(folder / LOCK):
            try:
                stack.enter_context(locked_by_name(folder / LOCK))
            except TimeoutError:
                raise _taken(folder) from None
            remove_partials(folder)
        yield


def run_status(folder: Path) -> str:
    """running, finished, stopped by a signal, failed, or killed without a word."""
    if is_held(folder / LOCK):
        return "running"
    return (folder / STATUS).read_text(encoding="utf-8").strip() if (folder / STATUS).exists() else "killed"


@contextmanager
def noting_the_end(folder: Path) -> Iterator[None]:
    """A run without a status was killed."""
    remove(folder / STATUS)
    try:
        yield
    except Exception as error:
        with suppress(WorkError):
            write_text(folder / STATUS, "stopped\n" if isinstance(error, StoppedError) else "failed\n")
        raise
    write_text(folder / STATUS, "finished\n")


def find_checkpoint(path: Path) -> Path:
    """A file is itself, a run is its best checkpoint, and a config's folder of runs is the newest that has one."""
    if not path.is_dir():
        if not path.exists():
            raise InputError(f"there is no checkpoint or run at {path}")
        return path
    for run in (path, *numbered(path)):
        if (run / BEST).exists():
            return run / BEST
    reason = f"; {news}" if (news := unfinished_run(path)) else ""
    raise InputError(f"{path} holds no {BEST}, and no numbered run that has one{reason}")


def unfinished_run(path: Path) -> str | None:
    """What became of the run that a folder stands for, unless it finished with a checkpoint."""
    run = next((run for run in (path, *numbered(path)) if (run / LOG).exists() or (run / BEST).exists()), None)
    if not run or not (run / LOG).exists():
        return None
    status = run_status(run)
    name = f"the run {run}" if run == path else f"the newest run, {run},"
    fate = {"running": "is still running", "stopped": "was stopped", "killed": "was killed"}.get(status, status)
    if not (run / BEST).exists():
        return f"{name} {fate}, and has no checkpoint"
    return None if status == "finished" else f"{name} {fate}, so its checkpoint is only the best so far"
