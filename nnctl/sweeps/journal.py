"""Optuna's journal file, with a lock that dies with its holder, and safe from a write that was cut short."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

from optuna.storages.journal import JournalFileBackend, JournalStorage

from nnctl.runs.folder import LOCK
from nnctl.system.files import atomically
from nnctl.system.locks import locked


class _AppendLock:
    """Held for each write, which then starts on a line of its own."""

    def __init__(self, journal: Path) -> None:
        self._journal = journal

    def acquire(self) -> bool:
        with ExitStack() as stack:
            stack.enter_context(locked(self._journal.with_name(LOCK), wait=True))
            _drop_unfinished_line(self._journal)
            self._held = stack.pop_all()
        return True

    def release(self) -> None:
        self._held.close()


def _drop_unfinished_line(journal: Path) -> None:
    with journal.open("r+b") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
        if file.read(1) not in (b"\n", b""):
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True


def _drop_damaged_lines(journal: Path) -> None:
    """nnctl 0.1.0 wrote on after an unfinished line. No process can have acted on what came of that."""
    lines = journal.read_bytes().splitlines(keepends=True)
    if len(sound := list(filter(_is_json, lines))) < len(lines):
        with atomically(journal) as partial:
            partial.write_bytes(b"".join(sound))


def open_journal(journal: Path) -> JournalStorage:
    lock = _AppendLock(journal)
    backend = JournalFileBackend(str(journal), lock)  # type: ignore[arg-type]
    lock.acquire()
    try:
        _drop_damaged_lines(journal)
    finally:
        lock.release()
    return JournalStorage(backend)
