"""What loading and batching ask of a model's encoder and of its head."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from nnctl.data.labels import Label
from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.scaling import Scaling
from nnctl.ops.arrays import Array, Shape

Transform = Callable[[Array], Array]  # from raw rows to (rows, values)


class InputTransform(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def scaling(self) -> Scaling: ...


class TargetTransform(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def classes(self) -> list[Label] | None: ...

    def encode(self, y: LazyArray, keep: Array | None) -> LazyArray: ...

    def transform(self, source: np.dtype[Any], dtype: np.dtype[Any]) -> Transform: ...
