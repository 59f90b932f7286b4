"""A frozen backbone's features are computed once, and the later layers train on them as a model of their own."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from nnctl.data.batches import Batches
from nnctl.data.dataset import Dataset
from nnctl.data.lazy_arrays import LazyArray, Spooled
from nnctl.data.readers.base import Loaded
from nnctl.data.rows import Rows, ranges
from nnctl.encoders.array import ArrayEncoder
from nnctl.events import Listener, Progressed, Status
from nnctl.execution.features import FeatureExtractor, extraction_batch_size
from nnctl.execution.sizes import repays_compiling
from nnctl.model.trained import Model, build_network
from nnctl.nn.layers import Node, WeightedLayer, flattened
from nnctl.nn.layers.backbone import backbone_size
from nnctl.ops.arrays import Array, Shape
from nnctl.runs.checkpoint import Checkpoint
from nnctl.system.interruption import interruption
from nnctl.training.progress import Progress
from nnctl.training.snapshot import Snapshot

MOST_HELD = 64_000_000  # bytes of features; more are streamed, so that memory does not grow with the images


def _is_fixed(node: Node) -> bool:
    return not (node.learns or any(layer.is_random for layer in flattened([node.layer])))


def reusable_layers(model: Model) -> int:
    """How many layers, a frozen backbone among them, give each row the same features in every epoch."""
    experiment, stack = model.experiment, model.network.stack
    pretrains = any(isinstance(layer, WeightedLayer) and layer.pretrain for layer in flattened(experiment.layers))
    members_may_differ = model.network.members > 1 and experiment.init  # if they were fine-tuned in that run
    if experiment.data.augment or model.reconstructs or pretrains or members_may_differ:
        return 0
    fixed = [node.layer for node in takewhile(_is_fixed, stack[:-1])]
    return len(fixed) if backbone_size(fixed) else 0


class _Store:
    """Features for the rows of one source, in memory or in a temporary file. Rows of no split get zeros."""

    def __init__(self, splits: list[Rows], shape: Shape, dtype: np.dtype[np.floating]) -> None:
        first = splits[0]
        keep = np.zeros(first.x.shape[0], bool)
        for rows in splits:
            keep[rows.numbers()] = True
        self.rows = Rows(first.x, None, keep, first.memory)
        self.memory = min(first.memory, MOST_HELD)
        shape = (len(keep), *shape)
        self._file = file = Spooled() if math.prod(shape) * dtype.itemsize > self.memory else None
        self.features: LazyArray = (
            Loaded("the features", None, shape, dtype, lambda: file) if file else np.zeros(shape, dtype)
        )

    def fill(self, computed: Iterator[Array]) -> None:
        """From the features of each row that is kept."""
        assert self.rows.keep is not None
        for span in ranges(self.features, self.memory):
            block = np.zeros((span.stop - span.start, *self.features.shape[1:]), self.features.dtype)
            for row in np.flatnonzero(self.rows.keep[span]):
                block[row] = next(computed)
            if self._file:
                self._file.append(block)
            else:
                self.features[span][...] = block


class FrozenFeatures:
    """`model` has the layers after the first `count`, and `dataset` has their inputs once those are computed."""

    def __init__(self, whole: Model, dataset: Dataset, count: int) -> None:
        self._whole = whole
        self._count = count
        later = whole.network.stack[count:]
        shape = later[0].input_shape
        named = zip(whole.experiment.layers[count:], later, strict=True)
        experiment = whole.experiment.replace(layers=[layer.replace(name=node.name) for layer, node in named])
        network = build_network(experiment, shape)
        network.load(whole.network.named(whole.network.values))
        self.model = replace(whole, experiment=experiment, encoder=ArrayEncoder(shape=shape), network=network)

        self._stores: dict[int, _Store] = {}  # splits that are shares of one source have one
        splits = {}
        for name, rows in dataset.splits.items():
            if id(rows.x) not in self._stores:
                sharing = [each for each in dataset.splits.values() if each.x is rows.x]
                self._stores[id(rows.x)] = _Store(sharing, shape, network.dtype)
            store = self._stores[id(rows.x)]
            splits[name] = replace(rows, x=store.features, memory=store.memory)
        self.dataset = replace(dataset, splits=splits)

    def compute(self, emit: Listener) -> None:
        """Not before a resumed run has loaded the backbone's weights."""
        whole = self._whole
        total, done = sum(store.rows.count for store in self._stores.values()), 0
        emit(Status(f"computing the frozen features of {total:,} images"))
        size = extraction_batch_size(whole.network, total)
        compiled = repays_compiling(whole.network, size, total / size, training=False)
        with whole.executor() as executor:
            extract = FeatureExtractor(whole.network, self._count, size, executor)

            def computed(rows: Rows) -> Iterator[Array]:
                nonlocal done
                for batch in Batches(rows, whole.encoder, whole.head, size, whole.network.dtype).epoch():
                    interruption.check()
                    emit(Progressed("computing features", done, total))
                    done += len(batch.x)
                    yield from extract(batch.x, compiled=compiled)

            for store in self._stores.values():
                store.fill(computed(store.rows))

    def snapshot(self, progress: Progress, values: Array, state: Mapping[str, Array], best: Array | None) -> Snapshot:
        """From the state of the later layers."""
        return _WholeSnapshot(self.model, self.dataset, progress, values, state, best, whole=self._whole)


@dataclass(frozen=True, kw_only=True)
class _WholeSnapshot(Snapshot):
    """Its checkpoint is that of the whole model."""

    whole: Model

    def tensors(self, *, with_state: bool) -> dict[str, Array]:
        return self.whole.network.named(self.whole.network.values) | super().tensors(with_state=with_state)

    def checkpoint(self, *, with_state: bool) -> Checkpoint:
        later = super().checkpoint(with_state=with_state)
        preprocessing = replace(later.preprocessing, **self.whole.encoder.stored())
        return replace(later, experiment=self.whole.experiment, preprocessing=preprocessing)
