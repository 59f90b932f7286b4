"""A model: a network with its loss and preprocessing, from a config and its data or from a checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from nnctl.config.experiment import Experiment
from nnctl.core.activations import Activation, Linear
from nnctl.core.arrays import Shape
from nnctl.core.layers import Layer, Learning
from nnctl.core.losses import Loss
from nnctl.core.network import Network
from nnctl.data.preprocessing import Preprocessing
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

    @classmethod
    def restore(cls, checkpoint: Checkpoint) -> Self:
        network = build_network(checkpoint.experiment, checkpoint.preprocessing.input_shape)
        network.load(checkpoint.tensors)
        return cls(checkpoint.experiment, checkpoint.preprocessing, network)

    @property
    def loss(self) -> Loss:
        assert self.experiment.loss
        return self.experiment.loss

    @property
    def reconstructs(self) -> bool:
        return self.preprocessing.task == "autoencoder"
