"""SIGINT and SIGTERM. Outside training they end the process; within it they ask for a save first."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from nnctl.errors import StoppedError

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interruption:
    signal = 0  # the number of the one that is waiting

    def check(self) -> None:
        if number := self.signal:
            raise StoppedError("stopped", number)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.signal:
            os._exit(128 + number)  # asked twice; files are replaced whole, so none is left damaged
        self.signal = number

    @contextmanager
    def deferred(self, rank: int = 0) -> Iterator[None]:
        """Meanwhile, a first signal only waits for the next `check`."""
        # Rank 0 saves, for which it needs the others to go on; then it ends them.
        handler = self._note if rank == 0 else lambda number, frame: None
        numbers = SIGNALS if threading.current_thread() is threading.main_thread() else ()
        previous = [signal.signal(number, handler) for number in numbers]
        try:
            yield
        finally:
            self.signal = 0
            for number, earlier in zip(numbers, previous, strict=True):
                signal.signal(number, earlier)


interruption = Interruption()
