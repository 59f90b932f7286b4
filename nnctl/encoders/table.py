"""Named columns of numbers, booleans, dates, categories and text."""

from dataclasses import replace

import numpy as np

from nnctl.data.labels import Label
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.scaling import IDENTITY, Scaling, Statistics
from nnctl.data.settings import Data, ImageSettings, Normalize
from nnctl.data.splits import draw_shares
from nnctl.data.tables.encoder import Encoder
from nnctl.data.tables.encoding import Encoding
from nnctl.data.tables.image_encoding import ImageEncoding
from nnctl.data.tables.lookups import MISSING_KEY, fit_lookups, indices_of
from nnctl.data.tables.target_encoding import TargetEncoding
from nnctl.data.tables.text_encoding import MOST_TOKENS, TextEncoding, sampled_texts
from nnctl.data.transforms import TargetTransform
from nnctl.encoders.base import InputEncoder
from nnctl.encoders.image import ImageEncoder
from nnctl.nn.activations import Bounds
from nnctl.nn.layers import Layer
from nnctl.nn.layers.embedding import EmbeddingBag, TokenLayer
from nnctl.ops.arrays import Array, Shape, flat_rows

SAMPLE_ROWS, SAMPLE_VALUES = 50_000, 4_000_000  # on which codes are found, and targets encoded
MOST_SIGNALS = 4
SMALL_TABLE = 1 << 20  # values of token vectors, up to which even the rarest tokens cost little
FILL_ROUNDING = 1e-11  # by which the mean that fills a table's gaps may differ from a constant column's value


def training_rows(train: Samples, data: Data, head: TargetTransform) -> Rows:
    """Raw, and without their targets."""
    return Rows(train.x, None, draw_shares(train, data, head.classes)["train"], 1 << 26)


def fit_encoding(
    train: Samples, data: Data, head: TargetTransform, *, reconstructs: bool, indices: bool
) -> Encoding | None:
    """None for samples that are no table. It comes before the encoder, since it decides the number of inputs."""
    if not train.schema:
        return None
    rows = training_rows(train, data, head)
    clips = data.clip and not reconstructs  # to an autoencoder, a far value is an anomaly
    encoding = Encoding.fit(
        train.schema, (x for x, _ in rows.blocks()), None if indices else data.max_categories, clips=clips
    )
    if not indices or train.y is None:
        return encoding
    rows = replace(rows, y=head.encode(train.y, train.keep))
    in_order = Encoder(encoding, train.schema, train.x.shape[1], train.x).in_order
    sample = rows.spaced(min(SAMPLE_ROWS, SAMPLE_VALUES // train.x.shape[1]))
    assert sample.y is not None
    targets = _as_signal(sample.y[:], head.classes)
    blocks = (in_order(x) for x, _ in rows.blocks())
    values = in_order(sample.x[:])
    lookups = fit_lookups(encoding.schema.inputs, blocks, values, targets)
    if data.split != "stratified":  # a row's statistics would come from its own group, or from its future
        return replace(encoding, lookups=lookups)
    target_encoding = TargetEncoding.fit([lookup.size for lookup in lookups], indices_of(lookups, values), targets)
    return replace(encoding, lookups=lookups, target_encoding=target_encoding)


def fit_table(
    train: Samples, data: Data, head: TargetTransform, layer: Layer, *, reconstructs: bool
) -> Encoding | None:
    """In the form that this first layer takes."""
    encoding = fit_encoding(train, data, head, reconstructs=reconstructs, indices=layer.takes_indices)
    if encoding and encoding.schema.image_column and data.image:
        return replace(encoding, image=ImageEncoding.of(data.image))
    if not (encoding and train.schema and train.schema.text_columns and isinstance(layer, TokenLayer)):
        return encoding
    texts = sampled_texts(train.schema.inputs, training_rows(train, data, head))
    most = layer.vocabulary or MOST_TOKENS
    if isinstance(layer, EmbeddingBag):
        text = TextEncoding(layer.ngrams).grown(texts, most, most_with_rare=SMALL_TABLE // layer.size)
    else:  # where rare words must be unknown in training, as new ones will be
        text = TextEncoding(None).grown(texts, most)
    return replace(encoding, text=replace(text, length=layer.length) if layer.length else text.with_usual_length(texts))


def _as_signal(y: Array, classes: list[Label] | None) -> Array:
    """A few columns that stand for the targets: the commonest classes, or the ranks of numbers."""
    if classes:
        commonest = np.argsort(-np.bincount(y))[: min(len(classes) - 1, MOST_SIGNALS)]
        return np.asarray(y[:, None] == commonest, float)
    columns = flat_rows(y).T[:MOST_SIGNALS]
    return np.stack([np.searchsorted(np.sort(column), column) / len(column) for column in columns], axis=1)


class TableEncoder(InputEncoder):
    encoding: Encoding

    @classmethod
    def takes(cls, shape: Shape, encoding: Encoding | None) -> bool:
        return encoding is not None

    def fit_scaling(self, inputs: Statistics, normalize: Normalize, reconstructed_in: Bounds | None) -> Scaling:
        return super().fit_scaling(inputs, normalize, reconstructed_in) if self.encoding.first_token else IDENTITY

    def _restricted(self, scaling: Scaling) -> Scaling:
        """Flags and indices stay as they are."""
        if (numbers := self.encoding.is_number).all():
            return scaling
        return Scaling(np.where(numbers, scaling.offset, 0).tolist(), np.where(numbers, scaling.factor, 1).tolist())

    @property
    def onnx_precision(self) -> type:
        """float32 would round a long code to another."""
        keys = (key for lookup in self.encoding.lookups for key in lookup.keys if key != MISSING_KEY)
        return np.float64 if any(abs(key) > 2**24 for key in keys) else super().onnx_precision

    def _constant(self, inputs: Statistics, normalize: Normalize) -> Array:
        is_constant = inputs.is_constant(FILL_ROUNDING)
        if self.encoding.text:  # a new row may be longer than those of training
            is_constant[self.encoding.first_token :] = False
        return is_constant

    def image_settings(self, reader_version: int) -> ImageSettings | None:
        """A table of pixels, with a `data.shape`, stands for images."""
        if not ImageEncoder.takes(self.shape, None):
            return None
        return ImageEncoder(shape=self.shape, scaling=self.scaling).image_settings(reader_version)
