"""Locks between processes, which end with their holder however it ends.

They are `flock` where the file system has it. Elsewhere, as on Lustre, they are leases: a file that its holder touches
every second. A dead holder's lease is taken over at once on its own host, and after `LEASE_SECONDS` from another.
"""

import errno
import fcntl
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filelock import BaseFileLock, SoftFileLease

LEASE_SECONDS = 15.0
PROBE_SECONDS = 0.2  # longer than `is_held` keeps a lock
NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def _lease_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.lease")


def _lease(path: Path) -> "SoftFileLease":
    from filelock import SoftFileLease

    return SoftFileLease(_lease_file(path), lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / 15)


def _last_renewal(path: Path) -> float:
    try:
        with _lease_file(path).open("rb") as lease:  # opening makes NFS fetch the time anew
            return os.fstat(lease.fileno()).st_mtime
    except FileNotFoundError:
        return 0.0


def _acquire(path: Path, *, wait: bool) -> "BaseFileLock":
    from filelock import FileLock

    # Its own fallback would never take over from a process that was killed on another host.
    lock: BaseFileLock = FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(timeout=-1 if wait else PROBE_SECONDS, poll_interval=0.01)
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        lock = _lease(path)
        renewed = _last_renewal(path)
        lock.acquire(poll_interval=0.01, cancel_check=lambda: not wait and _last_renewal(path) not in (0.0, renewed))
    return lock


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Without `wait`, raises TimeoutError if a live process holds it."""
    lock = _acquire(path, wait=wait)
    try:
        yield
    finally:
        lock.release()


def _name_file(path: Path) -> Path:
    """Apart from the lock, since SMB lets nobody else read a locked file."""
    return path.with_name(f"{path.name}.holder")


@contextmanager
def locked_by_name(path: Path) -> Iterator[None]:
    """For a long hold, of which `holder` can tell."""
    with locked(path, wait=False):
        try:
            _name_file(path).write_text(f"process {os.getpid()} on {platform.node()}")
            yield
        finally:
            _name_file(path).unlink(missing_ok=True)


def holder(path: Path) -> str:
    with suppress(OSError):
        return _name_file(path).read_text() or "another process"
    return "another process"


def is_held(path: Path) -> bool:
    """Does not wait, and needs no right to write."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return _is_leased(path) if error.errno in NO_FLOCK else isinstance(error, BlockingIOError)
    return False


def _is_leased(path: Path) -> bool:
    if time.time() - _last_renewal(path) > LEASE_SECONDS:
        return False
    with suppress(OSError), _lease(path).acquire(timeout=PROBE_SECONDS / 2):  # which clears a dead holder's
        return False
    return True
