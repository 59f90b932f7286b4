"""All that the back end asks of a card. The tests have a stand-in that runs it on the CPU."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from nnctl.compiler.graph import DType
from nnctl.errors import WorkError
from nnctl.ops.arrays import Array

THREADS = 256  # of every block


class Allocation(Protocol):
    """Device memory from a multiple of 256 bytes on, which is freed with this object."""

    ptr: int


class Matrices(NamedTuple):
    """A stack of matrices as BLAS takes it: by columns, and with distances in values."""

    address: int
    leading: int
    stride: int


class Gemm(NamedTuple):
    """c = op(a) · op(b), where op(a) is m x k and op(b) is k x n, for each of `stack` matrices."""

    dtype: DType
    transposes_a: bool
    transposes_b: bool
    m: int
    n: int
    k: int
    a: Matrices
    b: Matrices
    c: Matrices
    stack: int


class Driver(Protocol):
    """Copies and kernels join one queue, and run in its order. Host memory in a copy is in use until `synchronize`."""

    total_bytes: int

    def allocate(self, nbytes: int) -> Allocation: ...

    def pinned(self, nbytes: int) -> Array:
        """Bytes of host memory that the card can copy while the host goes on."""

    def upload(self, address: int, source: Array) -> None: ...

    def download(self, target: Array, address: int) -> None: ...

    def load(self, source: str, names: Sequence[str]) -> list[Any]:
        """The named kernels of some CUDA C."""

    def launch(self, kernel: Any, blocks: int, addresses: Sequence[int]) -> None: ...

    def gemm(self, call: Gemm) -> None: ...

    def capture(self, enqueue: Callable[[], None]) -> Any:
        """A graph of the launches and products that `enqueue` asks for, which do not run now."""

    def replay(self, graph: Any, times: int) -> None: ...

    def synchronize(self) -> None: ...


def out_of_memory() -> WorkError:
    return WorkError(
        "the GPU is out of memory; lower train.batch_size, lower train.memory so that the data is streamed, "
        "use a smaller network, or stop the other programs on the card"
    )
