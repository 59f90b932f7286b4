"""Matching a network to a table with a column of images."""

from collections.abc import Sequence

from nnctl.config.experiment import Experiment
from nnctl.data.tables.encoding import Encoding
from nnctl.errors import InputError
from nnctl.nn.layers import Layer
from nnctl.nn.layers.backbone import Backbone
from nnctl.nn.layers.global_pooling import GlobalAvgPool, GlobalMaxPool
from nnctl.nn.layers.image_column import ImageColumn
from nnctl.nn.layers.reshape import Flatten
from nnctl.training.setup.tokens import takes_tokens


def _count_image_layers(layers: Sequence[Layer]) -> int:
    """Those that make a row of features of it."""
    for index, layer in enumerate(layers):
        if isinstance(layer, Backbone | GlobalAvgPool | GlobalMaxPool | Flatten):
            return index + 1
        if layer.reads_feature_maps is False:
            return index
    return len(layers)


def with_layer_for_images(experiment: Experiment, encoding: Encoding | None, *, reconstructs: bool) -> Experiment:
    """The image alone goes through the first layers, and any other columns join it after those."""
    if not (encoding and encoding.image):
        return experiment
    column, (first, *rest) = encoding.schema.image_column, experiment.layers
    assert column
    if first.takes_indices or takes_tokens(experiment):
        cure = "begin with a backbone or with convolutions"
        raise InputError(f"{first.type} cannot take the images of column {column.name!r}; {cure}", ("layers", 0))
    if experiment.data.is_series:
        raise InputError(f"a series cannot hold images; set {column.name!r} to `ignore`", ("data", "columns"))
    if experiment.data.shape or experiment.data.layout == "channels_first":
        raise InputError("images from files bring their own shape; remove data.shape and data.layout", ("data",))
    if not encoding.first_pixel:
        return experiment
    if reconstructs:
        raise InputError(f"an autoencoder takes images alone; set data.x to {column.name}", ("data",))
    shape = list(encoding.image.shape)
    if isinstance(first, ImageColumn):
        return experiment.replace(layers=[first.replace(shape=shape), *rest])
    count = _count_image_layers(experiment.layers)
    around = [ImageColumn(layers=experiment.layers[:count], shape=shape)] if count else []
    return experiment.replace(layers=around + experiment.layers[count:])
