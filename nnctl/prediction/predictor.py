"""Rows through a model, a block at a time, to its head's columns or to a layer's features."""

import math
from collections.abc import Iterable, Iterator
from functools import cache, partial

import numpy as np

from nnctl.errors import InputError
from nnctl.execution.inference import Inference
from nnctl.heads.base import Columns
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array, Batch
from nnctl.prediction.inputs import BLOCK_VALUES, Inputs


def with_rows(blocks: Iterable[Columns]) -> Iterator[Columns]:
    return (columns for columns in blocks if any(map(len, columns.values())))


class Predictor:
    """With a `layer`, gives its outputs in place of predictions."""

    def __init__(self, model: Model, layer: str | None = None) -> None:
        self._model = model
        self._layer = layer and model.network.node(layer).name
        network = model.network
        size = model.encoder.size
        self._executor = model.executor()
        self._inference = Inference(network, self._executor, model.loss, watched=[self._layer] if self._layer else [])
        output_shape = network.node(self._layer).output_shape if self._layer else network.output_shape
        self._block_rows = max(1, BLOCK_VALUES // math.prod(output_shape))
        self._rescaling = cache(partial(model.encoder.scaling.rescaling, size, dtype=network.dtype))

    def run(self, blocks: Iterable[Inputs]) -> Iterator[Columns]:
        done = 0
        for x, kept, y, folds in (piece for block in blocks for piece in block.slices(self._block_rows)):
            self._inference.expect(done + len(x))
            with self._executor:  # whose settings of BLAS and NumPy must not reach the caller between blocks
                outputs = self._outputs(x, folds)
                if not self._model.reconstructs and not (finite := np.isfinite(outputs).all(axis=1)).all():
                    raise InputError(
                        f"row {done + finite.argmin()} (counting from 0) has values too large to compute with"
                    )
                columns = {self._layer: outputs} if self._layer else self._model.head.decode(outputs)
            columns |= {} if y is None else self._model.head.actual(y)
            done += len(x)
            if clash := kept.keys() & columns.keys():
                raise InputError(
                    f"the output has a column {clash.pop()!r} of its own, so it cannot keep that of the input"
                )
            yield kept | columns

    def _outputs(self, x: Array, folds: Array | None) -> Array:
        parts = []
        for start in range(0, len(x) or 1, self._inference.batch_size):
            span = slice(start, start + self._inference.batch_size)
            inputs = self._rescaling(x.dtype)(x[span])
            own_folds = None if folds is None else folds[span, None]
            outputs = self._inference.run(*Batch(inputs, folds=own_folds))
            if self._layer:
                parts.append(outputs.layers[self._layer].copy())
            else:
                parts.append(self._model.head.reduce(outputs.predictions, inputs))
        return np.concatenate(parts)
