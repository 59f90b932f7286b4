"""A worker process: it trains the trials that it is sent, on one core, and keeps only their scores."""

import signal
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from nnctl.config.experiment import Experiment
from nnctl.data.readers.base import ReadOptions
from nnctl.data.samples import Samples
from nnctl.data.settings import Data, Fold, SplitName
from nnctl.data.sources import Opener, open_splits
from nnctl.errors import DivergedError, NnctlError
from nnctl.events import EpochEnded, Event, StepEnded, ignore
from nnctl.training.pretraining.stages import plan_stages
from nnctl.training.setup.assembly import set_up
from nnctl.training.trainers import trainer_for

MILESTONES = 4  # times in a run at which it may be pruned


class Milestone(NamedTuple):
    """A score so far. The answer says whether to go on."""

    number: int
    score: float


class TrialResult(NamedTuple):
    status: str  # complete, pruned, diverged or failed
    records: list[dict[str, Any]]  # the log's line for the best epoch of each fold
    reason: str | None = None


class _PrunedError(Exception):
    pass


def for_fold(experiment: Experiment, index: int, folds: int | None) -> Experiment:
    if not folds:
        return experiment
    return experiment.replace(data=experiment.data.replace(validation=1 / folds, fold=Fold(index=index, of=folds)))


class Rules(NamedTuple):
    folds: int | None
    metric: str
    prunes: bool


class _LatestData:
    """Trials mostly read the same data, and parsing a table can take longer than training on it."""

    def __init__(self) -> None:
        self._opened: dict[str, tuple[dict[SplitName, Samples], Data]] = {}

    def __call__(self, options: ReadOptions, *, with_targets: bool) -> tuple[dict[SplitName, Samples], Data]:
        key = repr((options.data.replace(fold=None), options.memory, options.backbone_size, with_targets))
        if key not in self._opened:
            self._opened.clear()
            self._opened[key] = open_splits(options, with_targets=with_targets)
        by_split, settled = self._opened[key]
        return by_split, settled.replace(fold=options.data.fold)


class _Trial:
    def __init__(self, parent: Connection, experiment: Experiment, rules: Rules, opener: Opener) -> None:
        self._parent = parent
        self._experiment = experiment
        self._opener = opener
        self._folds, self._metric, self._prunes = rules
        self._records: list[dict[str, Any]] = []
        self._passed = 0

    def run(self) -> TrialResult:
        try:
            for fold in range(self._folds or 1):
                if fold:
                    self._reach(fold)
                self._train(for_fold(self._experiment, fold, self._folds))
        except _PrunedError:
            return TrialResult("pruned", self._records)
        except NnctlError as error:
            return TrialResult("diverged" if isinstance(error, DivergedError) else "failed", [], str(error))
        except Exception as error:  # if it is that the parent has gone, sending this ends the worker
            return TrialResult("failed", [], "".join(traceback.format_exception_only(error)).strip())
        return TrialResult("complete", self._records)

    def _train(self, experiment: Experiment) -> None:
        model, dataset = set_up(experiment, ignore, opener=self._opener)
        trainer = trainer_for(model, dataset)
        trainer.epochs_sharing_code = experiment.train.epochs * (self._folds or 1)
        for stage in plan_stages(model, dataset, ignore, 0):
            stage.run(self._check_parent)
        self._records.append({})
        trainer.run(self._listen)
        self._records[-1] = self._records[-1] or trainer.progress.record

    def _check_parent(self, event: Event) -> None:
        if isinstance(event, StepEnded) and self._parent.poll():  # it sends nothing unasked, so it has gone
            raise EOFError

    def _listen(self, event: Event) -> None:
        self._check_parent(event)
        if isinstance(event, EpochEnded):
            if event.is_best:
                self._records[-1] = event.record
            milestone = event.record["epoch"] * MILESTONES // self._experiment.train.epochs
            if not self._folds and self._passed < milestone < MILESTONES:
                self._reach(milestone)

    def _reach(self, milestone: int) -> None:
        self._passed = milestone
        scores = [record.get(self._metric) for record in self._records]
        if self._prunes and None not in scores:
            self._parent.send(Milestone(milestone, sum(filter(None, scores)) / len(scores)))
            if not self._parent.recv():
                raise _PrunedError


def serve(parent: Connection, rules: Rules) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    opener = _LatestData()
    with suppress(EOFError, ConnectionError):
        while True:
            parent.send(_Trial(parent, parent.recv(), rules, opener).run())
