"""The record of a sweep, in Optuna's storage, which outlives any one process and can be shared."""

import fcntl
import json
import math
import os
import platform
import warnings
import weakref
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, Trial, TrialState

from nnctl.config.scores import is_minimised
from nnctl.config.sweep import Range, Sweep
from nnctl.errors import InputError
from nnctl.sweeps.trials import Outcome

DEFAULT_TRIALS = 20


class _FileLock:
    """Unlike Optuna's own, which is a file's existence, this one dies with its holder."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def acquire(self) -> bool:
        self._descriptor = os.open(self._path, os.O_CREAT | os.O_RDWR, 0o666)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        return True

    def release(self) -> None:
        os.close(self._descriptor)


def _grid_values(values: list[Any] | Range) -> list[Any]:
    if not isinstance(values, Range):
        return values
    step = values.step or 1
    return [
        round(values.min + index * step, 12) for index in range(math.floor((values.max - values.min) / step + 1e-9) + 1)
    ]


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return process != os.getpid()


class Study:
    """Each of the sweep's trials has a slot, which alone decides its values in a grid or random search."""

    def __init__(self, sweep: Sweep, metric: str, seed: int, storage: Path | str, name: str, signature: str) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", module="optuna|nnctl.sweeps")
        self._parameters, self._metric, self._seed = sweep.parameters, metric, seed
        self.search = sweep.search or (
            "tpe" if any(isinstance(each, Range) for each in sweep.parameters.values()) else "grid"
        )
        self._axes = {key: _grid_values(values) for key, values in sweep.parameters.items() if self.search == "grid"}
        points = math.prod(map(len, self._axes.values()))
        self.size = min(points, sweep.trials or points) if self.search == "grid" else sweep.trials or DEFAULT_TRIALS
        self.prunes = self.search == "tpe" if sweep.prune is None else sweep.prune
        if isinstance(storage, Path):
            backend: Any = JournalStorage(JournalFileBackend(str(storage), _FileLock(storage.with_name(".lock"))))  # type: ignore[arg-type]
        else:
            try:
                backend = optuna.storages.RDBStorage(storage)
            except Exception as error:  # its text could hold the address's password
                raise InputError(
                    f"cannot open --storage ({type(error).__name__}); check its address and its driver"
                ) from None
            weakref.finalize(self, backend.engine.dispose)  # Optuna never closes its connections
        self._study = optuna.create_study(
            storage=backend,
            study_name=name,
            direction="minimize" if is_minimised(metric) else "maximize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=4),
            load_if_exists=True,
        )
        if self._study.user_attrs.get("signature", signature) != signature:
            raise InputError("this sweep was begun with another config or other data; give --out a new folder")
        self._study.set_user_attr("signature", signature)
        self._requeue_orphans()

    def _trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    def _requeue_orphans(self) -> None:
        """Trials that a killed process of this machine left unfinished are tried again."""
        for trial in self._trials():
            host, process = trial.user_attrs.get("owner", (platform.node(), os.getpid()))
            if trial.state == TrialState.RUNNING and host == platform.node() and not _is_alive(process):
                self._study.tell(trial.number, state=TrialState.FAIL)
        slots = [(self._slot(trial), trial) for trial in self._trials()]
        alive = {slot for slot, trial in slots if not trial.state.is_finished() or "status" in trial.user_attrs}
        for slot, trial in dict(slots).items():
            if slot not in alive and slot < self.size:
                self._study.enqueue_trial(trial.params, {"slot": slot})

    def _slot(self, trial: FrozenTrial | Trial) -> int:
        """A trial that is tried again is given its slot; the others take them in turn."""
        if "slot" in trial.user_attrs:
            return int(trial.user_attrs["slot"])
        return sum("slot" not in other.user_attrs for other in self._trials()[: trial.number])

    def ask(self) -> tuple[Trial, dict[str, Any]] | None:
        """The next trial and its values, if any is left."""
        trials = self._trials()
        if sum("slot" not in each.user_attrs for each in trials) >= self.size and all(
            each.state != TrialState.WAITING for each in trials
        ):
            return None
        trial = self._study.ask()
        trial.set_user_attr("owner", (platform.node(), os.getpid()))
        if (slot := self._slot(trial)) >= self.size:  # another machine was quicker
            trial.set_user_attr("status", "surplus")
            self._study.tell(trial, state=TrialState.FAIL)
            return None
        seed = (self._seed * 1_000_003 + slot) % 2**32
        tpe = optuna.samplers.TPESampler(
            seed=seed, constant_liar=True, n_startup_trials=min(10, max(3, self.size // 3))
        )
        self._study.sampler = tpe if self.search == "tpe" else optuna.samplers.RandomSampler(seed)
        values = {}
        for key, axis in reversed(self._axes.items()):
            slot, place = divmod(slot, len(axis))
            values[key] = axis[place]
        return trial, {key: values[key] if key in values else self._suggest(trial, key) for key in self._parameters}

    def _suggest(self, trial: Trial, key: str) -> Any:
        values = self._parameters[key]
        if not isinstance(values, Range):
            return json.loads(trial.suggest_categorical(key, [json.dumps(value) for value in values]))
        if values.is_whole:
            return trial.suggest_int(key, int(values.min), int(values.max), step=int(values.step or 1), log=values.log)
        return trial.suggest_float(key, values.min, values.max, step=values.step, log=values.log)

    def tell(self, trial: Trial, values: dict[str, Any], outcome: Outcome) -> dict[str, Any]:
        scores = [record.get(self._metric) for record in outcome.records]
        if None in scores:
            outcome, scores = Outcome("failed", [], f"its validation rows give no {self._metric}"), []
        known = [float(score or 0) for score in scores]
        row = {
            "trial": self._slot(trial) + 1,
            "status": outcome.status,
            "score": fmean(known) if known else None,
            "deviation": stdev(known) if len(known) > 1 else None,
            "val_loss": fmean(record["val_loss"] for record in outcome.records) if known else None,
            "parameters": values,
            "reason": outcome.reason,
        }
        trial.set_user_attr("row", row)
        trial.set_user_attr("status", outcome.status)
        state = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}.get(outcome.status, TrialState.FAIL)
        self._study.tell(trial, fmean(known) if state == TrialState.COMPLETE else None, state)
        return row

    def ranking(self) -> list[dict[str, Any]]:
        """Complete trials first, by their score and then their loss."""
        sign, rows = 1 if is_minimised(self._metric) else -1, (trial.user_attrs.get("row") for trial in self._trials())
        by_slot = {row["trial"]: row for row in rows if row}
        return sorted(
            by_slot.values(),
            key=lambda row: (
                row["status"] != "complete",
                row["score"] is None,
                sign * (row["score"] or 0),
                row["val_loss"] or 0,
                row["trial"],
            ),
        )
