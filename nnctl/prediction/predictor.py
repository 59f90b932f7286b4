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
from nnctl.prediction.passes import ForwardPasses


def with_rows(blocks: Iterable[Columns]) -> Iterator[Columns]:
    return (columns for columns in blocks if any(map(len, columns.values())))


class Predictor:
    """With a `layer`, gives its outputs in place of predictions."""

    def __init__(self, model: Model, layer: str | None = None, passes: ForwardPasses | None = None) -> None:
        self._model = model
        self._layer = layer and model.network.node(layer).name
        network = model.network
        size = model.encoder.size
        self._passes = passes or ForwardPasses(model)
        output_shape = network.node(self._layer).output_shape if self._layer else network.output_shape
        self._block_rows = max(1, BLOCK_VALUES // math.prod(output_shape))
        self._rescaling = cache(partial(model.encoder.scaling.rescaling, size, dtype=network.dtype))

    def run(self, blocks: Iterable[Inputs]) -> Iterator[Columns]:
        done = 0
        for x, kept, y, folds in (piece for block in blocks for piece in block.slices(self._block_rows)):
            inference = self._passes.for_rows(self._model, self._layer, len(x), done)
            with self._passes.executor:  # whose settings of BLAS and NumPy must not reach the caller between blocks
                outputs = self._outputs(inference, x, folds)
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

    def _outputs(self, inference: Inference, x: Array, folds: Array | None) -> Array:
        parts = []
        for start in range(0, len(x) or 1, inference.batch_size):
            span = slice(start, start + inference.batch_size)
            inputs = self._rescaling(x.dtype)(x[span])
            own_folds = None if folds is None else folds[span, None]
            outputs = inference.run(*Batch(inputs, folds=own_folds))
            if self._layer:
                parts.append(outputs.layers[self._layer].copy())
            else:
                parts.append(self._model.head.reduce(outputs.predictions, inputs))
        return np.concatenate(parts)
