"""Workers as processes, which neither wait for Python's lock nor fall asleep between steps.

A plan is only NumPy calls on shared arrays, so a process needs nothing else to replay it, and gives the very same
bits as a thread. Threads therefore do the work until the processes are ready, and all of it in a short run.
"""

import os
import pickle
import resource
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from io import BufferedReader
from typing import Self

from numpy.typing import DTypeLike

from nnctl.core.arrays import Array, Shape
from nnctl.core.planning.division import Division
from nnctl.core.planning.memory import SharedMemory
from nnctl.core.planning.workers import Job, Team, Threads, attempt, raise_first
from nnctl.errors import WorkError
from nnctl.system.files import clear_of_standard_streams
from nnctl.system.machine import usable_cores

LAUNCH_AFTER = 0.05  # seconds of work
WATCH_FOR = 0.002  # seconds, before a wait becomes a sleep, from which waking takes as long as a small step
NUMBER_BYTES = 4
IDLE, FAILED = range(2)


class _Line:
    """One end of the connection to a helper.

    The helper sends IDLE when it has started, and after each job, or else FAILED and the exception's pickle. The
    trainer answers with the number of the next job, and adds its pickle the first time.
    """

    def __init__(self, descriptor: int) -> None:
        self.end, self._poll = socket.socket(fileno=descriptor), select.poll()
        self.stream: BufferedReader = self.end.makefile("rb")
        self._poll.register(self.end, select.POLLIN)

    def has_news(self) -> bool:
        return bool(self._poll.poll(0))

    def send(self, number: int, attachment: bytes = b"") -> None:
        self.end.sendall(number.to_bytes(NUMBER_BYTES) + attachment, socket.MSG_NOSIGNAL)

    def receive(self) -> int:
        until = time.perf_counter() + WATCH_FOR
        while not self.has_news() and time.perf_counter() < until:
            os.sched_yield()
        if not (message := self.stream.read(NUMBER_BYTES)):
            raise ConnectionResetError
        return int.from_bytes(message)


def _serve(line: _Line) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # the trainer still has a step to finish and to save
        signal.signal(number, signal.SIG_IGN)
    jobs: list[Job] = []
    with Threads(), suppress(ConnectionError):
        line.send(IDLE)
        while True:
            if (index := line.receive()) == len(jobs):
                jobs.append(pickle.load(line.stream))
            if (error := attempt(jobs[index])) is None:
                line.send(IDLE)
            else:
                line.send(FAILED, pickle.dumps(error))


class _Helper:
    def __init__(self, memory: SharedMemory) -> None:
        ours, theirs = socket.socketpair()
        # As the import system does, pass over entries that are not text.
        path = os.pathsep.join(entry for entry in sys.path if isinstance(entry, str))
        with ours, theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[memory.descriptor],
                env=os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
            )
            self.line, self._memory = _Line(clear_of_standard_streams(ours.detach())), memory
        self._jobs: dict[int, tuple[int, Job]] = {}  # by identity, with the number that the process knows it by

    def start(self, job: Job) -> None:
        if id(job) in self._jobs:
            self.line.send(self._jobs[id(job)][0])
        else:
            self._jobs[id(job)] = (number := len(self._jobs)), job
            self.line.send(number, self._memory.pickled(job))

    def wait(self) -> BaseException | None:
        return pickle.load(self.line.stream) if self.line.receive() == FAILED else None

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self.line.stream.close()
        self.line.end.close()


class Processes(Team):
    def __init__(self, division: Division) -> None:
        super().__init__(division)
        self._memory, self._threads = SharedMemory(), Threads(division)
        self._helpers: list[_Helper] = []
        self._launch_at: float | None = time.perf_counter() + LAUNCH_AFTER
        self.has_processes = False

    def array(self, shape: Shape, dtype: DTypeLike) -> Array:
        return self._memory.array(shape, dtype)

    def adopt(self, array: Array) -> Array:
        shared = self.array(array.shape, array.dtype)
        shared[...] = array
        return shared

    def __enter__(self) -> Self:
        self._threads.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._dismiss()
        self._threads.__exit__(*exception)

    def _dismiss(self) -> None:
        self.has_processes = False
        while self._helpers:
            self._helpers.pop().end()

    def _recruit(self) -> None:
        try:
            if self._launch_at is not None and time.perf_counter() >= self._launch_at:
                self._launch_at = None
                self._helpers.extend(_Helper(self._memory) for _ in range(self.size - 1))
            if self._helpers and all(helper.line.has_news() for helper in self._helpers):
                for helper in self._helpers:
                    helper.line.receive()
                self.has_processes = True
        except OSError:  # as at a limit on processes; the threads go on
            self._dismiss()

    def run(self, own: Job, *others: Job) -> None:
        if not self.has_processes:
            self._threads.run(own, *others)
            self._recruit()
            return
        try:
            for helper, job in zip(self._helpers, others, strict=False):
                helper.start(job)
            errors = [attempt(own), *(helper.wait() for helper in self._helpers[: len(others)])]
        except ConnectionError:
            raise WorkError("a worker process died, perhaps for lack of memory; set train.threads to 1") from None
        raise_first(errors)


def lasting_team(division: Division) -> Team:
    """For work that repeats many times. Processes gain only while each has a core."""
    # A limit on the size of files would also bound shared memory.
    is_unbounded = resource.getrlimit(resource.RLIMIT_FSIZE)[0] == resource.RLIM_INFINITY
    if is_unbounded and 1 < division.workers <= usable_cores():
        with suppress(OSError):
            return Processes(division)
    return Threads(division)


if __name__ == "__main__":
    _serve(_Line(sys.stdin.fileno()))
