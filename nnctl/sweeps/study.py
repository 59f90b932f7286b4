"""The record of a sweep, in Optuna's storage, which outlives any one process and can be shared."""

import json
import math
import warnings
import weakref
from contextlib import suppress
from itertools import count
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, Trial, TrialState

from nnctl.config.scores import is_minimised
from nnctl.config.sweep import Range, Sweep
from nnctl.errors import InputError
from nnctl.sweeps.heartbeats import Heartbeats
from nnctl.sweeps.journal import open_journal
from nnctl.sweeps.trials import Milestone, TrialResult

DEFAULT_TRIALS = 20
STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}


def _grid_values(values: list[Any] | Range) -> list[Any]:
    if not isinstance(values, Range):
        return values
    step = values.step or 1
    return [
        round(values.min + index * step, 12) for index in range(math.floor((values.max - values.min) / step + 1e-9) + 1)
    ]


def _fills_its_slot(trial: FrozenTrial) -> bool:
    return "row" in trial.user_attrs or not trial.state.is_finished()


class Study:
    """Each of the sweep's trials has a slot, which alone decides its values in a grid or random search."""

    def __init__(
        self, sweep: Sweep, metric: str, seed: int, storage: Path | str, name: str, signatures: list[str]
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", module="optuna|nnctl.sweeps")
        self._parameters = sweep.parameters
        self._metric = metric
        self._seed = seed
        self.search = sweep.search or (
            "tpe" if any(isinstance(each, Range) for each in sweep.parameters.values()) else "grid"
        )
        self._axes = {key: _grid_values(values) for key, values in sweep.parameters.items() if self.search == "grid"}
        points = math.prod(map(len, self._axes.values()))
        self.size = min(points, sweep.trials or points) if self.search == "grid" else sweep.trials or DEFAULT_TRIALS
        self.prunes = self.search == "tpe" if sweep.prune is None else sweep.prune
        if isinstance(storage, Path):
            backend: Any = open_journal(storage)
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
        if self._study.user_attrs.get("signature", signatures[0]) not in signatures:
            raise InputError("this sweep was begun with another config or other data; give --out a new folder")
        self._study.set_user_attr("signature", signatures[0])
        self.heartbeats = Heartbeats(self._study)

    def _trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    def _slots(self) -> list[tuple[int, FrozenTrial]]:
        """A trial that is tried again is given its slot; the others take them in turn."""
        fresh = count()
        return [
            (trial.user_attrs["slot"] if "slot" in trial.user_attrs else next(fresh), trial) for trial in self._trials()
        ]

    def remaining(self) -> int:
        """The slots that have no result yet."""
        return self.size - sum(row["trial"] <= self.size for row in self._rows())

    def requeue_orphans(self) -> None:
        """Trials that a dead process left unfinished are tried again."""
        for trial in self._trials():
            if trial.state == TrialState.RUNNING and self.heartbeats.is_orphan(trial):
                self._finish(trial.number, trial.user_attrs.get("row"))
        slots = self._slots()
        filled = {slot for slot, trial in slots if _fills_its_slot(trial)}
        for slot, trial in dict(slots).items():
            if slot not in filled and slot < self.size:
                self._study.enqueue_trial(trial.params if self.search == "tpe" else {}, {"slot": slot})

    def _finish(self, number: int, row: dict[str, Any] | None) -> None:
        state = STATES.get(row["status"], TrialState.FAIL) if row else TrialState.FAIL
        score = row["score"] if row and state == TrialState.COMPLETE else None
        with suppress(UpdateFinishedTrialError):  # another machine was quicker
            self._study.tell(number, score, state, skip_if_finished=True)

    def _has_work(self) -> bool:
        trials = self._trials()
        is_queued = any(trial.state == TrialState.WAITING for trial in trials)
        return is_queued or sum("slot" not in trial.user_attrs for trial in trials) < self.size

    def ask(self) -> tuple[Trial, dict[str, Any]] | None:
        """The next trial and its values, if any is left."""
        while self._has_work():
            trial = self._study.ask()
            self.heartbeats.claim(trial)
            *earlier, (slot, _) = self._slots()[: trial.number + 1]
            if slot < self.size and not any(taken == slot and _fills_its_slot(other) for taken, other in earlier):
                return trial, self._values(trial, slot)
            self._finish(trial.number, None)  # another machine was quicker
        return None

    def _values(self, trial: Trial, slot: int) -> dict[str, Any]:
        seed = (self._seed * 1_000_003 + slot) % 2**32
        tpe = optuna.samplers.TPESampler(
            seed=seed, constant_liar=True, n_startup_trials=min(10, max(3, self.size // 3))
        )
        self._study.sampler = tpe if self.search == "tpe" else optuna.samplers.RandomSampler(seed)
        values = {}
        for key, axis in reversed(self._axes.items()):
            slot, place = divmod(slot, len(axis))
            values[key] = axis[place]
        return {key: values[key] if key in values else self._suggest(trial, key) for key in self._parameters}

    def _suggest(self, trial: Trial, key: str) -> Any:
        values = self._parameters[key]
        if not isinstance(values, Range):
            return json.loads(trial.suggest_categorical(key, [json.dumps(value) for value in values]))
        if values.is_whole:
            return trial.suggest_int(key, int(values.min), int(values.max), step=int(values.step or 1), log=values.log)
        return trial.suggest_float(key, values.min, values.max, step=values.step, log=values.log)

    def goes_on(self, trial: Trial, milestone: Milestone) -> bool:
        try:
            trial.report(milestone.score, milestone.number)
        except UpdateFinishedTrialError:
            return False
        return not trial.should_prune()

    def tell(self, trial: Trial, values: dict[str, Any], result: TrialResult) -> dict[str, Any] | None:
        """The trial's row, or None if this process was silent for so long that another has taken the trial over."""
        scores = [record.get(self._metric) for record in result.records]
        if None in scores:
            result = TrialResult("failed", [], f"its validation rows give no {self._metric}")
            scores = []
        known = [float(score or 0) for score in scores]
        row = {
            "trial": self._slots()[trial.number][0] + 1,
            "status": result.status,
            "score": fmean(known) if known else None,
            "deviation": stdev(known) if len(known) > 1 else None,
            "val_loss": fmean(record["val_loss"] for record in result.records) if known else None,
            "parameters": values,
            "reason": result.reason,
        }
        try:
            trial.set_user_attr("row", row)
        except UpdateFinishedTrialError:
            return None
        self._finish(trial.number, row)
        return row

    def _rows(self) -> list[dict[str, Any]]:
        rows = (trial.user_attrs.get("row") for trial in self._trials())
        return list({row["trial"]: row for row in rows if row}.values())

    def ranking(self) -> list[dict[str, Any]]:
        """Complete trials first, by their score and then their loss."""
        sign = 1 if is_minimised(self._metric) else -1
        return sorted(
            self._rows(),
            key=lambda row: (
                row["status"] != "complete",
                row["score"] is None,
                sign * (row["score"] or 0),
                row["val_loss"] or 0,
                row["trial"],
            ),
        )
