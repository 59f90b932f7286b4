"""All that is known of a run before its inputs are read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from nnctl.config.resolved import ResolvedExperiment
from nnctl.data.samples import Samples
from nnctl.data.settings import SplitName
from nnctl.encoders import InputEncoder
from nnctl.errors import InputError
from nnctl.heads.base import Head, OutputLayerError
from nnctl.model.trained import last_activation, output_index
from nnctl.nn.activations import Bounds
from nnctl.nn.network import Network


@dataclass(frozen=True)
class Design:
    experiment: ResolvedExperiment
    by_split: dict[SplitName, Samples]
    encoder: InputEncoder  # which, like the head, is not yet fitted
    network: Network
    head: Head

    @property
    def bounds(self) -> Bounds:
        """The range that predictions can reach."""
        return (self.experiment.loss.link or last_activation(self.experiment.layers)).bounds

    @contextmanager
    def locating_output_errors(self) -> Iterator[None]:
        try:
            yield
        except OutputLayerError as error:
            node = self.network.stack[output_index(self.experiment.layers)]
            raise InputError(f"layer {node.name}: {error}", node.at) from None
