"""A driver without a card: g++ compiles the same CUDA C, and SciPy's BLAS gets the arguments that cuBLAS would.

Its memory is apart from the host's arrays and starts as NaN, and nothing runs before `synchronize`. So a copy that is
missing, or a wait, gives wrong numbers. As a script, this is the command line on such a card.
"""

import ctypes
import re
import subprocess
import tempfile
import weakref
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.linalg import get_blas_funcs

from nnctl.compiler.cuda import device
from nnctl.compiler.cuda.driver import THREADS, out_of_memory

FUNCTIONS = ("sqrt", "pow", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos")
GUARD = 256  # bytes on each side of an allocation

# A thread that reaches the barrier runs all those that have not begun, and so goes on only when they have reached it.
# That is exact for kernels with one barrier. Blocks run last to first, since a card promises no order.
PRELUDE = f"""
#define __global__
#define __launch_bounds__(threads)
#define __shared__ static
#define atomicAdd(place, value) (*(place) += (value))
#define __longlong_as_double(bits) __builtin_bit_cast(double, bits)
{"".join(f"#define {name}{f} __builtin_{name}{f}{chr(10)}" for name in FUNCTIONS for f in ("", "f"))}
static struct {{ unsigned x; }} blockIdx, threadIdx;
static unsigned begun;
static void (*kernel)(void**), **arguments;
static void __syncthreads() {{
    const unsigned own = threadIdx.x;
    while (begun < {THREADS}) {{ threadIdx.x = begun++; kernel(arguments); }}
    threadIdx.x = own;
}}
static void launch(void (*function)(void**), unsigned blocks, void** addresses) {{
    kernel = function, arguments = addresses;
    for (blockIdx.x = blocks; blockIdx.x--;) begun = 0, __syncthreads();
}}
"""


@cache
def library_of(source):
    launchers = []
    for name, parameters in re.findall(r"(kernel\d+)\((.*)\)", source):
        types = [parameter.partition("*")[0] for parameter in parameters.split(",")]
        call = f"{name}({', '.join(f'({kind}*)at[{index}]' for index, kind in enumerate(types))})"
        launchers.append(
            f'extern "C" void launch_{name}(unsigned blocks, void** addresses)'
            f"{{ launch([](void** at) {{ {call}; }}, blocks, addresses); }}"
        )
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-w", "-pipe", "-shared", "-fPIC", "-nostdlib", "-xc++", "-", "-lm", "-o", f"{folder}/k.so"]
        subprocess.run(command, input="\n".join([PRELUDE, source, *launchers]), text=True, check=True)
        return ctypes.CDLL(f"{folder}/k.so")


class Memory:
    def __init__(self, nbytes):
        self._padded = np.full(nbytes + 3 * GUARD, 0xFF, np.uint8)
        self._start = GUARD + -self._padded.ctypes.data % GUARD
        self.bytes = self._padded[self._start :][:nbytes]
        self.ptr = self._padded.ctypes.data + self._start

    def is_intact(self):
        return self._padded[: self._start].min() == self._padded[self._start + self.bytes.size :].min() == 0xFF


class StandIn:
    total_bytes = 1 << 30

    def __init__(self, index=0, *, tf32=False):
        self.index, self.tf32 = index, tf32
        self.sources, self.graphs = [], []
        self.uploaded = self.waits = self.replays = 0
        self._memory = weakref.WeakSet()
        self._queue = []

    def _bytes(self, address, nbytes):
        """Fails for anything but memory of the card that is still allocated."""
        (memory,) = [each for each in self._memory if each.ptr <= address <= each.ptr + each.bytes.size - nbytes]
        return memory.bytes[address - memory.ptr :][:nbytes]

    def allocate(self, nbytes):
        if nbytes + sum(each.bytes.size for each in self._memory) > self.total_bytes:
            raise out_of_memory()
        self._memory.add(memory := Memory(nbytes))
        return memory

    def pinned(self, nbytes):
        return np.full(nbytes, 0xFF, np.uint8)

    def upload(self, address, source):
        assert source.flags.c_contiguous
        self.uploaded += source.nbytes
        self._queue.append(lambda: np.copyto(self._bytes(address, source.nbytes), source.reshape(-1).view(np.uint8)))

    def download(self, target, address):
        assert target.flags.c_contiguous
        self._queue.append(lambda: np.copyto(target.reshape(-1).view(np.uint8), self._bytes(address, target.nbytes)))

    def load(self, source, names):
        self.sources.append(source)
        return [getattr(library_of(source), f"launch_{name}") for name in names]

    def launch(self, kernel, blocks, addresses):
        assert 0 < blocks < 2**31
        assert len(addresses) <= 512
        for address in addresses:
            self._bytes(address, 1)
        self._queue.append(partial(kernel, blocks, (ctypes.c_void_p * len(addresses))(*addresses)))

    def _matrices(self, stored, rows, columns, call):
        assert stored.leading >= rows
        assert stored.stride >= 0
        size = call.dtype.itemsize
        span = (call.stack - 1) * stored.stride + (columns - 1) * stored.leading + rows
        strides = stored.stride * size, size, stored.leading * size
        return np.ndarray((call.stack, rows, columns), call.dtype, self._bytes(stored.address, span * size), 0, strides)

    def gemm(self, call):
        a = self._matrices(call.a, *((call.k, call.m) if call.transposes_a else (call.m, call.k)), call)
        b = self._matrices(call.b, *((call.n, call.k) if call.transposes_b else (call.k, call.n)), call)
        c = self._matrices(call.c, call.m, call.n, call)
        assert not np.may_share_memory(c, a)
        assert not np.may_share_memory(c, b)
        gemm = get_blas_funcs("gemm", dtype=call.dtype)

        def multiply():
            for index in range(call.stack):
                c[index] = gemm(1, a[index], b[index], trans_a=call.transposes_a, trans_b=call.transposes_b)

        self._queue.append(multiply)

    def capture(self, enqueue):
        waiting, self._queue = self._queue, []
        enqueue()
        graph, self._queue = self._queue, waiting
        self.graphs.append(graph)
        return graph

    def replay(self, graph, times):
        self.replays += times
        self._queue += graph * times

    def synchronize(self):
        self.waits += 1
        waiting, self._queue = self._queue, []
        for work in waiting:
            work()
        assert all(each.is_intact() for each in self._memory), "a kernel wrote outside its memory"


if __name__ == "__main__":
    from nnctl.cli import main

    def open_driver(index, *, tf32):
        Path(f"card_{index}").touch()
        return StandIn(index, tf32=tf32)

    device.open_driver = open_driver
    main()
