"""Handing a study's trials to worker processes."""

import multiprocessing
from collections.abc import Callable
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any

from nnctl.config.experiment import Experiment
from nnctl.errors import InputError
from nnctl.events import Listener, Notice, Working
from nnctl.sweeps.trials import Milestone, Outcome, Rules, serve

if TYPE_CHECKING:
    from optuna import Trial

    from nnctl.sweeps.study import Study


def warm_up() -> None:
    """Let the workers' common parent do its imports while this process does its own."""
    multiprocessing.set_forkserver_preload([serve.__module__])
    forkserver.ensure_running()


class Pool:
    def __init__(
        self, study: "Study", configure: Callable[[dict[str, Any]], Experiment], rules: Rules, emit: Listener
    ) -> None:
        self._study, self._configure, self._rules, self._emit = study, configure, rules, emit
        self._processes: list[BaseProcess] = []
        self._busy: dict[Any, tuple[Trial, dict[str, Any]]] = {}  # by each worker's connection
        self._done = len(study.ranking())

    def run(self, workers: int) -> None:
        try:
            for _ in range(workers):
                self._assign(None)
            while self._busy:
                self._emit(Working("trials", self._done, self._study.size))
                for worker in wait(list(self._busy)):
                    self._hear(worker)
        finally:
            for process in self._processes:
                process.kill()
                process.join()

    def _start(self) -> Connection:
        context = multiprocessing.get_context("forkserver")
        ours, theirs = context.Pipe()
        with theirs:
            self._processes.append(context.Process(target=serve, args=(theirs, self._rules)))
            self._processes[-1].start()
        return ours

    def _assign(self, worker: Connection | None) -> None:
        while task := self._study.ask():
            try:
                experiment = self._configure(task[1])
            except InputError as error:  # values that are sound alone may not go together
                self._conclude(task, Outcome("failed", [], str(error)))
                continue
            worker = worker or self._start()
            worker.send(experiment)
            self._busy[worker] = task
            return
        if worker:
            worker.close()

    def _hear(self, worker: Any) -> None:
        try:
            message = worker.recv()
        except (EOFError, ConnectionError):
            self._conclude(
                self._busy.pop(worker), Outcome("failed", [], "its process died, perhaps for lack of memory")
            )
            worker.close()
            self._assign(None)
            return
        if isinstance(message, Milestone):
            trial = self._busy[worker][0]
            trial.report(message.score, message.number)
            worker.send(not trial.should_prune())
        else:
            self._conclude(self._busy.pop(worker), message)
            self._assign(worker)

    def _conclude(self, task: tuple["Trial", dict[str, Any]], outcome: Outcome) -> None:
        row, self._done = self._study.tell(*task, outcome), self._done + 1
        values = "  ".join(
            f"{key}={f'{value:.4g}' if isinstance(value, float) else value}" for key, value in task[1].items()
        )
        score = row["reason"] or f"{self._rules.metric} {row['score']:.4g}"
        self._emit(Notice(f"trial {row['trial']}/{self._study.size}  {values}  {row['status']}: {score}"))
