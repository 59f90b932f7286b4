"""How many cores and how much memory this process may use."""

import math
import os
from pathlib import Path

from nnctl.system.ranks import world

CGROUP = Path("/sys/fs/cgroup")


def _limit(*files: str) -> list[int]:
    """The numbers in a container's control files; none where there is no limit."""
    words = [word for name in files if (CGROUP / name).exists() for word in (CGROUP / name).read_text().split()]
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def _affinity() -> set[int]:
    return set(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def _within_quota(cores: int) -> int:
    quota = _limit("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(cores, math.ceil(quota[0] / quota[1])) if quota else cores


def usable_cores() -> int:
    return _within_quota(len(_affinity()))


def fair_share() -> tuple[int, int]:
    """The cores and the bytes of memory that each rank may use: ranks on one host divide them up."""
    neighbours = world().on_this_host(_affinity())
    cores = min(len(_affinity()), _within_quota(len(set().union(*neighbours))) // len(neighbours))
    shares = world().gather((max(1, cores), usable_memory() // len(neighbours)))
    return min(cores for cores, _ in shares), min(memory for _, memory in shares)


def usable_memory() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *_limit("memory.max", "memory/memory.limit_in_bytes")])
