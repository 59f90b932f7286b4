"""A function of arrays that runs as it is written, or compiled."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nnctl.execution.executor import Executor
from nnctl.ops.arrays import Array

if TYPE_CHECKING:
    from nnctl.compiler.cpu.program import Program
    from nnctl.compiler.cuda.program import Program as CudaProgram


_compiling = threading.RLock()  # so that the members of an ensemble wait for the program that they share


def _with_gaps(function: Callable[..., None], given: Sequence[bool], state: Any, *row: Any) -> None:
    values = iter(row)
    function(state, *(next(values) if is_given else None for is_given in given))


class Function:
    """Calls `function(state, *row)` for each row of some arrays, so that many steps can be one native call.

    The function changes its arguments in place and returns nothing. A row that is one number is a Python float, and
    None stays None. `rows` is the length of the batch axis, along which the compiler may divide the work. A function
    that is `like` another does the same to other state, and shares its compiled code.
    """

    def __init__(
        self, function: Callable[..., None], state: Any, executor: Executor, rows: int, like: "Function | None" = None
    ) -> None:
        self._function = function
        self._state = state
        self._executor = executor
        self._rows = rows
        self._like = like
        self._program: Program | None = None
        self._cuda_program: CudaProgram | None = None
        self._joint_program: CudaProgram | None = None

    def _for_arrays(self, arrays: Sequence[Array | None]) -> tuple[Callable[..., None], list[Array]]:
        given = [array is not None for array in arrays]
        return partial(_with_gaps, self._function, given), [array for array in arrays if array is not None]

    def program(self, examples: Sequence[Array | None]) -> "Program":
        with _compiling:
            if not self._program and self._like:
                self._program = self._like.program(examples).rebound(self._state)
            elif not self._program:
                from nnctl.compiler.cpu.program import Program  # small work never loads the compiler

                function, arrays = self._for_arrays(examples)
                self._program = Program(
                    function, self._state, arrays, self._rows, self._executor.threads, self._executor.options
                )
        return self._program

    def call_with(self, others: Sequence["Function"], arguments: Sequence[Sequence[Array | None]]) -> list[Array]:
        """On a GPU, this function and others that are `like` it as one program, each with its own arguments.

        They share an array that is the same object for all, and their numbers. Returns the arrays after the call.
        """
        from nnctl.compiler.cuda import program as cuda

        function, _ = self._for_arrays(arguments[0])
        by_place = list(zip(*(self._for_arrays(each)[1] for each in arguments), strict=True))
        are_own = [arrays[0] is not arrays[1] and arrays[0].ndim > 1 for arrays in by_place]
        joined = [np.stack(each, axis=1) if own else each[0] for each, own in zip(by_place, are_own, strict=True)]
        assert self._executor.gpu
        self._joint_program = self._joint_program or cuda.Program(
            function, self._state, joined, self._executor.gpu, [each._state for each in others], are_own
        )
        self._joint_program.run(*map(np.ascontiguousarray, joined))
        return joined

    def __call__(self, *arguments: Array | None, compiled: bool) -> None:
        """A GPU runs nothing but compiled code, so there `compiled` has no say."""
        function, arrays = self._for_arrays(arguments)
        if gpu := self._executor.gpu:
            if self._rows:
                from nnctl.compiler.cuda import program as cuda

                self._cuda_program = self._cuda_program or cuda.Program(function, self._state, arrays, gpu)
                self._cuda_program.run(*map(np.ascontiguousarray, arrays))
                return
            gpu.all_on_host()  # for an MPI rank without rows, which only joins the sums
        if compiled and self._executor.compiles and self._rows:
            (self._program or self.program(arguments)).run(self._executor.run, *map(np.ascontiguousarray, arrays))
            return
        for row in zip(*(each.tolist() if each.ndim == 1 else each for each in arrays), strict=True):
            function(self._state, *row)
