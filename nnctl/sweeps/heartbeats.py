"""Whether the process that took a trial is still alive, on whichever machine, told through the study's own storage."""

import os
import platform
import time
from contextlib import suppress
from pathlib import Path

import optuna
import psutil
from optuna.trial import FrozenTrial, Trial

BEAT_SECONDS = 3.0
SILENT_SECONDS = 15.0  # after which a process counts as dead; timed here, so the machines' clocks need not agree


def _machine() -> str:
    """Where a process id means one thing. Containers and cloned machines may share a host name."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="utf-8").strip()
        return f"{platform.node()} {boot} {Path('/proc/self/ns/pid').stat().st_ino}"
    return platform.node()


def _is_running(process: int) -> bool:
    try:
        return bool(psutil.Process(process).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)


class Heartbeats:
    def __init__(self, study: optuna.Study) -> None:
        self._study = study
        self._machine = _machine()
        self._own_trials: set[int] = set()
        self._next_beat = 0.0
        self._heard: dict[int, tuple[float | None, float]] = {}  # by trial: its owner's last beat, and when that came

    def claim(self, trial: Trial) -> None:
        self._own_trials.add(trial.number)
        trial.set_user_attr("owner", (self._machine, os.getpid()))

    def beat(self) -> None:
        if time.monotonic() >= self._next_beat:
            self._study.set_user_attr(f"heartbeat of {self._machine} {os.getpid()}", time.time())
            self._next_beat = time.monotonic() + BEAT_SECONDS

    def is_orphan(self, trial: FrozenTrial) -> bool:
        """Of a running trial. A death on another machine shows only to one who keeps asking."""
        if trial.number in self._own_trials:
            return False
        machine, process = trial.user_attrs.get("owner", (None, None))
        if machine == self._machine and (process == os.getpid() or not _is_running(process)):
            return True
        beat = self._study.user_attrs.get(f"heartbeat of {machine} {process}")
        if trial.number not in self._heard or self._heard[trial.number][0] != beat:
            self._heard[trial.number] = (beat, time.monotonic())
        return time.monotonic() - self._heard[trial.number][1] > SILENT_SECONDS
