"""The driver of a real card, through CuPy. It decides nothing, since only a card can run it."""

import gc
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from cuda.pathfinder import DynamicLibNotFoundError
from cupy import cuda
from cupy.cuda import nvrtc, runtime
from nvmath.bindings import cublas  # CuPy's own binding refuses to be called while a graph is captured

from nnctl.compiler.cuda.driver import THREADS, Allocation, Gemm, out_of_memory
from nnctl.errors import InputError, WorkError, missing_package
from nnctl.ops.arrays import Array

OLDEST_CUDA = 13000  # as the driver counts: 1000 · major + 10 · minor
WORKSPACE_BYTES = 32 << 20  # for cuBLAS, which would otherwise allocate inside each graph
MEMORY_ALLOCATION, NO_DEVICE = 2, 100  # statuses of both CUDA's runtime and its driver


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise out_of_memory() from None
    except DynamicLibNotFoundError:
        raise missing_package("nvidia-cublas or nvidia-cuda-nvrtc", "cuda") from None
    except (runtime.CUDARuntimeError, cuda.driver.CUDADriverError, cublas.cuBLASError) as error:
        exhausted = cublas.Status.ALLOC_FAILED if isinstance(error, cublas.cuBLASError) else MEMORY_ALLOCATION
        raise out_of_memory() if error.status == exhausted else WorkError(f"the GPU failed: {error}") from None


def _unusable(problem: str) -> InputError:
    return InputError(f"{problem}, or use the device cpu", ("train", "device"))


def _count_cards() -> int:
    if not (version := runtime.driverGetVersion()):
        raise _unusable("the device cuda needs an NVIDIA GPU, and this machine has no driver for one; install it")
    if version < OLDEST_CUDA:
        found = f"{version // 1000}.{version % 1000 // 10}"
        raise _unusable(f"the NVIDIA driver is for CUDA {found}, and nnctl needs 13; install driver 580 or later")
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        if error.status == NO_DEVICE:
            raise _unusable("the NVIDIA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES") from None
        raise


@lru_cache(maxsize=64)  # the trials of a sweep mostly differ in numbers that are not in the source
def cubin(source: str, architecture: int) -> bytes:
    """NVRTC needs no card."""
    program = nvrtc.createProgram(source, "nnctl.cu", (), ())
    try:
        nvrtc.compileProgram(program, (f"-arch=sm_{architecture}",))
        return bytes(nvrtc.getCUBIN(program))
    except nvrtc.NVRTCError:
        raise WorkError(f"NVRTC cannot compile the network:\n{nvrtc.getProgramLog(program)}") from None
    finally:
        nvrtc.destroyProgram(program)


class Card:
    @_reporting()
    def __init__(self, index: int, *, tf32: bool) -> None:
        device = cuda.Device(index % _count_cards())  # a launcher may show each rank only its own card
        device.use()
        self._architecture = int(device.compute_capability)
        if self._architecture not in nvrtc.getSupportedArchs():
            capability = self._architecture / 10
            raise _unusable(f"NVRTC cannot compile for this GPU's compute capability, {capability}; use another card")
        self.total_bytes = int(runtime.memGetInfo()[1])
        self._stream = cuda.Stream(non_blocking=True)
        self._workspace = self.allocate(WORKSPACE_BYTES)
        self._blas = cublas.create()
        weakref.finalize(self, cublas.destroy, self._blas).atexit = False
        cublas.set_stream(self._blas, self._stream.ptr)  # which resets the workspace, and so comes first
        cublas.set_workspace(self._blas, self._workspace.ptr, WORKSPACE_BYTES)
        cublas.set_math_mode(self._blas, cublas.Math.TF32_TENSOR_OP_MATH if tf32 else cublas.Math.DEFAULT_MATH)

    @_reporting()
    def allocate(self, nbytes: int) -> Allocation:
        memory: Allocation = cuda.alloc(nbytes)
        return memory

    @_reporting()
    def pinned(self, nbytes: int) -> Array:
        return np.frombuffer(cuda.alloc_pinned_memory(nbytes), np.uint8, nbytes)

    @_reporting()
    def upload(self, address: int, source: Array) -> None:
        runtime.memcpyAsync(address, source.ctypes.data, source.nbytes, runtime.memcpyHostToDevice, self._stream.ptr)

    @_reporting()
    def download(self, target: Array, address: int) -> None:
        runtime.memcpyAsync(target.ctypes.data, address, target.nbytes, runtime.memcpyDeviceToHost, self._stream.ptr)

    @_reporting()
    def load(self, source: str, names: Sequence[str]) -> list[Any]:
        module = cuda.Module()
        module.load(cubin(source, self._architecture))
        return [module.get_function(name) for name in names]  # each keeps the module loaded

    def launch(self, kernel: Any, blocks: int, addresses: Sequence[int]) -> None:
        kernel((blocks,), (THREADS,), tuple(map(np.uint64, addresses)), stream=self._stream)

    def gemm(self, call: Gemm) -> None:
        function = cublas.sgemm_strided_batched if call.dtype == np.float32 else cublas.dgemm_strided_batched
        transposes = (cublas.Operation.T if each else cublas.Operation.N for each in call[1:3])
        alpha, beta = np.ones(1, call.dtype), np.zeros(1, call.dtype)  # the graph keeps their values
        operands = (alpha.ctypes.data, *call.a, *call.b, beta.ctypes.data, *call.c)
        function(self._blas, *transposes, call.m, call.n, call.k, *operands, call.stack)

    @_reporting()
    def capture(self, enqueue: Callable[[], None]) -> Any:
        collects = gc.isenabled()
        gc.disable()  # to destroy an older handle or module now would synchronize, which spoils a capture
        try:
            self._stream.begin_capture()
            enqueue()
            return self._stream.end_capture()
        finally:
            if collects:
                gc.enable()

    @_reporting()
    def replay(self, graph: Any, times: int) -> None:
        for _ in range(times):
            graph.launch(self._stream)

    @_reporting()
    def synchronize(self) -> None:
        self._stream.synchronize()
