"""Starting a network from the weights of a whole model, with its encoder and its head."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from nnctl.data.dataset import Dataset
from nnctl.data.scaling import Scaling
from nnctl.data.scanning import same_data
from nnctl.data.tables.growth import NO_INPUT, earlier_inputs, earlier_table_rows, earlier_token_rows
from nnctl.encoders import InputEncoder
from nnctl.errors import InputError
from nnctl.events import Listener, Notice
from nnctl.model.trained import Model
from nnctl.nn.layers import Node
from nnctl.nn.layers.embedding import TokenLayer
from nnctl.nn.network import Network
from nnctl.ops.arrays import Array, describe_shape
from nnctl.runs.checkpoint import Checkpoint
from nnctl.training.setup.continuing import REGULARIZERS
from nnctl.training.setup.design import Design
from nnctl.training.setup.pretrained import SourceRun

# A layer's settings that only bear on how it trains, or that follow from the data or from other layers.
MAY_DIFFER = {
    *("name", "init", "pretrain", "frozen", "regularization", "sparsity", "activity", "dropconnect", "momentum"),
    *("sigma", "category_dropout", "categories", "layers", "shortcut", "weights", "lr_factor"),
    *("token_dropout", "vocabulary", "season"),
}
SAME_LAYERS = "copy `layers` and `loss` from that run's config.yaml, or train a new model"


def _predicting_nodes(network: Network) -> list[Node]:
    return [node for node in network.nodes if not isinstance(node.layer, REGULARIZERS)]


def _settings(node: Node) -> dict[str, Any]:
    return node.layer.model_dump(exclude=MAY_DIFFER) | {"inner layers": len(_inner(node))}


def _inner(node: Node) -> list[Node]:
    return [child for child in node.children if not isinstance(child.layer, REGULARIZERS)]


def _paired_nodes(ours: Network, theirs: Network) -> Iterator[tuple[Node, Node]]:
    for node, source in zip_longest(_predicting_nodes(ours), _predicting_nodes(theirs)):
        if not (node and source):
            problem = f"has no layer like {node.name}" if node else f"has a further layer, {source.name}"
            raise InputError(f"the run to start from {problem}; {SAME_LAYERS}", node.at if node else ("layers",))
        now, was = _settings(node), _settings(source)
        if key := next((key for key in now if now[key] != was.get(key)), None):
            problem = f"its {key} is {now[key]}, but in the run to start from it is {was.get(key)}"
            raise InputError(f"layer {node.name}: {problem}; {SAME_LAYERS}", node.at)
        yield node, source


def _taken(values: Array, places: Array, default: float) -> Array:
    """Rows of `values`, with the `default` where there is no place."""
    taken = values[places]
    taken[places == NO_INPUT] = default
    return taken


def _carry_over(design: Design, source: Model) -> InputEncoder:
    """Fills in the network's weights. Each new input starts as what stood for it before."""
    source = source.taking(design.by_split["train"].x)
    ours, theirs = design.encoder, source.encoder
    pairs = list(_paired_nodes(design.network, source.network))
    first, _ = pairs[0]
    scaling = theirs.scaling
    earlier_rows: dict[str, Array] = {}
    if ours.encoding and theirs.encoding and ours.encoding.width > theirs.encoding.width:
        places = earlier_inputs(theirs.encoding, ours.encoding)
        offset, factor = (np.resize(each, theirs.size) for each in (scaling.offset, scaling.factor))
        scaling = Scaling(_taken(offset, places, 0).tolist(), _taken(factor, places, 1).tolist())
        earlier_rows[first.parameters[0].name] = places
    elif ours.shape != theirs.shape:
        shapes = f"{describe_shape(theirs.shape)}, but these are {describe_shape(ours.shape)}"
        raise InputError(f"the run to start from took rows of {shapes}; give it rows like its own", ("data",))
    if ours.encoding and theirs.encoding and ours.encoding.lookups:
        [columns, *_] = first.children or [first]
        table = next(parameter for parameter in columns.parameters if parameter.role == "embedding")
        earlier_rows[table.name] = earlier_table_rows(theirs.encoding, ours.encoding)
    if isinstance(first.layer, TokenLayer):
        before, after = (node.parameters[0].shape[0] for node in reversed(pairs[0]))
        has_words = bool(ours.encoding and ours.encoding.text and ours.encoding.text.is_sequence)
        earlier_rows[first.parameters[0].name] = earlier_token_rows(before, after, has_unknown=has_words)
    for index in range(design.network.members):
        member = source.network.member(index % source.network.members)
        for node, source_node in pairs:
            for parameter, earlier in zip(node.parameters, source_node.parameters, strict=True):
                values = earlier.of(member.values)
                if parameter.name in earlier_rows:
                    values = _taken(values, earlier_rows[parameter.name], 0)
                parameter.of(design.network.member(index).values)[...] = values
    return replace(ours, scaling=scaling, input_range=theirs.input_range)


def _has_the_same_folds(design: Design, dataset: Dataset, source: SourceRun) -> bool:
    ours, theirs = design.experiment, source.model.experiment
    keys = ("split", "split_seed", "fold", "validation", "test")
    return (
        same_data(dataset.fingerprints["train"], source.checkpoint.fingerprints["train"])
        and all(getattr(ours.data, key) == getattr(theirs.data, key) for key in keys)
        and ours.train.ensemble == theirs.train.ensemble
        and not theirs.init
    )


def _on_members(design: Design, dataset: Dataset, source: SourceRun) -> Iterator[str]:
    ours, theirs = design.network.members, source.model.network.members
    if ours % theirs:
        yield (
            f"the run to start from averages {theirs} members and this one {ours}, so it starts from other "
            f"predictions; set train.ensemble to {theirs} to keep them"
        )
    validation = dataset.splits.get("validation")
    if validation and validation.folds is not None and not _has_the_same_folds(design, dataset, source):
        overlap = source.checkpoint.seen.overlap(dataset.hashes("train").without_targets())
        if overlap.excess:
            yield (
                f"the run to start from trained on {overlap.describe(dataset.count('train'))} that are now scored out "
                "of fold, which flatters the scores and narrows the intervals; give data.validation a file of new rows"
            )


def warm_start(design: Design, dataset: Dataset, checkpoint: Checkpoint, emit: Listener) -> InputEncoder:
    source = SourceRun(Model.restore(checkpoint), checkpoint, "the run to start from", ("init",))
    if (ours := design.experiment.loss).links != (theirs := source.model.loss).links:
        problem = f"the run to start from was trained with {theirs.type}, so its outputs do not suit {ours.type}"
        raise InputError(f"{problem}; {SAME_LAYERS}", ("loss",))
    encoder = _carry_over(design, source.model)
    source.check_held_out(design.experiment.data, dataset, emit, "hold out only new rows to avoid that")
    for notice in _on_members(design, dataset, source):
        emit(Notice(notice))
    dataset.seen.update(checkpoint.seen)
    return encoder
