"""Rows through a model, a block at a time, to its head's columns or to a layer's features."""

import math
from collections.abc import Iterable, Iterator
from functools import cache, partial

import numpy as np

from nnctl.core.arrays import Array
from nnctl.core.planning.workers import Threads
from nnctl.core.step.dividing import divide
from nnctl.core.step.inference import Inference
from nnctl.errors import InputError
from nnctl.heads.base import Columns
from nnctl.model.trained import Model
from nnctl.prediction.inputs import BLOCK_VALUES, Inputs


def with_rows(blocks: Iterable[Columns]) -> Iterator[Columns]:
    return (columns for columns in blocks if any(map(len, columns.values())))


class Predictor:
    """With a `layer`, gives its outputs in place of predictions."""

    def __init__(self, model: Model, layer: str | None = None, threshold: float | None = None) -> None:
        self._model = model
        self._layer = layer and model.network.node(layer).name
        self._threshold = threshold
        network = model.network
        size = model.encoder.size
        # Reading takes cores too, so only a heavy network is worth more than one.
        self._division = divide(network, 1 << 30, model.threads if network.flops > 100_000 else 1)
        self._team = Threads(self._division)
        self._inference = Inference(network, self._team, model.loss, watched=[self._layer] if self._layer else [])
        self._ready = np.zeros((self._division.round_rows, size), network.dtype)
        output_shape = network.node(self._layer).output_shape if self._layer else network.output_shape
        self._block_rows = max(1, BLOCK_VALUES // math.prod(output_shape))
        self._rescaling = cache(partial(model.encoder.scaling.rescaling, size, dtype=network.dtype))

    def run(self, blocks: Iterable[Inputs]) -> Iterator[Columns]:
        done = 0
        for x, kept in (piece for block in blocks for piece in block.slices(self._block_rows)):
            with self._team:  # whose settings of BLAS and NumPy must not reach the caller between blocks
                outputs = self._outputs(x)
                if not self._model.reconstructs and not (finite := np.isfinite(outputs).all(axis=1)).all():
                    raise InputError(
                        f"row {done + finite.argmin()} (counting from 0) has values too large to compute with"
                    )
                columns = {self._layer: outputs} if self._layer else self._model.head.decode(outputs, self._threshold)
            done += len(x)
            if clash := kept.keys() & columns.keys():
                raise InputError(
                    f"the output has a column {clash.pop()!r} of its own, so it cannot keep that of the input"
                )
            yield kept | columns

    def _outputs(self, x: Array) -> Array:
        parts, rescale = [], self._rescaling(x.dtype)
        for start in range(0, len(x) or 1, len(self._ready)):
            count = min(len(self._ready), len(x) - start)
            rescale(x[start : start + count], self._ready[:count])
            # Each number of rows needs a plan of its own, so they are rounded up to a few.
            outcome = self._inference.run(self._ready[: 1 << (count - 1).bit_length()])
            if self._layer:
                parts.append(outcome.layers[self._layer][:count].copy())
            else:
                parts.append(self._model.head.reduce(outcome.predictions[:count], self._ready[:count]))
        return np.concatenate(parts)
