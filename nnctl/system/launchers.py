"""What the environment says of the MPI launcher that started this process, if one did."""

import os
from typing import NamedTuple

# A launcher that speaks PMI or PMIx sets one of these, through which the ranks find each other.
CONNECTIONS = ("PMI_FD", "PMI_PORT", "PMI_RANK", "PMIX_RANK")


class Launch(NamedTuple):
    ranks: int  # at least so many
    may_be_more: bool = False

    @property
    def is_alone(self) -> bool:
        return self.ranks <= 1 and not self.may_be_more


def _number(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0


def _is_at_a_slurm_prompt() -> bool:
    """`srun --pty` gives its shell the variables of a rank, but nobody types the same command in the other tasks."""
    return "SLURM_PTY_PORT" in os.environ and any(os.isatty(descriptor) for descriptor in range(3))


def detect_launch() -> Launch:
    if os.environ.get("NNCTL_MPI") == "0":
        return Launch(1)
    if ranks := _number("OMPI_COMM_WORLD_SIZE"):  # first, since Open MPI gives each rank a terminal
        return Launch(ranks)
    if _is_at_a_slurm_prompt():
        return Launch(1)
    if "PMI_PORT" in os.environ and (ranks := _number("MPI_LOCALNRANKS")):  # `mpiexec -pmi-port` counts by host
        return Launch(ranks, may_be_more=True)
    if ranks := _number("PMI_SIZE") or _number("MV2_COMM_WORLD_SIZE"):
        return Launch(ranks)
    is_connected = any(name in os.environ for name in CONNECTIONS)
    # A shell inherits Slurm's count. So it counts only with a way to MPI, or in a task that is not the first.
    if (ranks := _number("SLURM_STEP_NUM_TASKS")) and (is_connected or _number("SLURM_PROCID")):
        return Launch(ranks)
    return Launch(1, may_be_more=is_connected)
