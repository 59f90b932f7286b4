"""Matching a network's first layer to the tokens of its data: those of text, or an array's whole numbers."""

from dataclasses import replace

import numpy as np

from nnctl.config.experiment import Experiment
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.tables.encoding import Encoding
from nnctl.data.tables.schema import Schema
from nnctl.encoders import InputEncoder
from nnctl.encoders.tokens import TokenEncoder
from nnctl.errors import InputError
from nnctl.events import Listener, Status
from nnctl.heads import needs_targets
from nnctl.nn.layers import Layer
from nnctl.nn.layers.embedding import LARGEST_VOCABULARY, EmbeddingBag, TokenLayer
from nnctl.ops.arrays import flat_rows
from nnctl.wording import some_of

FIRST_LAYER = ("layers", 0)


def takes_tokens(experiment: Experiment) -> bool:
    return isinstance(experiment.layers[0], TokenLayer)


def with_layer_for_text(experiment: Experiment, schema: Schema | None, emit: Listener) -> Experiment:
    """A config that has text columns but no layer for them gets an embedding bag."""
    if not (schema and schema.text_columns):
        return experiment
    names = some_of([repr(name) for name in schema.text_columns], 10)
    if not needs_targets(experiment.task):
        raise InputError(f"an autoencoder cannot reproduce text; set {names} to `ignore`", ("data", "columns"))
    if experiment.data.shape:
        raise InputError(f"rows with the text of {names} have no shape; remove it", ("data", "shape"))
    if takes_tokens(experiment):
        return experiment
    first, *rest = experiment.layers
    emit(Status(f"an embedding_bag comes before the layers, for the text of {names}"))
    if not first.takes_indices:
        return experiment.replace(layers=[EmbeddingBag(), first, *rest])
    has_other_columns = len(schema.inputs) > len(schema.text_columns)
    return experiment.replace(layers=[EmbeddingBag(layers=[first] * has_other_columns), *rest])


def fitted_to_tokens(layer: Layer, encoder: InputEncoder, train: Samples, memory: int) -> tuple[Layer, InputEncoder]:
    """The first layer with its sizes, and an encoder that leaves indices as they are."""
    if not isinstance(layer, TokenLayer):
        return layer, encoder
    if encoder.encoding and (text := encoder.encoding.text):
        if text.ngrams != (layer.ngrams if isinstance(layer, EmbeddingBag) else None):
            raise InputError("the source run took its text in another form; copy its first layer", FIRST_LAYER)
        return layer.replace(vocabulary=text.vocabulary, length=text.length), encoder
    _check_columns(encoder.encoding, layer)
    largest = _largest_index(layer, train, memory)
    if layer.vocabulary and layer.vocabulary <= largest:
        problem = f"{train.x} holds the index {largest}, so the vocabulary must be at least {largest + 1}"
        raise InputError(problem, (*FIRST_LAYER, "vocabulary"))
    encoding = encoder.encoding and replace(encoder.encoding, clips=False)
    return (
        layer.replace(vocabulary=layer.vocabulary or max(2, largest + 1)),
        TokenEncoder(shape=encoder.shape, stored_shape=encoder.stored_shape, encoding=encoding),
    )


def _check_columns(encoding: Encoding | None, layer: TokenLayer) -> None:
    for field, code in encoding.columns if encoding else ():
        if field.kind != "number" or code.missing:
            problem = "has gaps; write 0 for padding" if field.kind == "number" else f"is a {field.kind}"
            raise InputError(
                f"{layer.type} takes text or whole numbers, but the table has no text and column {field.name!r} "
                f"{problem}. A column becomes text with `data.columns: {{name: text}}`",
                FIRST_LAYER,
            )


def _largest_index(layer: TokenLayer, train: Samples, memory: int) -> int:
    largest = 0
    for x, _ in Rows(train.x, None, train.keep, memory).blocks():
        tokens = flat_rows(x)[:, -(layer.length or 0) :]
        is_index = (tokens >= 0) & (tokens < LARGEST_VOCABULARY) & (tokens == np.floor(tokens))
        if not is_index.all():
            raise InputError(
                f"{layer.type} takes whole numbers from 0 to {LARGEST_VOCABULARY - 1:,}, but {train.x} holds "
                f"{tokens[~is_index][0]}; number the tokens from 1, and pad with 0",
                FIRST_LAYER,
            )
        largest = max(largest, int(tokens.max()))
    return largest
