"""How many cores and how much memory this process may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from nnctl.system.ranks import World

# Read by hand: psutil knows no cgroups, and joblib only the root one, where Slurm and systemd set no limit.
CGROUP = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8")
    except OSError:
        return ""


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of all above it, in versions 2 and 1."""
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root = CGROUP / controller if controllers else CGROUP
        names = Path(path).parts[1:]
        while names and not root.joinpath(*names).is_dir():  # a container may see only its own branch
            names = names[1:]
        yield from (root.joinpath(*names[:depth]) for depth in range(len(names) + 1))


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each cgroup that sets them. No limit is written as `max` or -1."""
    for folder in _cgroups(controller):
        words = [word for name in files for word in _read(folder / name).split()]
        if words and all(word.isdecimal() for word in words):
            yield [int(word) for word in words]


def _affinity() -> set[int]:
    return set(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def _within_quota(cores: int) -> int:
    quotas = _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


def usable_cores() -> int:
    return _within_quota(len(_affinity()))


def fair_share(world: World) -> tuple[int, int]:
    """The cores and the bytes of memory that each rank may use: ranks on one host divide them up."""
    neighbours = world.allgather_on_host(_affinity())
    cores = min(len(_affinity()), _within_quota(len(set().union(*neighbours))) // len(neighbours))
    shares = world.allgather((max(1, cores), usable_memory() // len(neighbours)))
    return min(cores for cores, _ in shares), min(memory for _, memory in shares)


def usable_memory() -> int:
    import psutil  # which --help should not wait for

    physical: int = psutil.virtual_memory().total
    files = ("memory.max", "memory.high", "memory.limit_in_bytes")
    return min([physical, *(limit for file in files for (limit,) in _limits("memory", file))])
