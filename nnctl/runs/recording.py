"""The listeners that write a run's log and checkpoints."""

import json
import time
from collections.abc import Callable
from pathlib import Path

from nnctl.events import CheckpointDue, EpochEnded, Event, Finished
from nnctl.files import writing
from nnctl.runs.checkpoint import Checkpoint, save_checkpoint
from nnctl.runs.folder import BEST, LAST, LOG

SAVING_SHARE = 0.03  # of a run's time
SHORTEST_PAUSE = 1.0  # seconds between saves


class MetricLog:
    def __init__(self, folder: Path) -> None:
        self._path = folder / LOG

    def __call__(self, event: Event) -> None:
        if isinstance(event, EpochEnded):
            with writing(self._path), self._path.open("a") as file:
                file.write(json.dumps(event.record, allow_nan=False) + "\n")


class Checkpoints:
    """Captures every epoch, but while epochs are very short writes only the latest now and then.

    `capture(True)` is the model with all that training needs; `capture(False)` the model alone.
    """

    def __init__(self, folder: Path, capture: Callable[[bool], Checkpoint]) -> None:
        self._folder, self._capture = folder, capture
        self._unwritten: dict[str, Checkpoint] = {}
        self._has_best = False
        self._next_write = 0.0

    def __call__(self, event: Event) -> None:
        match event:
            case EpochEnded(is_best=is_best):
                self._save(is_best=is_best, now=time.monotonic() >= self._next_write)
            case CheckpointDue():
                self._save(is_best=False, now=True)
            case Finished() if not self._has_best:
                self._save(is_best=True, now=True)

    def _save(self, *, is_best: bool, now: bool) -> None:
        self._has_best |= is_best
        for name in (BEST, LAST) if is_best else (LAST,):
            checkpoint = self._capture(name == LAST)
            self._unwritten[name] = checkpoint if now else checkpoint.copy()
        if now:
            self.write()

    def write(self) -> None:
        """Write what has been captured since the last time."""
        start = time.monotonic()
        for name in (BEST, LAST):
            if name in self._unwritten:
                save_checkpoint(self._unwritten[name], self._folder / name)
                del self._unwritten[name]
        self._next_write = start + max(SHORTEST_PAUSE, (time.monotonic() - start) / SAVING_SHARE)
