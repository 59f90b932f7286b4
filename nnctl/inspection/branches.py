"""Notices when a function takes another branch, as ReLU does across its kink, without help from the function."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nnctl.ops.arrays import Array, Shape

BRANCHING = (np.greater, np.greater_equal, np.less, np.less_equal, np.equal, np.not_equal, np.sign)
# A function such as z / (1 + |z|) has no comparison, but a jump in its curvature that spoils a finite difference.
CHOOSING = (np.absolute, np.maximum, np.minimum, np.clip)


class BranchRecorder:
    """Its `checksum` covers every comparison that depends on a watched array, in NumPy and in a trace alike."""

    def __init__(self) -> None:
        self.checksum: Any = 0.0

    def watch(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self.watch, value))
        return _Watched(value, self) if hasattr(value, "dtype") else value

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = function(*_unwrapped(args), **{name: _unwrapped(value) for name, value in kwargs.items()})
        if function in BRANCHING:
            self._record(result)
        elif function in CHOOSING:
            self._record(result == _unwrapped(args[0]))
        return self.watch(result)

    def _record(self, branches: Any) -> None:
        self.checksum = self.checksum + (branches * _random_weights(branches.shape)).sum()


@cache
def _random_weights(shape: Shape) -> Array:
    return np.random.default_rng(0).random(shape)


def _unwrapped(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_unwrapped, value))
    return value.array if isinstance(value, _Watched) else value


class _Watched(NDArrayOperatorsMixin):
    """Behaves as its array does, and so do the results of anything that is done with it."""

    def __init__(self, array: Any, recorder: BranchRecorder) -> None:
        self.array = array
        self._recorder = recorder

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._recorder.call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        return self._recorder.call(function, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        attribute = getattr(self.array, name)
        return partial(self._recorder.call, attribute) if callable(attribute) else self._recorder.watch(attribute)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, key: Any) -> Any:
        return self._recorder.call(self.array.__getitem__, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._recorder.call(self.array.__setitem__, key, value)
