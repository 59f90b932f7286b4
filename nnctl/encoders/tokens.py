"""Rows of whole numbers that an embedding takes as indices."""

from nnctl.data.scaling import IDENTITY, Scaling, Statistics
from nnctl.data.settings import Normalize
from nnctl.encoders.array import ArrayEncoder
from nnctl.nn.activations import Bounds


class TokenEncoder(ArrayEncoder):
    """It differs only in how it is fitted, so a checkpoint restores it as an array's encoder or a table's."""

    def fit_scaling(self, inputs: Statistics, normalize: Normalize, reconstructed_in: Bounds | None) -> Scaling:
        return IDENTITY
