"""A network's outputs as the columns that a user wants: labels, probabilities, values, errors or features."""

import math
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from nnctl.core.arrays import Array
from nnctl.core.planning.workers import Threads
from nnctl.core.step.dividing import divide
from nnctl.core.step.inference import Inference
from nnctl.errors import InputError
from nnctl.model.metrics import class_of, reconstruction_errors
from nnctl.model.trained import Model
from nnctl.prediction.inputs import BLOCK_VALUES, Inputs
from nnctl.system.machine import usable_cores

Columns = dict[str, Any]  # NumPy or Arrow arrays of one length; a matrix stands for its numbered columns


def with_rows(blocks: Iterable[Columns]) -> Iterator[Columns]:
    return (columns for columns in blocks if any(map(len, columns.values())))


class Predictor:
    """With a `layer`, gives its outputs in place of predictions."""

    def __init__(self, model: Model, layer: str | None = None, threshold: float | None = None) -> None:
        self._model, self._layer, self._threshold = model, layer and model.network.node(layer).name, threshold
        network, size = model.network, math.prod(model.preprocessing.input_shape)
        # Reading takes cores too, so only a heavy network is worth more than one.
        self._division = divide(network, 1 << 30, usable_cores() if network.flops > 100_000 else 1)
        self._team = Threads(self._division)
        self._inference = Inference(network, self._team, model.loss, watched=[self._layer] if self._layer else [])
        self._ready = np.zeros((self._division.round_rows, size), network.dtype)
        output_shape = network.node(self._layer).output_shape if self._layer else network.output_shape
        self._block_rows = max(1, BLOCK_VALUES // math.prod(output_shape))
        self._rescaling = cache(partial(model.preprocessing.inputs.rescaling, size, dtype=network.dtype))

    def run(self, blocks: Iterable[Inputs]) -> Iterator[Columns]:
        done = 0
        for x, kept in (piece for block in blocks for piece in block.slices(self._block_rows)):
            with self._team:  # whose settings of BLAS and NumPy must not reach the caller between blocks
                outputs = self._outputs(x)
                if not self._model.reconstructs and not (finite := np.isfinite(outputs).all(axis=1)).all():
                    raise InputError(
                        f"row {done + finite.argmin()} (counting from 0) has values too large to compute with"
                    )
                columns = self._columns(outputs)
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
            outputs = (outcome.layers[self._layer] if self._layer else outcome.predictions)[:count]
            is_error = self._model.reconstructs and not self._layer
            parts.append(reconstruction_errors(outputs, self._ready[:count]) if is_error else outputs.copy())
        return np.concatenate(parts)

    def _columns(self, outputs: Array) -> Columns:
        preprocessing = self._model.preprocessing
        if self._layer:
            return {self._layer: outputs}
        if self._model.reconstructs:
            threshold = self._threshold if self._threshold is not None else math.inf
            return {"reconstruction_error": outputs, "anomaly": ~(outputs <= threshold)}
        if classes := preprocessing.classes:
            chances = (np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs).clip(0, 1)
            labels = np.array(classes, object if isinstance(classes[0], str) else None)[class_of(outputs).astype(int)]
            return {"prediction": labels} | {
                f"p_{label}": column for label, column in zip(classes, chances.T, strict=True)
            }
        names = preprocessing.target_names
        if preprocessing.task == "multilabel":
            chosen = np.array([";".join(np.compress(row, names)) for row in outputs > 0.5], object)
            return {"prediction": chosen} | {f"p_{name}": column for name, column in zip(names, outputs.T, strict=True)}
        values = preprocessing.targets.undo(outputs)
        if len(names) == 1 or not preprocessing.encoding:
            return {"prediction": values[:, 0] if len(names) == 1 else values}
        return {f"prediction_{name}": column for name, column in zip(names, values.T, strict=True)}
