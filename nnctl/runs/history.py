"""Runs as they stand on disk, finished or not."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

from natsort import natsorted

from nnctl.config.document import Document
from nnctl.config.scores import is_minimised
from nnctl.errors import InputError, KeyPath
from nnctl.runs.checkpoint import load_progress
from nnctl.runs.folder import BEST, CONFIG, LAST, LOG, numbered, run_status
from nnctl.system.files import lines_from_the_end

MOST_EPOCHS_SUMMED = 1000  # for the time of a run of format 1, whose checkpoints hold no total


def is_run(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and (folder / LOG).is_file()


def find_runs(folder: Path) -> list[Path]:
    """All below it, in the order of their names and numbers."""
    runs = [log.parent for log in folder.glob(f"**/{LOG}") if is_run(log.parent)]
    return natsorted(runs, key=lambda run: run.parts)


def _leaves(values: Any, at: KeyPath = ()) -> dict[str, Any]:
    if isinstance(values, list) and any(isinstance(item, dict) for item in values):
        values = dict(enumerate(values))
    if not isinstance(values, dict):
        return {".".join(map(str, at)): values}
    return {name: leaf for key, item in values.items() for name, leaf in _leaves(item, (*at, key)).items()}


@dataclass(frozen=True)
class History:
    folder: Path

    @classmethod
    def read(cls, path: Path) -> Self:
        """Of a run, of a checkpoint's run, or of a config's newest."""
        folder = next(filter(is_run, [path.parent] if path.is_file() else [path, *numbered(path)]), None)
        if folder is None:
            raise InputError(f"there is no run at {path}")
        return cls(folder)

    @contextmanager
    def _options(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise InputError(f"cannot read the run {self.folder}: {error}") from None

    @cached_property
    def settings(self) -> dict[str, Any]:
        """By dotted key."""
        with self._options():
            return _leaves(Document((self.folder / CONFIG).read_bytes(), str(self.folder / CONFIG)).values)

    @cached_property
    def log(self) -> list[dict[str, Any]]:
        with self._options():
            return list(self._latest_records())[::-1]

    def _latest_records(self) -> Iterator[dict[str, Any]]:
        return (dict(json.loads(line)) for line in lines_from_the_end(self.folder / LOG))

    @property
    def status(self) -> str:
        return run_status(self.folder)

    def summary(self) -> dict[str, Any]:
        """With the scores of the epoch that `best.safetensors` holds. Its cost does not grow with the epochs."""
        with self._options():
            epochs = next(self._latest_records(), {"epoch": 0})["epoch"]
            best = self._best_record()
            return {
                "run": str(self.folder),
                "status": self.status,
                "epochs": epochs,
                "best_epoch": best.get("epoch"),
                **{name: score for name, score in best.items() if name == "loss" or name.startswith("val_")},
                "seconds": self._seconds(epochs),
            }

    def _progress(self, checkpoint: str) -> dict[str, Any]:
        with suppress(InputError):
            return load_progress(self.folder / checkpoint)
        return {}

    def _best_record(self) -> dict[str, Any]:
        if progress := self._progress(BEST):
            return {"epoch": progress["epoch"], **progress["record"]}
        # The checkpoint is not yet written, or has been deleted.
        monitor = str(self.settings.get("train.monitor"))
        scored = [record for record in self.log if record.get(monitor) is not None and "val_loss" in record]
        if not scored:
            return next(reversed(self.log), {})
        return (min if is_minimised(monitor) else max)(scored, key=lambda record: record[monitor])

    def _seconds(self, epochs: int) -> float | None:
        """The last checkpoint's total, and the time of the epochs that the log has beyond it."""
        progress = self._progress(LAST)
        if progress.get("seconds") is None:
            if progress and epochs > MOST_EPOCHS_SUMMED:
                return None
            progress = {"epoch": 0, "seconds": 0.0}
        later = takewhile(lambda record: record["epoch"] > progress["epoch"], self._latest_records())
        return float(progress["seconds"] + sum(record.get("seconds", 0) for record in later))
