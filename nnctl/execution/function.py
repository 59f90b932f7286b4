"""A function of arrays that runs as it is written, or compiled."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnctl.execution.executor import Executor
from nnctl.ops.arrays import Array

if TYPE_CHECKING:
    from nnctl.compiler.cpu.program import Program
    from nnctl.compiler.cuda.program import Program as CudaProgram


class Function:
    """Calls `function(state, *row)` for each row of some arrays, so that many steps can be one native call.

    The function changes its arguments in place and returns nothing. A row that is one number is a Python float.
    `rows` is the length of the batch axis, along which the compiler may divide the work.
    """

    def __init__(self, function: Callable[..., None], state: Any, executor: Executor, rows: int) -> None:
        self._function = function
        self._state = state
        self._executor = executor
        self._rows = rows
        self._program: Program | None = None
        self._cuda_program: CudaProgram | None = None

    def program(self, examples: Sequence[Array]) -> "Program":
        if not self._program:
            from nnctl.compiler.cpu.program import Program  # small work never loads the compiler

            executor = self._executor
            self._program = Program(
                self._function, self._state, examples, self._rows, executor.threads, executor.options
            )
        return self._program

    def __call__(self, *arrays: Array, compiled: bool) -> None:
        """A GPU runs nothing but compiled code, so there `compiled` has no say."""
        if gpu := self._executor.gpu:
            if self._rows:
                from nnctl.compiler.cuda import program as cuda

                self._cuda_program = self._cuda_program or cuda.Program(self._function, self._state, arrays, gpu)
                self._cuda_program.run(*map(np.ascontiguousarray, arrays))
                return
            gpu.all_on_host()  # for an MPI rank without rows, which only joins the sums
        if compiled and self._executor.compiles and self._rows:
            self.program(arrays).run(self._executor.run, *map(np.ascontiguousarray, arrays))
            return
        for row in zip(*(each.tolist() if each.ndim == 1 else each for each in arrays), strict=True):
            self._function(self._state, *row)
