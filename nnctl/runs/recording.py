"""The listeners that write a run's log and checkpoints."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, Self
from urllib.parse import quote

from nnctl.events import CheckpointDue, EpochEnded, Event, Finished, Started
from nnctl.runs.checkpoint import Checkpoint, save_checkpoint
from nnctl.runs.folder import BEST, LAST, LOG, STAGES
from nnctl.system.files import LineFile, flush_to_disk, writing

SAVING_SHARE = 0.03  # of a run's time
SHORTEST_PAUSE = 1.0  # seconds between saves


class MetricLog:
    """A line for each epoch: the whole network's in the run's log, and each pretraining stage's in its own."""

    def __init__(self, folder: Path, epochs_done: int) -> None:
        self._folder = folder
        self._file = self._main = LineFile(folder / LOG, epochs_done)  # it may have run ahead of the last checkpoint

    def __call__(self, event: Event) -> None:
        match event:
            case EpochEnded(record):
                self._file.append(json.dumps(record, allow_nan=False))
            case Started(stage=layer):
                self._file = LineFile(self._folder / STAGES / f"{quote(layer, safe='')}.jsonl") if layer else self._main


class Snapshot(Protocol):
    def copy(self) -> Self: ...

    def checkpoint(self, *, with_state: bool) -> Checkpoint: ...


class Checkpoints:
    """Keeps a snapshot of every epoch, but while epochs are very short writes only the latest now and then."""

    def __init__(
        self, folder: Path, snapshot: Callable[[], Snapshot], *, has_best: bool, saves_at_once: bool = True
    ) -> None:
        self._folder, self._snapshot = folder, snapshot
        self._unwritten: dict[str, Snapshot] = {}
        self._has_best = has_best
        self._next_write = 0.0
        self._saves_at_once = saves_at_once  # after the first epoch, however short it was

    def __call__(self, event: Event) -> None:
        match event:
            case Started() if not self._saves_at_once:
                self._next_write = time.monotonic() + SHORTEST_PAUSE
            case EpochEnded(is_best=is_best):
                self._save(is_best=is_best, now=time.monotonic() >= self._next_write)
            case CheckpointDue():
                self._save(is_best=False, now=True)
            case Finished() if not self._has_best:
                self._save(is_best=True, now=True)

    def _save(self, *, is_best: bool, now: bool) -> None:
        self._has_best |= is_best
        snapshot = self._snapshot() if now else self._snapshot().copy()
        self._unwritten |= dict.fromkeys((BEST, LAST) if is_best else (LAST,), snapshot)
        if now:
            self.write()

    def write(self) -> None:
        """Write what has been kept since the last time."""
        start, unwritten, self._unwritten = time.monotonic(), self._unwritten, {}
        # `last` goes last: a resume trusts the log and `best` to have come at least as far.
        if unwritten:
            with writing(self._folder / LOG):
                flush_to_disk(self._folder / LOG)
        for name in sorted(unwritten, key=[BEST, LAST].index):
            save_checkpoint(unwritten[name].checkpoint(with_state=name == LAST), self._folder / name)
        self._next_write = start + max(SHORTEST_PAUSE, (time.monotonic() - start) / SAVING_SHARE)
