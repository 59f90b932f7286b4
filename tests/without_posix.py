"""The command, or with no arguments an import of every module, with what Windows lacks hidden from nnctl's own code.

Libraries keep it, since they choose by `sys.platform`, which cannot be feigned.
"""

import builtins
import importlib
import multiprocessing
import os
import pkgutil
import signal
import stat
import sys
import types

MODULES = {"fcntl", "resource", "select", "termios", "tty", "pty", "pwd", "grp", "posix", "multiprocessing.forkserver"}
NAMES = {
    os: "sysconf sched_getaffinity fork kill killpg getuid geteuid setsid nice pread pwrite mkfifo uname fdatasync "
    "lockf statvfs getloadavg posix_fadvise O_NONBLOCK O_DIRECTORY O_CLOEXEC",
    signal: "SIGKILL SIGHUP SIGPIPE SIGALRM SIGUSR1 SIGQUIT alarm setitimer pthread_sigmask",
    importlib.import_module("time"): "clock_gettime clock_gettime_ns CLOCK_MONOTONIC tzset",
}


def _without(module, names):
    reduced = types.ModuleType(module.__name__)
    vars(reduced).update({name: value for name, value in vars(module).items() if name not in names.split()})
    return reduced


def _open(path, flags, *mode):
    if os.path.isdir(path):  # noqa: PTH112
        raise PermissionError(13, "Permission denied")
    return os.open(path, flags, *mode)


def _fsync(descriptor):
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.write(descriptor, b"")  # which fails unless it is open for writing
    os.fsync(descriptor)


REDUCED = {module.__name__: _without(module, names) for module, names in NAMES.items()}
REDUCED["os"].open, REDUCED["os"].fsync = _open, _fsync
_import = builtins.__import__


def _import_as_on_windows(name, importer=None, local_names=None, fromlist=(), level=0):
    if (importer or {}).get("__name__", "").startswith("nnctl"):
        if MODULES & {name, *(f"{name}.{each}" for each in fromlist or ())}:
            raise ModuleNotFoundError(f"{name} is hidden")
        if name in REDUCED:
            return REDUCED[name]
    return _import(name, importer, local_names, fromlist, level)


builtins.__import__ = _import_as_on_windows
multiprocessing.get_all_start_methods = lambda: ["spawn"]

if __name__ == "__main__":
    import nnctl
    from nnctl.cli import main

    if sys.argv[1:]:
        main()
    for module in pkgutil.walk_packages(nnctl.__path__, "nnctl."):
        if module.name not in ("nnctl.__main__", "nnctl.compiler.cuda.card"):  # the latter needs the cuda extra
            importlib.import_module(module.name)
