"""One traced function for several copies of its state at once, as JAX's `vmap` gives. An ensemble trains so.

Whatever differs between the copies gets a first axis, and their products become one batched product. The rest, such
as scaling the inputs that they share, is computed once.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from nnctl.compiler.graph import Buffer, Operation, View, downstream


class Copies:
    """`strides` says how many values lie from one copy to the next, for the arguments and the state that differ."""

    def __init__(self, operations: Sequence[Operation], count: int, strides: Mapping[Buffer, int]) -> None:
        self._count = count
        self._strides = {buffer: strides.get(buffer, buffer.size) for buffer in downstream(operations, set(strides))}
        self.buffers = {
            buffer: Buffer(stride * (count - 1) + buffer.size, buffer.dtype, buffer.array)
            for buffer, stride in self._strides.items()
        }
        self.operations = [each for operation in operations for each in self._batched(operation)]

    def _batched(self, operation: Operation) -> Iterator[Operation]:
        if operation.out.buffer not in self.buffers:
            yield operation
        elif operation.name != "blas":
            yield operation.with_views(self._with_first_axis)
        elif operation.out.shape[0] == 1:  # BLAS has one axis for a stack of products, which is free here
            yield operation.with_views(lambda view: self._with_first_axis(view.rearranged(lambda array: array[0])))
        else:
            yield from (operation.with_views(partial(self._of_one, copy)) for copy in range(self._count))

    def _of_one(self, copy: int, view: View) -> View:
        offset = view.offset + copy * self._strides.get(view.buffer, 0)
        return view._replace(buffer=self.buffers.get(view.buffer, view.buffer), offset=offset)

    def _with_first_axis(self, view: View) -> View:
        strides = self._strides.get(view.buffer, 0), *view.strides
        return self._of_one(0, view)._replace(shape=(self._count, *view.shape), strides=strides)
