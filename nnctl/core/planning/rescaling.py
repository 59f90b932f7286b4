"""Stored values as a network's inputs. This is the only part of preprocessing that a worker may do itself."""

from typing import Any

import numpy as np

from nnctl.core.arrays import Array


class Rescaling:
    """Fills (rows, values) of `dtype` with (raw − offset) · factor, from raw values of the type `source`."""

    def __init__(self, offset: Array, factor: Array, source: np.dtype[Any], dtype: np.dtype[Any]) -> None:
        # Wide types are centred before they are rounded, or a large offset would swallow their detail.
        self.source, self._wide = source, np.result_type(source, dtype, np.float64 if factor.max() > 1e30 else dtype)
        self._offset = offset.astype(self._wide) if offset.any() else None
        self._factor = factor.astype(self._wide) if (factor != 1).any() else None

    def __call__(self, raw: Array, out: Array) -> None:
        work = out if self._wide == out.dtype else np.empty(out.shape, self._wide)
        work[...] = raw.reshape(out.shape)
        if self._offset is not None:
            work -= self._offset
        if self._factor is not None:
            work *= self._factor
        if work is not out:
            out[...] = work
