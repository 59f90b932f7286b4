"""How a graph, whose addresses are fixed, gets each step's row of the arrays, and gives back what it has written.

A step's rows lie side by side in one record. The graph's first kernel fetches that from a queue, and its last kernel
puts the written part into another. They count the steps themselves, so the host has only to launch the graph.
"""

import math
from collections.abc import Collection, Sequence

import numpy as np

from nnctl.compiler.cuda.driver import THREADS
from nnctl.compiler.cuda.kernels import Launch
from nnctl.compiler.graph import Buffer, View
from nnctl.ops.arrays import CACHE_LINE, Array

WORD = np.dtype(np.int64)
# A cursor has the queues' addresses and two counts, so that no kernel writes a count that its other threads read.
INPUTS, OUTPUTS, NEXT, CURRENT = range(4)

_COPY = """(long long* record, long long* cursor) {{
const long long word = (long long)blockIdx.x * {threads} + threadIdx.x, step = cursor[{read}];
long long* queued = (long long*)cursor[{queue}] + step * {words};
if (word < {words}) {assignment};
if (word == 0) cursor[{written}] = step + {advance};
}}"""


def _as_bytes(rows: Array) -> Array:
    return rows.reshape(len(rows), -1).view(np.uint8)


class Record:
    """The buffers that are written come first, so that only they need to go back."""

    def __init__(self, buffers: Sequence[Buffer], written: Collection[Buffer]) -> None:
        self._buffers = buffers
        self._written = written
        self.offsets: dict[Buffer, int] = {}
        self.nbytes = self.written_bytes = 0
        for buffer in sorted(buffers, key=lambda buffer: buffer not in written):
            self.offsets[buffer] = self.nbytes
            self.nbytes += buffer.nbytes + -buffer.nbytes % CACHE_LINE
            self.written_bytes = self.nbytes if buffer in written else self.written_bytes
        self.words = View.new((self.nbytes // WORD.itemsize,), WORD)
        self.cursor = View.new((CURRENT + 1,), WORD)

    def _copy(self, nbytes: int, **parts: object) -> Launch:
        words = nbytes // WORD.itemsize
        source = _COPY.format(threads=THREADS, words=words, **parts)
        return Launch(source, max(1, math.ceil(words / THREADS)), [self.words, self.cursor])

    def fetch(self) -> Launch:
        assignment = "record[word] = queued[word]"
        return self._copy(self.nbytes, queue=INPUTS, assignment=assignment, read=NEXT, written=CURRENT, advance=0)

    def put(self) -> Launch:
        assignment = "queued[word] = record[word]"
        return self._copy(
            self.written_bytes, queue=OUTPUTS, assignment=assignment, read=CURRENT, written=NEXT, advance=1
        )

    def _part(self, records: Array, buffer: Buffer) -> Array:
        return records[:, self.offsets[buffer] : self.offsets[buffer] + buffer.nbytes]

    def pack(self, records: Array, arrays: Sequence[Array]) -> None:
        for buffer, rows in zip(self._buffers, arrays, strict=True):
            self._part(records, buffer)[...] = _as_bytes(rows)

    def unpack(self, records: Array, arrays: Sequence[Array]) -> None:
        for buffer, rows in zip(self._buffers, arrays, strict=True):
            if buffer in self._written:
                _as_bytes(rows)[...] = self._part(records, buffer)
