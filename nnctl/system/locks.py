"""Locks between processes, which end with their holder however it ends.

They are `flock`, or Windows' own, where the file system has it. Elsewhere, as on Lustre, they are leases: a file that
its holder touches every second. A dead holder's lease is taken over at once on its own host, and after `LEASE_SECONDS`
from another.
"""

import errno
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nnctl.system.files import remove

if TYPE_CHECKING:
    from filelock import BaseFileLock, SoftFileLease

LEASE_SECONDS = 15.0
PROBE_SECONDS = 0.2  # longer than `is_held` keeps a lock
PROBES = 3  # since it may be another `is_held` that has the lock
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
            _name_file(path).write_text(f"process {os.getpid()} on {platform.node()}", encoding="utf-8")
            yield
        finally:
            remove(_name_file(path))


def holder(path: Path) -> str:
    with suppress(OSError):
        return _name_file(path).read_text(encoding="utf-8") or "another process"
    return "another process"


def is_held(path: Path) -> bool:
    """Of a lock by name. Does not wait for its holder, and needs no right to write."""
    if not _name_file(path).exists():
        return False
    try:
        with path.open("r+b" if os.access(path, os.W_OK) else "rb") as file:
            return not _can_lock(file.fileno())
    except OSError as error:
        return error.errno in NO_FLOCK and _is_leased(path)


def _can_lock(descriptor: int) -> bool:
    from filelock import lock_descriptor, unlock_descriptor

    for _ in range(PROBES):
        try:
            if lock_descriptor(descriptor, blocking=False):
                unlock_descriptor(descriptor)
                return True
        except OSError as error:
            if error.errno != errno.EBADF:
                raise
            return _is_free_on_nfs(descriptor)
        time.sleep(0.005)
    return False


def _is_free_on_nfs(descriptor: int) -> bool:
    """NFS locks only a file that is open for writing. But there `flock` is a record lock, which a reader can test."""
    with suppress(BlockingIOError, PermissionError):
        os.lockf(descriptor, os.F_TEST, 0)
        return True
    return False


def _is_leased(path: Path) -> bool:
    if time.time() - _last_renewal(path) > LEASE_SECONDS:
        return False
    with suppress(OSError), _lease(path).acquire(timeout=PROBE_SECONDS / 2):  # which clears a dead holder's
        return False
    return True
