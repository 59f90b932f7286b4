"""A network in use: no dropout, no penalties, no gradients."""

import math
from collections.abc import Collection
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from nnctl.execution.executor import Executor
from nnctl.execution.features import FeatureExtractor, frozen_front, most_extracted_rows
from nnctl.execution.function import Function
from nnctl.execution.sizes import micro_batch_size, repays_compiling
from nnctl.nn.forward import ForwardPass
from nnctl.nn.losses import Loss, SquaredError
from nnctl.nn.network import Network
from nnctl.ops.arrays import Array, Batch, Shape, aligned, flat_rows


class Outputs(NamedTuple):
    """The arrays are (rows, values), and valid until the next run."""

    predictions: Array
    layers: dict[str, Array]  # the outputs of those that are watched, in an ensemble's first member
    logits: Array | None  # where they are few: unlike probabilities, they still rank confident rows
    loss: float  # summed over the rows, if it is measured


def inference_batch_size(network: Network, watched: Collection[str] = ()) -> int:
    """The most rows that are worth taking at once."""
    return most_extracted_rows(network) if frozen_front(network, watched) else micro_batch_size(network)


def _output(forward: ForwardPass, network: Network, front: int, x: Array) -> Array:
    """`x` has already gone through the first `front` layers."""
    if not front:
        return forward.through_network(network, x)[0]
    forward.outputs[network.stack[front - 1].name] = x
    return forward.through(network.stack[front:], x)[0]


def _joined(outputs: list[Array], loss: Loss | None, folds: Array | None) -> Array:
    """An ensemble gives the mean of its members' outputs, or with folds that of the member that held each row out."""
    if folds is not None:
        return reduce(np.add, (np.where(folds == index, output, 0) for index, output in enumerate(outputs)))
    return (loss or SquaredError()).mean_of(outputs) if outputs[1:] else outputs[0]


def _infer(network: Network, front: int, loss: Loss | None, state: dict[str, Any], *arrays: Any) -> None:
    batch, results = Batch(*arrays), state["results"]
    rows = len(batch.x)
    outputs = []
    for index, parameters in state["members"].items():
        forward = ForwardPass(parameters, rows)
        outputs.append(flat_rows(_output(forward, network, front, batch.x)))
        for name, values in state["layers"].items() if not index else ():
            values[:rows] = flat_rows(forward.outputs[name])
    output = _joined(outputs, loss, batch.folds)
    if loss and "losses" in results:
        targets = batch.x if batch.y is None else batch.y
        losses, _ = loss.forward(output, targets, forward.loss_weights(batch.weights))
        results["losses"][:rows] = losses.sum(axis=1)
    if "logits" in results:
        results["logits"][:rows] = output
    results["predictions"][:rows] = loss.predictions(output) if loss else output


class Inference:
    """Up to `batch_size` rows at a time. A `loss` turns logits into predictions and, with `scores`, is measured."""

    def __init__(
        self,
        network: Network,
        executor: Executor,
        loss: Loss | None = None,
        *,
        batch_size: int | None = None,
        scores: bool = False,
        watched: Collection[str] = (),
        like: "Inference | None" = None,
    ) -> None:
        self.batch_size = rows = batch_size or inference_batch_size(network, watched)
        self._network = network
        self._executor = executor
        self._compiled = False
        self._front = frozen_front(network, watched)
        outputs = math.prod(network.output_shape)
        shapes: dict[str, Shape] = {"predictions": (rows, outputs)}
        shapes |= {"logits": (rows, outputs)} if loss and loss.link and outputs <= 2 else {}
        shapes |= {"losses": (rows,)} if scores else {}
        self._results = {name: aligned(shape, network.dtype) for name, shape in shapes.items()}
        self._layers = {
            name: aligned((rows, math.prod(network.node(name).output_shape)), network.dtype) for name in watched
        }
        members = {index: network.named(network.member(index).values) for index in range(network.members)}
        state = {"members": members, "results": self._results, "layers": self._layers}
        self._function: Function = Function(
            partial(_infer, network, self._front, loss), state, executor, rows, like._function if like else None
        )

    @cached_property
    def _extractor(self) -> FeatureExtractor:
        """Not before the first run, since a resumed run loads its weights late."""
        return FeatureExtractor(self._network, self._front, self.batch_size, self._executor)

    def expect(self, rows: float) -> None:
        """Say how many rows there will have been in all. If those repay it, the runs from now on are compiled."""
        self._compiled = repays_compiling(
            self._network, self.batch_size, self._network.members * rows / self.batch_size, training=False
        )

    def run(self, *arrays: Any) -> Outputs:
        """On the arrays of a `Batch`."""
        batch = Batch(*arrays)
        rows = len(batch.x)
        if self._front:
            targets = batch.x if batch.y is None and "losses" in self._results else batch.y  # of an autoencoder
            batch = batch._replace(x=self._extractor(batch.x, compiled=self._compiled), y=targets)
        if (self._compiled or self._executor.gpu) and rows < self.batch_size:  # the compiled code has one batch size
            batch = batch.map(lambda values: np.pad(values, ((0, self.batch_size - rows), (0, 0))))
        self._function(*batch.at(None), compiled=self._compiled)
        on_host = partial(self._executor.on_host, read_only=True)
        results = {name: on_host(values)[:rows] for name, values in self._results.items()}
        layers = {name: on_host(values)[:rows] for name, values in self._layers.items()}
        loss = float(results["losses"].sum(dtype=np.float64)) if "losses" in results else 0.0
        return Outputs(results["predictions"], layers, results.get("logits"), loss)
