"""Reading a pipe as its content arrives. A thread does the waiting, since Windows has no `select` for pipes."""

import os
import stat
import threading
import time
from collections.abc import Iterator
from queue import Empty, Queue
from typing import IO

from nnctl.system.null_device import redirect_to_null

READ_BYTES = 1 << 16  # what a pipe holds
PATIENCE = 0.005  # seconds that a pipe may fall silent before what it has sent is dealt with
LONGEST_WAIT = 0.1  # for more, from a pipe that never falls silent
WAKE_SECONDS = 0.5  # on Windows, Ctrl-C does not end a wait


def is_pipe(stream: IO[bytes]) -> bool:
    """Or anything else that is no plain file. On Windows, a pipe claims to be `seekable`."""
    return not stat.S_ISREG(os.fstat(stream.fileno()).st_mode)


def _read_into(arrivals: Queue[bytes | OSError], descriptor: int) -> None:
    """Not through a Python file, whose lock would still be held when the interpreter exits."""
    try:
        while more := os.read(descriptor, READ_BYTES):
            arrivals.put(more)
        arrivals.put(b"")
    except OSError as error:
        arrivals.put(error)
    finally:
        os.close(descriptor)


def as_it_arrives(pipe: IO[bytes], start: bytes, piece_bytes: int) -> Iterator[bytes]:
    """Large pieces while the writer is quick, and at once what a slow one has sent. `pipe` must have buffered none."""
    arrivals = Queue[bytes | OSError](max(1, piece_bytes // READ_BYTES))
    threading.Thread(target=_read_into, args=(arrivals, os.dup(pipe.fileno())), daemon=True).start()
    redirect_to_null(pipe.fileno())  # on Windows, loading a library waits for any read of standard input to end
    piece, deadline = bytearray(start), time.monotonic() + LONGEST_WAIT
    while True:
        try:
            more = arrivals.get(timeout=PATIENCE if piece else WAKE_SECONDS)
        except Empty:
            more = None
        if isinstance(more, OSError):
            raise more
        if more == b"":
            break
        if not piece:
            deadline = time.monotonic() + LONGEST_WAIT
        piece += more or b""
        if piece and (more is None or len(piece) >= piece_bytes or time.monotonic() > deadline):
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)
