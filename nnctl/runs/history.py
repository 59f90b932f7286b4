"""Runs as they stand on disk, finished or not."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from nnctl.config.document import Document
from nnctl.config.scores import is_minimised
from nnctl.errors import InputError, KeyPath
from nnctl.runs.folder import CONFIG, LOG, STATUS, is_running, numbered


def is_run(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and (folder / LOG).is_file()


def find_runs(folder: Path) -> list[Path]:
    """All below it, in the order of their names and numbers."""
    runs = [log.parent for log in folder.glob(f"**/{LOG}") if is_run(log.parent)]
    return sorted(runs, key=lambda run: [part.zfill(20) if part.isdecimal() else part for part in run.parts])


def _leaves(values: Any, at: KeyPath = ()) -> dict[str, Any]:
    if isinstance(values, list) and any(isinstance(item, dict) for item in values):
        values = dict(enumerate(values))
    if not isinstance(values, dict):
        return {".".join(map(str, at)): values}
    return {name: leaf for key, item in values.items() for name, leaf in _leaves(item, (*at, key)).items()}


@dataclass(frozen=True)
class History:
    folder: Path
    settings: dict[str, Any]  # by dotted key
    log: list[dict[str, Any]]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Of a run, of a checkpoint's run, or of a config's newest."""
        folder = next(filter(is_run, [path.parent] if path.is_file() else [path, *numbered(path)]), None)
        if folder is None:
            raise InputError(f"there is no run at {path}")
        try:
            *lines, _ = (folder / LOG).read_bytes().split(b"\n")  # the last may be half written
            log = [dict(json.loads(line)) for line in lines]
            return cls(folder, _leaves(Document((folder / CONFIG).read_bytes(), str(folder / CONFIG)).values), log)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"cannot read the run {folder}: {error}") from None

    @property
    def status(self) -> str:
        """running, finished, stopped by a signal, failed, or killed without a word."""
        if is_running(self.folder):
            return "running"
        return (self.folder / STATUS).read_text().strip() if (self.folder / STATUS).exists() else "killed"

    def summary(self) -> dict[str, Any]:
        """With the scores of the epoch that `best.safetensors` holds."""
        monitor = str(self.settings.get("train.monitor"))
        scored = [line for line in self.log if line.get(monitor) is not None and "val_loss" in line]
        best = (
            (min if is_minimised(monitor) else max)(scored, key=lambda line: line[monitor])
            if scored
            else next(reversed(self.log), {})
        )
        return {
            "run": str(self.folder),
            "status": self.status,
            "epochs": len(self.log),
            "best_epoch": best.get("epoch"),
            **{name: score for name, score in best.items() if name == "loss" or name.startswith("val_")},
            "seconds": sum(line.get("seconds", 0) for line in self.log),
        }
