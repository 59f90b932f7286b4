"""A model: an encoder, a network and a head, from a config and its data or from a checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

from nnctl.compiler.options import Options
from nnctl.config.experiment import Train
from nnctl.config.resolved import ResolvedExperiment
from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.preprocessing import Preprocessing, Threshold
from nnctl.data.readers.base import READER_VERSION, ReadOptions
from nnctl.data.samples import Samples
from nnctl.data.series.windows import as_rows
from nnctl.data.settings import Csv
from nnctl.encoders import InputEncoder, restore_encoder
from nnctl.errors import InputError
from nnctl.events import Listener
from nnctl.execution.executor import Executor
from nnctl.heads import HEADS, Head
from nnctl.nn.activations import Activation, Linear
from nnctl.nn.layers import Layer, ParametricLayer
from nnctl.nn.losses import Loss
from nnctl.nn.network import Network
from nnctl.ops.arrays import Shape
from nnctl.runs.checkpoint import Checkpoint
from nnctl.system.machine import usable_cores


def output_index(layers: Sequence[Layer]) -> int:
    """The layer that makes the output's values; any after it only rearrange them."""
    return max((index for index, layer in enumerate(layers) if not layer.rearranges), default=0)


def last_activation(layers: Sequence[Layer]) -> Activation:
    return next((layer.activation for layer in layers[::-1] if isinstance(layer, ParametricLayer)), Linear())


def build_network(experiment: ResolvedExperiment, input_shape: Shape, dtype: str | None = None) -> Network:
    layers = list(experiment.layers)
    index = output_index(experiment.layers)
    link, last = experiment.loss.link, layers[index]
    if link and isinstance(last, ParametricLayer) and isinstance(last.activation, link):
        layers[index] = last.replace(activation=Linear())  # the loss works on logits, and applies it itself
    train = experiment.train
    return Network(
        layers,
        input_shape,
        dtype or train.dtype,
        experiment.regularization,
        train.ensemble,
        padded=experiment.data.is_padded,
    )


@cache
def _memory_for_reading(stated: str) -> int:
    """Asking the system takes longer than predicting for a row."""
    return min(Train().memory_bytes, Train.model_construct(memory=stated).memory_bytes)


@dataclass(frozen=True)
class Model:
    experiment: ResolvedExperiment
    encoder: InputEncoder
    network: Network
    head: Head
    threads: int  # the most that it may use
    reader_version: int = READER_VERSION  # by which the run's own data is read
    csv: Csv | None = None  # how further text is written, if the user says
    device: str = "cpu"  # on which it runs now, wherever it was trained

    @classmethod
    def restore(
        cls, checkpoint: Checkpoint, csv: Csv | None = None, threads: int | None = None, device: str = "cpu"
    ) -> Self:
        stored = checkpoint.preprocessing
        network = build_network(checkpoint.experiment, stored.input_shape)
        network.load(checkpoint.tensors)
        encoder = restore_encoder(stored)
        head = HEADS[stored.task].restore(stored)
        if (threshold := checkpoint.progress.get("anomaly_threshold")) is not None:
            head = head.with_threshold(threshold)
        threads = threads or usable_cores()
        return cls(checkpoint.experiment, encoder, network, head, threads, stored.reader_version, csv, device)

    def member(self, index: int) -> Self:
        return replace(self, network=self.network.member(index))

    def taking(self, x: LazyArray) -> Self:
        """The same model for these rows, which may be whole series that are longer than any it has seen."""
        shape = x.shape[1:]
        if not self.experiment.data.is_padded or shape == self.encoder.shape:
            return self
        network = build_network(self.experiment, shape)
        if [each.shape for each in network.parameters] != [each.shape for each in self.network.parameters]:
            raise InputError(
                f"the longest series has {shape[0]:,} steps, but this network's weights fit at most "
                f"{self.encoder.shape[0]:,}; shorten it, or train a network that pools over the steps"
            )
        head = replace(self.head, shape=shape) if self.reconstructs else self.head
        encoder = replace(self.encoder, shape=shape)
        return replace(self, encoder=encoder, network=network.with_values(self.network.values), head=head)

    def deciding(self, threshold: Threshold | None, interval: float | None) -> Self:
        """With another threshold than its own, or with intervals of this coverage."""
        head = self.head
        if (threshold := head.threshold if threshold is None else threshold) is not None:
            head = head.with_threshold(threshold)
        return replace(self, head=head if interval is None else head.with_interval(interval))

    def executor(self) -> Executor:
        train = self.experiment.train
        return Executor(self.threads, compiles=train.compile, options=Options(tf32=train.tf32), device=self.device)

    def stored_preprocessing(self) -> Preprocessing:
        return Preprocessing(**self.encoder.stored(), **self.head.stored(), reader_version=self.reader_version)

    def read_options(self, emit: Listener) -> ReadOptions:
        """How to read further data for this model. Its memory limit holds, unless this machine is smaller."""
        data = self.experiment.data
        image = data.image or self.encoder.image_settings(self.reader_version)
        encoding = self.encoder.encoding
        return ReadOptions(
            data.replace(split="stratified", until=None, columns=None, csv=self.csv, image=image),
            _memory_for_reading(self.experiment.train.memory),
            emit,
            schema=encoding.schema if encoding else None,
            as_array=encoding is None,
            stored_dialect=data.csv or Csv(),
            version=self.reader_version,
        )

    def prepared(self, samples: Samples, emit: Listener) -> Samples:
        samples = samples.prepared(self.experiment.data, self.encoder.encoding, emit)
        samples = as_rows(samples, self.encoder.shape[0], emit)
        self.encoder.check_inputs(samples.x)
        if samples.y is not None:
            self.head.check_targets(samples.y)
        return samples

    @property
    def loss(self) -> Loss:
        return self.head.applied_loss(self.experiment.loss)

    @property
    def reconstructs(self) -> bool:
        return self.head.reconstructs
