"""A model: a network with its loss and preprocessing, from a config and its data or from a checkpoint."""

from dataclasses import dataclass
from typing import Self

from nnctl.config.experiment import Experiment
from nnctl.core.activations import Linear
from nnctl.core.layers import Learning
from nnctl.core.losses import Loss
from nnctl.core.network import Network
from nnctl.data.preprocessing import Preprocessing
from nnctl.runs.checkpoint import Checkpoint


def build_network(experiment: Experiment, input_shape: tuple[int, ...], dtype: str | None = None) -> Network:
    *layers, last = experiment.layers
    link = experiment.loss and experiment.loss.link
    if link and isinstance(last, Learning) and isinstance(last.activation, link):
        last = last.replace(activation=Linear())  # the loss works on logits, and applies it itself
    return Network([*layers, last], input_shape, dtype or experiment.train.dtype, experiment.regularization)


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
