"""Worker threads or a GPU, and the settings of NumPy and BLAS under which programs run."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue
from typing import TYPE_CHECKING, Self, TypeVar

from nnctl.compiler.options import Options
from nnctl.events import Listener, Notice
from nnctl.execution.arithmetic import arithmetic_settings
from nnctl.ops.arrays import Array

if TYPE_CHECKING:
    from nnctl.compiler.cuda.device import Device

T = TypeVar("T")
Job = Callable[[int], None]  # given the worker's number


def require_device(device: str, emit: Listener) -> None:
    """Fails now if the device cannot be used, before any data is read."""
    if Executor(device=device).gpu:
        emit(Notice("nnctl's CUDA code has not yet run on a real GPU; `make test-gpu` checks it on yours"))


class Executor:
    """Up to `threads` workers, the calling thread among them. They and the settings last for a `with` block.

    The `device` is cpu, cuda, or cuda:1 for another card. A GPU keeps the arrays of a function's state for as long
    as the block lasts, so inside the block host code must reach them through `on_host`.
    """

    def __init__(
        self, threads: int = 1, *, compiles: bool = True, options: Options | None = None, device: str = "cpu"
    ) -> None:
        self.threads = threads
        self.compiles = compiles
        self.options = options or Options()
        self._inboxes: list[SimpleQueue[Job | None]] = []
        self._shares: list[Executor] = []
        self._pool: ThreadPoolExecutor | None = None
        self.gpu: Device | None = None
        if device != "cpu":
            from nnctl.compiler.cuda import device as cuda

            self.gpu = cuda.Device(int(device.partition(":")[2] or 0), tf32=self.options.tf32)

    def __enter__(self) -> Self:
        # BLAS's own threads would keep spinning on the workers' cores.
        self._settings = ExitStack()
        self._settings.enter_context(arithmetic_settings(1 if self.compiles else self.threads))
        return self

    def __exit__(self, failure: type[BaseException] | None = None, *details: object) -> None:
        for executor in (self, *self._shares):
            while executor._inboxes:
                executor._inboxes.pop().put(None)
        if self._pool:
            self._pool.shutdown()
            self._pool = None
        self._settings.close()
        if self.gpu and not failure:  # a card that has failed would only fail again
            self.gpu.all_on_host()

    def on_host(self, array: Array, *, read_only: bool = False) -> Array:
        """The array, up to date. Host code may use it until the next call of a function."""
        if self.gpu:
            self.gpu.on_host(array, read_only=read_only)
        return array

    def share(self, count: int) -> "Executor":
        """For one of `count` programs that `map` runs side by side."""
        self._shares.append(Executor(max(1, self.threads // count), compiles=self.compiles, options=self.options))
        return self._shares[-1]

    def map(self, function: Callable[[int], T], count: int) -> list[T]:
        """On several threads. That only gains for compiled code, which releases the GIL."""
        if self.threads == 1:
            return [function(index) for index in range(count)]
        self._pool = self._pool or ThreadPoolExecutor(self.threads)
        calls = [self._pool.submit(contextvars.copy_context().run, function, index) for index in range(count)]
        return [call.result() for call in calls]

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
