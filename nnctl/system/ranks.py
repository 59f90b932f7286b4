"""The processes that train together: this one alone, or the ranks that an MPI launcher has started."""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from nnctl.errors import InputError, require_extra
from nnctl.system.failures import explain
from nnctl.system.launchers import detect_launch
from nnctl.system.null_device import redirect_to_null

if TYPE_CHECKING:
    from numpy.typing import NDArray

T = TypeVar("T")

RANK_ZERO_SPEAKS_WITHIN = 2.0  # seconds
ALL_FAIL_WITHIN = 3.0  # seconds


class World(ABC):
    """Every rank must make the same calls in the same order."""

    rank: int
    size: int

    def share(self, count: int) -> slice:
        """This rank's part of so many rows; perhaps empty, but never for rank 0."""
        return slice(-(-count * self.rank // self.size), -(-count * (self.rank + 1) // self.size))

    @abstractmethod
    def allreduce(self, array: "NDArray[Any]") -> None:
        """Replace a contiguous array by its sum over the ranks."""

    @abstractmethod
    def broadcast(self, array: "NDArray[Any]") -> None:
        """Replace a contiguous array by rank 0's."""

    @abstractmethod
    def allgather(self, value: T) -> list[T]: ...

    @abstractmethod
    def allgather_on_host(self, value: T) -> list[T]: ...

    @abstractmethod
    def on_rank_zero(self, make: Callable[[], T]) -> T:
        """Only rank 0 does the work, and all get its result, or its InputError."""

    @abstractmethod
    def end(self, code: int, complain: Callable[[], None]) -> NoReturn: ...

    @abstractmethod
    def all_have_failed(self) -> bool:
        """Asked by a rank that has failed: whether the others soon ask too."""

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """An exception is raised if every rank meets one. Else it ends all ranks, which would wait for ever."""
        try:
            yield
        except BaseException as error:
            if not self.all_have_failed():
                code, message = explain(error)
                sys.stdout.flush()
                self.end(code, lambda: print(f"rank {self.rank}: {message}", file=sys.stderr, flush=True))
            raise


class Alone(World):
    rank, size = 0, 1

    def allreduce(self, array: "NDArray[Any]") -> None:
        pass

    def broadcast(self, array: "NDArray[Any]") -> None:
        pass

    def allgather(self, value: T) -> list[T]:
        return [value]

    def allgather_on_host(self, value: T) -> list[T]:
        return [value]

    def on_rank_zero(self, make: Callable[[], T]) -> T:
        return make()

    def end(self, code: int, complain: Callable[[], None]) -> NoReturn:
        complain()
        sys.exit(code)

    def all_have_failed(self) -> bool:
        return True


class MpiWorld(World):
    def __init__(self) -> None:
        from mpi4py import MPI

        self._in_place, self._all = MPI.IN_PLACE, MPI.COMM_WORLD
        self._host = self._all.Split_type(MPI.COMM_TYPE_SHARED)
        self._failures = self._all.Dup()  # apart from the call in which the others may be waiting
        self.rank, self.size = self._all.rank, self._all.size

    def allreduce(self, array: "NDArray[Any]") -> None:
        self._all.Allreduce(self._in_place, array)

    def broadcast(self, array: "NDArray[Any]") -> None:
        self._all.Bcast(array)

    def allgather(self, value: T) -> list[T]:
        return self._all.allgather(value)

    def allgather_on_host(self, value: T) -> list[T]:
        return self._host.allgather(value)

    def on_rank_zero(self, make: Callable[[], T]) -> T:
        try:
            made = None if self.rank else make()
        except InputError as error:
            self._all.bcast(error)
            raise
        result: T = self._all.bcast(made)
        if isinstance(result, InputError):
            raise result
        return result

    def all_have_failed(self) -> bool:
        barrier = self._failures.Ibarrier()
        deadline = time.monotonic() + ALL_FAIL_WITHIN
        while not barrier.Test():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        return True

    def end(self, code: int, complain: Callable[[], None]) -> NoReturn:
        """The other ranks may be waiting for this one, so it takes them along."""
        if self.rank:  # if rank 0 has met the same failure, it says so and ends this one meanwhile
            time.sleep(RANK_ZERO_SPEAKS_WITHIN)
        complain()
        time.sleep(0.1)  # for the launcher to pass the message on
        redirect_to_null(sys.stderr.fileno())
        self._all.Abort(code)


ALONE = Alone()


@cache
def join() -> World:
    """Become one of the ranks, if a launcher has started several."""
    launch = detect_launch()
    if launch.is_alone:
        return ALONE
    launched = f"{launch.ranks} processes were launched" if launch.ranks > 1 else "this process was launched"
    separate = "set NNCTL_MPI=0 if each is meant to be a run of its own"
    try:
        require_extra("mpi4py", "mpi")
        ranks = MpiWorld()
    except (InputError, ImportError, RuntimeError) as error:
        raise InputError(f"{launched} to train together, but {error}; or {separate}") from None
    if ranks.size < launch.ranks:
        raise InputError(
            f"{launched}, but MPI joins {ranks.size}; launch with the MPI that mpi4py uses "
            f"(srun may need --mpi=pmix or --mpi=pmi2), or {separate}"
        )
    return ranks if ranks.size > 1 else ALONE


def joined() -> World:
    """For ending the process, which must take the other ranks along. All other code is handed its world."""
    return join() if join.cache_info().currsize else ALONE
