"""Handing a study's trials to worker processes."""

import multiprocessing
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any

from nnctl.config.experiment import Experiment
from nnctl.errors import InputError
from nnctl.events import Listener, Notice, Progressed, Status
from nnctl.sweeps.trials import Milestone, Rules, TrialResult, serve

if TYPE_CHECKING:
    from optuna import Trial

    from nnctl.sweeps.study import Study

Job = tuple["Trial", dict[str, Any]]  # with its values
POLL_SECONDS = 0.5
# Python's default comes first. Where that is to spawn, as on Windows and macOS, forking is impossible or unsafe.
START_METHOD = "spawn" if multiprocessing.get_all_start_methods()[0] == "spawn" else "forkserver"


def warm_up() -> None:
    """Let the workers' common parent do its imports while this process does its own."""
    if START_METHOD == "forkserver":
        from multiprocessing import forkserver

        multiprocessing.set_forkserver_preload([serve.__module__])
        forkserver.ensure_running()


class Pool:
    def __init__(
        self, study: "Study", configure: Callable[[dict[str, Any]], Experiment], rules: Rules, emit: Listener
    ) -> None:
        self._study = study
        self._configure = configure
        self._rules = rules
        self._emit = emit
        self._processes: list[BaseProcess] = []
        self._busy: dict[Any, Job] = {}  # by each worker's connection
        self._idle: list[Connection] = []

    def run(self, workers: int) -> None:
        """Until every trial has ended, here or on another machine. Those of one that dies are taken over."""
        is_waiting = False
        try:
            while self._busy or self._study.remaining():
                self._study.requeue_orphans()
                while len(self._busy) < workers and (job := self._study.ask()):
                    self._assign(job)
                remaining = self._study.remaining()
                if self._busy:
                    self._study.heartbeats.beat()
                elif remaining and not is_waiting:
                    is_waiting = True
                    self._emit(Status("waiting for the trials that other processes took; any that died are redone"))
                self._emit(Progressed("trials", self._study.size - remaining, self._study.size))
                if self._busy:
                    for worker in wait(list(self._busy), POLL_SECONDS):
                        self._hear(worker)
                elif remaining:
                    time.sleep(POLL_SECONDS)
        finally:
            for process in self._processes:
                process.kill()
                process.join()

    def _start(self) -> Connection:
        context: Any = multiprocessing.get_context(START_METHOD)
        ours, theirs = context.Pipe()
        with theirs:
            self._processes.append(context.Process(target=serve, args=(theirs, self._rules)))
            self._processes[-1].start()
        return ours  # type: ignore[no-any-return]

    def _assign(self, job: Job) -> None:
        try:
            experiment = self._configure(job[1])
        except InputError as error:  # values that are sound alone may not go together
            self._conclude(job, TrialResult("failed", [], str(error)))
            return
        worker = self._idle.pop() if self._idle else self._start()
        self._busy[worker] = job
        with suppress(ConnectionError):  # `_hear` finds that it has died
            worker.send(experiment)

    def _hear(self, worker: Any) -> None:
        try:
            message = worker.recv()
            if isinstance(message, Milestone):
                worker.send(self._study.goes_on(self._busy[worker][0], message))
                return
        except (EOFError, ConnectionError):
            worker.close()
            message = TrialResult("failed", [], "its process died, perhaps for lack of memory")
        else:
            self._idle.append(worker)
        self._conclude(self._busy.pop(worker), message)

    def _conclude(self, job: Job, result: TrialResult) -> None:
        if not (row := self._study.tell(*job, result)):
            return
        values = "  ".join(
            f"{key}={f'{value:.4g}' if isinstance(value, float) else value}" for key, value in job[1].items()
        )
        score = row["reason"] or f"{self._rules.metric} {row['score']:.4g}"
        self._emit(Notice(f"trial {row['trial']}/{self._study.size}  {values}  {row['status']}: {score}"))
