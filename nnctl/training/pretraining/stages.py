"""One layer's stage: gather its inputs, fit it, and put the result into the network."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from nnctl.config.experiment import check_optimizer
from nnctl.config.resolved import ResolvedExperiment, ResolvedTrain
from nnctl.data.dataset import Dataset
from nnctl.data.lazy_arrays import collected
from nnctl.data.rows import Rows
from nnctl.data.scaling import IDENTITY, Scaling, is_within
from nnctl.errors import DivergedError, InputError
from nnctl.events import EpochEnded, Listener, Started
from nnctl.heads.autoencoder import Autoencoder
from nnctl.model.trained import Model, build_network
from nnctl.nn.activations import Linear, Sigmoid, Softmax
from nnctl.nn.layers import Layer, Node, WeightedLayer
from nnctl.nn.layers.convolution import Convolution
from nnctl.nn.layers.dense import Dense
from nnctl.nn.layers.dropout import Dropout
from nnctl.nn.layers.noise import GaussianNoise
from nnctl.nn.losses import CrossEntropy, PerTarget, SquaredError
from nnctl.nn.network import Network
from nnctl.nn.optimizers import Lbfgs
from nnctl.nn.pretraining import Gaussian, Pretrain
from nnctl.ops.arrays import Array, describe_shape
from nnctl.system.ranks import ALONE, World
from nnctl.training.pretraining.inputs import contrast_normalised, layer_inputs, random_patches, unlabelled_rows
from nnctl.training.pretraining.whitening import Whitening
from nnctl.training.trainers import trainer_for

SAMPLES = 100_000  # patches for a convolution, or rows to cluster


def _why_not(network: Network, layer: Layer) -> str | None:
    if network.padded:
        return "pretraining would take padding for data; give it sequences of one length"
    if (isinstance(layer, Dense) and layer.flatten) or (isinstance(layer, Convolution) and layer.dilation == 1):
        return None
    return "only a dense layer on whole rows, or a convolution without dilation, can be pretrained"


class PretrainingStage:
    """Making one checks it and opens its data, so that mistakes show before any stage runs."""

    def __init__(self, model: Model, dataset: Dataset, node: Node, emit: Listener, world: World) -> None:
        assert isinstance(node.layer, WeightedLayer)
        assert node.layer.pretrain
        self.node = node
        self._layer = node.layer
        self._model = model
        self._dataset = dataset
        self._world = world
        self.settings: Pretrain = node.layer.pretrain
        self._clusters = self.settings.method in ("kmeans", "gmm")
        if problem := _why_not(model.network, node.layer):
            raise InputError(f"layer {node.name}: {problem}", (*node.at, "pretrain"))
        *window, self._units = node.parameters[0].shape
        self._window, self._size = tuple(window), math.prod(window)
        self._head = model.head if self.settings.method == "supervised" else Autoencoder(shape=(self._size,))
        self._shape = node.input_shape if isinstance(node.layer, Convolution) else self._window
        try:
            data = self.settings.data
            self._rows = unlabelled_rows(model, dataset, data, emit, world) if data else dataset.splits["train"]
            if self.settings.method != "supervised":
                self._rows = replace(self._rows, y=None)
            self._count = self._sample_count()
            self._check()
        except (InputError, ValueError) as error:
            raise InputError(f"layer {node.name}: {error}", (*node.at, "pretrain")) from None

    def _sample_count(self) -> int:
        positions = math.prod(max(0, length - size + 1) for length, size in zip(self._shape, self._window, strict=True))
        if not (self._clusters or isinstance(self._layer, Convolution)):
            return self._rows.count
        count = min(self.settings.patches or SAMPLES, self._rows.count * positions)
        # scikit-learn holds a few float64 copies of the samples, and of their scores.
        return min(count, self._rows.memory // (24 * (self._size + self._units))) if self._clusters else count

    def _check(self) -> None:
        network, settings = self._model.network, self.settings
        problems = [
            (self.node not in network.stack, "a layer inside another cannot be pretrained"),
            (self._clusters and self._units < 2, "clustering needs two units or more"),
            (self._layer.pretrained_weights, "it takes its weights from another run, which pretraining would replace"),
            (settings.patches and isinstance(self._layer, Dense), "`patches` is for convolutions"),
            (
                any(size > length for length, size in zip(self._shape, self._window, strict=True)),
                f"no whole patch of {describe_shape(self._window)} fits in its input",
            ),
            (
                self._clusters and self._count < self._units,
                f"{self._units} clusters need more than the {self._count} samples that the data and train.memory allow",
            ),
            (
                settings.method == "supervised" and not (self.node.is_output and isinstance(self._layer, Dense)),
                "only a dense layer at the end of the network can be pretrained on the targets",
            ),
            (
                settings.method == "supervised" and self._model.reconstructs,
                "an autoencoder has no targets to pretrain on",
            ),
            (
                settings.sparsity and self._layer.activation.bounds != (0, 1),
                f"sparsity needs activations inside (0, 1), which {self._layer.activation.type} does not give",
            ),
            (
                settings.loss and (isinstance(settings.loss, CrossEntropy) or settings.loss.class_weights),
                "an autoencoder has no classes; use squared_error or binary_cross_entropy",
            ),
            (isinstance(settings.loss, PerTarget), "an autoencoder has no targets; use squared_error"),
        ]
        for found, problem in problems:
            if found:
                raise ValueError(problem)
        check_optimizer(self._experiment(bounded=True))

    def run(self, emit: Listener) -> None:
        rows, scaling = self._gather(emit)
        whitening = None
        if self.settings.whiten:
            whitening = Whitening.fit((x for x, _ in rows.blocks()), self._size, self.settings.whiten_floor)
            rows = self._holding((whitening.apply(x) for x, _ in rows.blocks()), rows)
        try:
            weight, bias, *others = self._cluster(rows, emit) if self._clusters else self._train(rows, scaling, emit)
        except DivergedError as error:
            raise DivergedError(f"in the pretraining of {self.node.name}, {error}") from None
        if whitening:
            weight, bias = whitening.absorbed(weight, bias)
        for parameter, values in zip(self.node.parameters, (weight, bias, *others), strict=False):
            parameter.of(self._model.network.values)[...] = values.reshape(parameter.shape)
        self._world.broadcast(self._model.network.values)

    def _gather(self, emit: Listener) -> tuple[Rows, Scaling]:
        """The samples, and the scaling that they still need."""
        model = self._model
        node = self.node
        rows = self._rows
        samples = self._clusters or isinstance(self._layer, Convolution)
        if node is model.network.stack[0] and not (samples or self.settings.whiten):
            return rows, model.encoder.scaling  # no copy, and bytes stay bytes
        blocks = layer_inputs(model, node, rows, emit)
        if samples:
            random = np.random.default_rng([model.experiment.seed, model.network.nodes.index(node), 3])
            blocks = random_patches(blocks, rows.count, self._shape, self._window, self._count, random)
            rows = replace(rows, weights=None)  # patches are not rows
        if isinstance(self._layer, Convolution) and (eps := self._layer.contrast):
            blocks = (contrast_normalised(block, eps) for block in blocks)
        return self._holding(blocks, rows), IDENTITY

    def _holding(self, blocks: Iterator[Array], like: Rows) -> Rows:
        """New inputs for the rows of `like`, beside the same targets."""
        x = collected((block.astype(self._model.network.dtype, copy=False) for block in blocks), like.memory)
        y = None if like.y is None else collected((y for _, y in like.blocks() if y is not None), like.memory)
        return Rows(x, y, None, like.memory, like.kept_weights)

    def _cluster(self, rows: Rows, emit: Listener) -> list[Array]:
        from nnctl.training.pretraining.clusters import cluster_filters

        iterations = self.settings.epochs or 100
        emit(Started(iterations, 0, self.node.name))
        fit = partial(
            cluster_filters,
            rows.x[:],
            self.settings.method,
            self._units,
            iterations,
            self._model.experiment.seed,
            as_probabilities=isinstance(self._layer.activation, Softmax),
        )
        weight, bias, record = self._world.on_rank_zero(fit)
        emit(EpochEnded(record, is_best=False))
        return [weight, bias]

    def _train(self, rows: Rows, scaling: Scaling, emit: Listener) -> list[Array]:
        encoder = replace(self._model.encoder, scaling=scaling)
        if self.node is not self._model.network.stack[0] or rows is not self._rows:
            encoder = replace(encoder, shape=(self._size,))
        bounded = False
        if self.settings.method != "supervised":
            bounded = is_within(encoder.statistics(rows).range_after(scaling), (0, 1))
            if not bounded and (
                isinstance(self.settings.decoder, Sigmoid) or (self.settings.loss and self.settings.loss.link)
            ):
                raise InputError(
                    f"layer {self.node.name}: its inputs leave [0, 1], so its decoder cannot be a sigmoid", self.node.at
                )
        experiment = self._experiment(bounded=bounded)
        network = build_network(experiment, (self._size,))
        network.initialize(experiment.seed)
        model = replace(self._model, experiment=experiment, encoder=encoder, network=network, head=self._head)
        trainer = trainer_for(model, replace(self._dataset, splits={"train": rows}), self._world)
        trainer.run(emit, stage=self.node.name)
        fitted = next(node for node in network.nodes if node.name == self.node.name)
        return [parameter.of(network.values) for parameter in fitted.parameters]

    def _experiment(self, *, bounded: bool) -> ResolvedExperiment:
        """The small network that is trained in the layer's place. `bounded` says that its inputs lie in [0, 1]."""
        main = self._model.experiment
        settings = self.settings
        layer = self._layer
        fitted = Dense(name=self.node.name, units=self._units, activation=layer.activation, init=layer.init)
        layers: list[Layer] = [fitted.replace(sparsity=settings.sparsity, activity=settings.activity)]
        loss = main.loss
        if settings.method != "supervised":
            if noise := settings.noise:
                layers.insert(
                    0, GaussianNoise(deviation=noise.gaussian) if isinstance(noise, Gaussian) else Dropout(rate=noise)
                )
            decoder = settings.decoder or (Sigmoid() if bounded else Linear())
            layers.append(Dense(name=f"{self.node.name}.decoder", units=self._size, activation=decoder))
            loss = settings.loss or SquaredError()
        own = {key: value for key in ("optimizer", "schedule", "regularization") if (value := getattr(settings, key))}
        is_lbfgs = isinstance(settings.optimizer, Lbfgs)
        train = ResolvedTrain(
            dtype=main.train.dtype,
            compile=main.train.compile,
            device=main.train.device,
            tf32=main.train.tf32,
            threads=main.train.threads,
            memory=main.train.memory,
            monitor="objective",
        )
        train = train.replace(
            epochs=settings.epochs or (100 if is_lbfgs else train.epochs),
            batch_size="full" if is_lbfgs else settings.batch_size or train.batch_size,
        )
        data = main.data.replace(augment=None)
        experiment = ResolvedExperiment.model_construct(
            task=self._head.task, seed=main.seed, data=data, layers=layers, loss=loss, train=train, **own
        )
        return experiment.replace(schedule=experiment.schedule.spanning(train.epochs))


def plan_stages(
    model: Model, dataset: Dataset, emit: Listener, done: int, world: World = ALONE
) -> list[PretrainingStage]:
    nodes = [node for node in model.network.nodes if isinstance(node.layer, WeightedLayer) and node.layer.pretrain]
    return [PretrainingStage(model, dataset, node, emit, world) for node in nodes[done:]]
