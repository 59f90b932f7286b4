"""Worker threads, and the settings of NumPy and BLAS under which programs run."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Self

from nnctl.compiler.options import Options
from nnctl.execution.arithmetic import arithmetic_settings

Job = Callable[[int], None]  # given the worker's number


class Executor:
    """Up to `threads` workers, the calling thread among them. They and the settings last for a `with` block."""

    def __init__(self, threads: int = 1, *, compiles: bool = True, options: Options | None = None) -> None:
        self.threads = threads
        self.compiles = compiles
        self.options = options or Options()
        self._inboxes: list[SimpleQueue[Job | None]] = []

    def __enter__(self) -> Self:
        # BLAS's own threads would keep spinning on the workers' cores.
        self._settings = ExitStack()
        self._settings.enter_context(arithmetic_settings(1 if self.compiles else self.threads))
        return self

    def __exit__(self, *exception: object) -> None:
        while self._inboxes:
            self._inboxes.pop().put(None)
        self._settings.close()

    def run(self, job: Job, workers: int) -> None:
        """The job must be finished when the calling thread's part returns: the others may come late, or never."""
        while len(self._inboxes) < workers - 1:
            self._inboxes.append(SimpleQueue())
            threading.Thread(target=_serve, args=(self._inboxes[-1], len(self._inboxes)), daemon=True).start()
        for inbox in self._inboxes[: workers - 1]:
            inbox.put(job)
        job(0)


def _serve(inbox: SimpleQueue[Job | None], worker: int) -> None:
    while job := inbox.get():
        job(worker)
