"""How the compiler learns of calls that NumPy does not dispatch for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from nnctl.ops.arrays import Array

P = ParamSpec("P")
T = TypeVar("T")

current_scope = ContextVar("current_scope", default="")


@contextmanager
def named_scope(name: str) -> Iterator[None]:
    """Operations that are traced inside carry this name, in timings and in errors."""
    token = current_scope.set(name)
    try:
        yield
    finally:
        current_scope.reset(token)


def primitive(function: Callable[P, T]) -> Callable[P, T]:
    """A function that a tracer can take over by `__array_function__`, as it can NumPy's own."""

    @wraps(function)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> T:
        first: Any = args[0]
        if isinstance(first, np.ndarray):
            return function(*args, **kwargs)
        return cast(T, first.__array_function__(dispatch, (type(first),), args, kwargs))

    return dispatch


@primitive
def call_in_place(x: Array, function: Callable[[Array], None]) -> None:
    """Let Python code change `x`, in the calling thread and in program order. An MPI all-reduce is such code."""
    function(x)
