"""Arrays that several processes share, and pickles that refer to them instead of copying them."""

import io
import math
import mmap
import os
import pickle
import weakref
from functools import cache
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from nnctl.core.arrays import CACHE_LINE, Array, Shape, is_rows_first

SMALLEST_SEGMENT = 1 << 22


class SharedMemory:
    """A file in memory that has no name, so that nothing is left behind however its users end."""

    def __init__(self) -> None:
        self.descriptor, self._size = os.memfd_create("nnctl"), 0
        weakref.finalize(self, os.close, self.descriptor)
        self._segments: list[tuple[Array, int]] = []  # each with its place in the file
        self._spare: Array = np.empty(0, np.uint8)

    def array(self, shape: Shape, dtype: DTypeLike) -> Array:
        """Zeros that start on a cache line."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > len(self._spare):
            self._grow(max(size, self._size // 4, SMALLEST_SEGMENT))
        array, self._spare = self._spare[:size], self._spare[size + -size % CACHE_LINE :]
        return array.view(dtype).reshape(shape)

    def _grow(self, size: int) -> None:
        size += -size % mmap.ALLOCATIONGRANULARITY
        try:
            os.ftruncate(self.descriptor, self._size + size)
            self._spare = np.frombuffer(mmap.mmap(self.descriptor, size, offset=self._size), np.uint8)
        except OSError as error:
            raise MemoryError(error.strerror) from None
        self._segments.append((self._spare, self._size))
        self._size += size

    def _reference(self, value: object) -> tuple[Any, ...] | None:
        if not isinstance(value, np.ndarray):
            return None
        for segment, start in self._segments:
            if 0 <= (offset := value.ctypes.data - segment.ctypes.data) < len(segment):
                return value.shape, value.dtype, start + offset, value.strides
        # Any other array is a constant. Zeros that are made anew take no memory.
        return None if value.any() else (value.shape, value.dtype, None, "F" if is_rows_first(value) else "C")

    def pickled(self, value: object) -> bytes:
        pickler = type("Referring", (pickle.Pickler,), {"persistent_id": self._reference})
        pickler(content := io.BytesIO()).dump(value)
        return content.getvalue()


@cache
def _mapped(descriptor: int, size: int) -> mmap.mmap:
    return mmap.mmap(descriptor, size)


class Unpickler(pickle.Unpickler):
    """Reads, in another process, what `SharedMemory.pickled` wrote."""

    def __init__(self, stream: IO[bytes], descriptor: int) -> None:
        super().__init__(stream)
        self._memory = _mapped(descriptor, os.fstat(descriptor).st_size)

    def persistent_load(self, reference: tuple[Any, ...]) -> Array:
        shape, dtype, offset, layout = reference
        return (
            np.zeros(shape, dtype, layout) if offset is None else np.ndarray(shape, dtype, self._memory, offset, layout)
        )
