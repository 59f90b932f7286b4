"""A model: a network with its loss and preprocessing, from a config and its data or from a checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from nnctl.config.experiment import Experiment, Train
from nnctl.core.activations import Activation, Linear
from nnctl.core.arrays import Shape
from nnctl.core.layers import Layer, Learning
from nnctl.core.losses import Loss
from nnctl.core.network import Network
from nnctl.data.preprocessing import Preprocessing
from nnctl.data.readers.base import Reading
from nnctl.data.samples import Samples
from nnctl.data.settings import Csv, ImageSettings
from nnctl.events import Listener
from nnctl.runs.checkpoint import Checkpoint


def output_index(layers: Sequence[Layer]) -> int:
    """The layer that makes the output's values; any after it only rearrange them."""
    return max((index for index, layer in enumerate(layers) if not layer.rearranges), default=0)


def last_activation(layers: Sequence[Layer]) -> Activation:
    return next((layer.activation for layer in layers[::-1] if isinstance(layer, Learning)), Linear())


def build_network(experiment: Experiment, input_shape: Shape, dtype: str | None = None) -> Network:
    layers, index = list(experiment.layers), output_index(experiment.layers)
    link, last = experiment.loss and experiment.loss.link, layers[index]
    if link and isinstance(last, Learning) and isinstance(last.activation, link):
        layers[index] = last.replace(activation=Linear())  # the loss works on logits, and applies it itself
    return Network(layers, input_shape, dtype or experiment.train.dtype, experiment.regularization)


@dataclass(frozen=True)
class Model:
    experiment: Experiment  # with nothing left to infer
    preprocessing: Preprocessing
    network: Network
    csv: Csv | None = None  # how further text is written, if the user says

    @classmethod
    def restore(cls, checkpoint: Checkpoint, csv: Csv | None = None) -> Self:
        network = build_network(checkpoint.experiment, checkpoint.preprocessing.input_shape)
        network.load(checkpoint.tensors)
        return cls(checkpoint.experiment, checkpoint.preprocessing, network, csv)

    def reading(self, emit: Listener) -> Reading:
        """How to read further data for this model. Its memory limit holds, unless this machine is smaller."""
        memory, encoding = min(Train().memory_bytes, self.experiment.train.memory_bytes), self.preprocessing.encoding
        data = self.experiment.data.replace(split="stratified", columns=None, csv=self.csv)
        if data.image is None and len(shape := self.preprocessing.input_shape) == 3 and shape[2] in (1, 3):
            mode: Literal["grey", "rgb"] = "grey" if shape[2] == 1 else "rgb"
            takes_bytes = self.preprocessing.reader_version > 1 and self.preprocessing.inputs.factor == [1 / 255]
            image = ImageSettings.model_construct(size=list(shape[:2]), mode=mode, depth=8 if takes_bytes else None)
            data = data.replace(image=image)
        return Reading(
            data,
            memory,
            emit,
            encoding.schema if encoding else None,
            encoding is None,
            self.experiment.data.csv or Csv(),
            version=self.preprocessing.reader_version,
        )

    def prepared(self, samples: Samples, emit: Listener) -> Samples:
        samples = samples.prepared(self.experiment.data, self.preprocessing.encoding, emit)
        self.preprocessing.check_fits(samples.x, samples.y)
        return samples

    @property
    def loss(self) -> Loss:
        assert self.experiment.loss
        return self.experiment.loss

    @property
    def reconstructs(self) -> bool:
        return self.preprocessing.task == "autoencoder"
