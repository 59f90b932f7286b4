"""Arrays that several processes share, and pickles that refer to them instead of copying them."""

import ctypes
import errno
import io
import math
import mmap
import os
import pickle
import weakref
from functools import cache
from typing import IO, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nnctl.core.arrays import CACHE_LINE, Array, Shape, is_rows_first
from nnctl.errors import WorkError
from nnctl.system.files import clear_of_standard_streams

Order = Literal["C", "F"]

SMALLEST_SEGMENT = 1 << 22


class Segment(NamedTuple):
    """A part of the file, which each process maps once."""

    descriptor: int
    start: int
    size: int

    def mapped(self) -> Array:
        return np.frombuffer(mmap.mmap(self.descriptor, self.size, offset=self.start), np.uint8)


class SharedMemory:
    """A file in memory that has no name, so that nothing is left behind however its users end."""

    def __init__(self) -> None:
        # Through the C library, since conda's Python is built without os.memfd_create.
        create = getattr(ctypes.CDLL(None), "memfd_create", None)
        if not create or (descriptor := create(b"nnctl", 0)) < 0:
            raise OSError("this system has no files in memory")
        self.descriptor, self._size = clear_of_standard_streams(descriptor), 0
        weakref.finalize(self, os.close, self.descriptor)
        self._segments: dict[Segment, Array] = {}
        self._spare: Array = np.empty(0, np.uint8)

    def array(self, shape: Shape, dtype: DTypeLike) -> Array:
        """Zeros that start on a cache line."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > len(self._spare):
            self._grow(max(size, self._size // 4, SMALLEST_SEGMENT))
        array, self._spare = self._spare[:size], self._spare[size + -size % CACHE_LINE :]
        return array.view(dtype).reshape(shape)

    def _grow(self, size: int) -> None:
        segment = Segment(self.descriptor, self._size, size + -size % mmap.ALLOCATIONGRANULARITY)
        self._size += segment.size
        try:
            os.ftruncate(self.descriptor, self._size)
            self._spare = self._segments[segment] = segment.mapped()
        except OSError as error:
            if error.errno == errno.ENOMEM:
                raise MemoryError(error.strerror) from None
            raise WorkError(f"cannot share memory among workers: {error.strerror}; set train.threads to 1") from None

    def pickled(self, value: object) -> bytes:
        """For a process that has inherited the descriptor. Arrays elsewhere in memory reach it read-only."""
        _Referring(content := io.BytesIO(), self._segments).dump(value)
        return content.getvalue()


class _Referring(pickle.Pickler):
    def __init__(self, stream: IO[bytes], segments: dict[Segment, Array]) -> None:
        super().__init__(stream)
        self._addresses = {segment: memory.ctypes.data for segment, memory in segments.items()}

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, np.ndarray):
            return NotImplemented
        for segment, address in self._addresses.items():
            if 0 <= (offset := value.ctypes.data - address) < segment.size:
                return _shared, (segment, offset, value.shape, value.dtype, value.strides)
        order: Order = "F" if is_rows_first(value) else "C"
        return _constant, (value.tobytes(order) if value.any() else None, value.shape, value.dtype, order)


_mapped_once = cache(Segment.mapped)


def _shared(segment: Segment, offset: int, shape: Shape, dtype: np.dtype[Any], strides: Shape) -> Array:
    return np.ndarray(shape, dtype, _mapped_once(segment), offset, strides)


def _constant(content: bytes | None, shape: Shape, dtype: np.dtype[Any], order: Order) -> Array:
    """Without `content` it is zeros, which take no memory."""
    flat = np.frombuffer(content, dtype) if content else np.zeros(math.prod(shape), dtype)
    flat.flags.writeable = not flat.size
    return flat.reshape(shape, order=order)
