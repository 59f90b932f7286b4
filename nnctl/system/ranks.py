"""The processes that train together: this one alone, or the ranks that an MPI launcher has started."""

import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from nnctl.errors import InputError, require_extra

if TYPE_CHECKING:
    from numpy.typing import NDArray

T = TypeVar("T")

LAUNCHERS_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
FIRST_SPEAKS_WITHIN = 2.0  # seconds


class World(ABC):
    """Every rank must make the same calls in the same order."""

    rank: int
    size: int

    def share(self, count: int) -> slice:
        """This rank's part of so many rows; perhaps empty, but never for the first."""
        return slice(-(-count * self.rank // self.size), -(-count * (self.rank + 1) // self.size))

    @abstractmethod
    def add_up(self, array: "NDArray[Any]") -> None:
        """Replace a contiguous array by its sum over the ranks."""

    @abstractmethod
    def take_firsts(self, array: "NDArray[Any]") -> None:
        """Replace a contiguous array by the first rank's."""

    @abstractmethod
    def gather(self, value: T) -> list[T]: ...

    @abstractmethod
    def on_this_host(self, value: T) -> list[T]: ...

    @abstractmethod
    def from_first(self, make: Callable[[], T]) -> T:
        """Only the first rank does the work, and all get its result."""

    @abstractmethod
    def end(self, code: int, complain: Callable[[], None]) -> NoReturn: ...


class Alone(World):
    rank, size = 0, 1

    def add_up(self, array: "NDArray[Any]") -> None:
        pass

    def take_firsts(self, array: "NDArray[Any]") -> None:
        pass

    def gather(self, value: T) -> list[T]:
        return [value]

    def on_this_host(self, value: T) -> list[T]:
        return [value]

    def from_first(self, make: Callable[[], T]) -> T:
        return make()

    def end(self, code: int, complain: Callable[[], None]) -> NoReturn:
        complain()
        sys.exit(code)


class MpiWorld(World):
    def __init__(self) -> None:
        from mpi4py import MPI

        self._in_place, self._all = MPI.IN_PLACE, MPI.COMM_WORLD
        self._host = self._all.Split_type(MPI.COMM_TYPE_SHARED)
        self.rank, self.size = self._all.rank, self._all.size

    def add_up(self, array: "NDArray[Any]") -> None:
        self._all.Allreduce(self._in_place, array)

    def take_firsts(self, array: "NDArray[Any]") -> None:
        self._all.Bcast(array)

    def gather(self, value: T) -> list[T]:
        return self._all.allgather(value)

    def on_this_host(self, value: T) -> list[T]:
        return self._host.allgather(value)

    def from_first(self, make: Callable[[], T]) -> T:
        result: T = self._all.bcast(None if self.rank else make())
        return result

    def end(self, code: int, complain: Callable[[], None]) -> NoReturn:
        """The other ranks may be waiting for this one, so it takes them along."""
        if self.rank:  # if the first has met the same failure, it says so and ends this one meanwhile
            time.sleep(FIRST_SPEAKS_WITHIN)
        complain()
        time.sleep(0.1)  # for the launcher to pass the message on
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        self._all.Abort(code)


ALONE = Alone()
_joined: list[World] = [ALONE]


def world() -> World:
    return _joined[-1]


@cache
def join() -> World:
    """Become one of the ranks, if a launcher has started several."""
    launched = next((int(os.environ[name]) for name in LAUNCHERS_COUNTS if name in os.environ), 1)
    if launched > 1 and os.environ.get("NNCTL_MPI") != "0":
        try:
            require_extra("mpi4py", "mpi")
            _joined.append(MpiWorld())
        except (InputError, ImportError, RuntimeError) as error:
            raise InputError(f"{launched} processes were launched to train together, but {error}") from None
        if world().size != launched:
            raise InputError(
                f"{launched} processes were launched, but MPI joins {world().size}; launch with the MPI that mpi4py "
                "uses, or set NNCTL_MPI=0 if these are meant to be separate runs"
            )
    return world()
