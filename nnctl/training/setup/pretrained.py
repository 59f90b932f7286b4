"""Layers that load pretrained weights from a source run."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from nnctl.config.experiment import Experiment
from nnctl.data.dataset import Dataset
from nnctl.data.scaling import Scaling
from nnctl.data.scanning import same_data, same_inputs
from nnctl.data.settings import HELD_OUT, Data, SplitName
from nnctl.encoders import InputEncoder
from nnctl.errors import InputError, KeyPath
from nnctl.events import Listener, Notice, Status
from nnctl.file_settings import PretrainedWeights, with_pretrained_weights
from nnctl.heads import Head
from nnctl.model.trained import Model
from nnctl.nn.layers import Node
from nnctl.nn.network import Network
from nnctl.ops.arrays import Shape, describe_shape
from nnctl.runs.checkpoint import Checkpoint, load_checkpoint
from nnctl.runs.folder import find_checkpoint, unfinished_run
from nnctl.training.setup.continuing import with_defaults_of, without_other_starts

STRAY_SHARE = 0.02  # of held-out rows, up to which a source run's copies of them are only counted


@dataclass(frozen=True)
class SourceRun:
    model: Model
    checkpoint: Checkpoint
    subject: str  # what messages call it
    at: KeyPath

    def _splits_it_has_seen(self, data: Data, dataset: Dataset) -> list[SplitName]:
        """The held-out splits on which the source run trained, going by whole sources: format 1 tells no more."""
        theirs = self.model.experiment.data
        trained_on = self.checkpoint.fingerprints["train"]
        if data.classes and theirs.classes and not set(data.classes) & set(theirs.classes):
            return []
        same = [name for name, ours in dataset.fingerprints.items() if same_inputs(ours, trained_on)]
        # Shares fall on the same rows only if they are drawn alike, from the same rows and labels.
        alike = same_data(dataset.fingerprints["train"], trained_on) or data.split != "stratified"
        alike &= all(getattr(data, key) == getattr(theirs, key) for key in ("split", "split_seed", "fold", "test"))
        seen = []
        for name in HELD_OUT:
            share = getattr(data, name)
            moved_rows = isinstance(share, float) and share > 0 and not (alike and share == getattr(theirs, name))
            if name in same or ("train" in same and moved_rows):
                seen.append(name)
        return seen

    def check_held_out(self, data: Data, dataset: Dataset, emit: Listener, advice: str) -> None:
        """A source run that has learned the test rows' targets would make the test score meaningless."""
        by_source = self._splits_it_has_seen(data, dataset)
        knows_test_targets = "test" in by_source and not self.model.reconstructs
        learned = self.checkpoint.seen
        seen = []
        counts = []
        for name in (name for name in HELD_OUT if name in dataset.marks):
            hashes = dataset.hashes(name).without_targets()
            if (overlap := learned.overlap(hashes)).shared:
                counts.append(f"{overlap.describe(dataset.count(name))} for {name}")
            # Inputs that this run trains on as well, as with repeated measurements, are no fault of the source run's.
            unique = hashes.unlike(dataset.hashes("train"))
            if name in by_source or learned.overlap(unique).excess > STRAY_SHARE:
                seen.append(name)
            if name == "test" and learned.supervised.overlap(unique).excess > STRAY_SHARE:
                knows_test_targets = True
        counted = f" ({' and '.join(counts)})" if counts else ""
        problem = f"{self.subject} trained on rows that are now held out for {' and '.join(seen)}{counted}"
        if knows_test_targets:
            cure = "give both runs the same data, data.test, data.split and data.split_seed, or test on other rows"
            raise InputError(f"{problem}, which flatters the scores; {cure}", self.at)
        if seen:
            emit(Notice(f"{problem}, which flatters the scores; {advice}"))
        elif counts:
            emit(Status(f"{self.subject} trained on duplicates{counted}, as can come by chance"))


@dataclass(frozen=True)
class PretrainedLayer:
    node: Node
    source_model: Model
    source_node: Node
    checkpoint: Checkpoint  # of the source run

    def _refusal(self, problem: str) -> InputError:
        return InputError(f"layer {self.node.name}: {problem}", (*self.node.at, "init"))

    def input_scaling(self, input_shape: Shape) -> Scaling:
        """The source run's, provided that it fits rows of this shape."""
        theirs = self.source_model.encoder
        if len(theirs.scaling.offset) not in (1, input_shape[-1], math.prod(input_shape)):
            raise self._refusal(
                f"its run took rows of {describe_shape(theirs.shape)}, but these are {describe_shape(input_shape)}"
            )
        return theirs.scaling

    def matched_encoder(self, ours: InputEncoder, head: Head) -> InputEncoder:
        """Weights mean something only on inputs prepared as those they were trained on."""
        theirs = self.source_model.encoder
        if ours.encoding != theirs.encoding:
            raise self._refusal("its run encoded the columns of its table differently from the first source run")
        if not ours.scaling.agrees_with(theirs.scaling):
            raise self._refusal(
                "its run normalised the inputs differently; `data.normalize: auto` adopts that of the first source run"
            )
        return ours if head.reconstructs else replace(ours, scaling=theirs.scaling)

    def check_held_out(self, data: Data, dataset: Dataset, emit: Listener) -> None:
        source = SourceRun(
            self.source_model, self.checkpoint, f"layer {self.node.name}: its run", (*self.node.at, "init")
        )
        source.check_held_out(data, dataset, emit, "`pretrain` would keep them out")

    def matched_head(self, ours: Head) -> Head:
        """An output layer that is loaded as one keeps the meaning of its outputs."""
        theirs = self.source_model.head
        if not (self.node.is_output and self.source_node.is_output and ours.task == theirs.task):
            return ours
        if ours.classes != theirs.classes:
            raise self._refusal(f"its outputs stand for the classes {theirs.classes}, not {ours.classes}; leave it new")
        return replace(ours, scaling=theirs.scaling)

    def copy_into(self, network: Network) -> None:
        ours, theirs = ([parameter.shape for parameter in node.parameters] for node in (self.node, self.source_node))
        if any(one != other for one, other in zip(ours, theirs, strict=False)) or not theirs:
            raise self._refusal(
                f"its weights are {describe_shape(ours[0])}, but those of {self.source_node.name} are "
                f"{describe_shape(theirs[0]) if theirs else 'none'}"
            )
        if getattr(self.node.layer, "contrast", None) != (
            contrast := getattr(self.source_node.layer, "contrast", None)
        ):
            raise self._refusal(
                f"{self.source_node.name} was trained with `contrast: {contrast or 'null'}`; set the same here"
            )
        for parameter, source in zip(self.node.parameters, self.source_node.parameters, strict=False):
            for index in range(network.members):
                member = self.source_model.network.member(index % self.source_model.network.members)
                parameter.of(network.member(index).values)[...] = source.of(member.values)


def open_source_runs(experiment: Experiment, emit: Listener) -> tuple[Experiment, dict[str, Checkpoint]]:
    """Pins each source run by its file and its weights: a config's newest run changes, and so does a resumed one."""
    source_runs: dict[str, Checkpoint] = {}

    def pin(weights: PretrainedWeights, at: KeyPath) -> PretrainedWeights:
        try:
            path = str(find_checkpoint(Path(weights.checkpoint)))
        except InputError as error:
            raise InputError(str(error), (*at, "checkpoint")) from None
        if path not in source_runs and (remark := unfinished_run(Path(weights.checkpoint))):
            emit(Notice(remark))
        source_runs[path] = source_runs.get(path) or load_checkpoint(Path(path))
        if weights.checksum not in (None, checksum := source_runs[path].weights_checksum):
            problem = f"the weights in {path} have changed, or are not those that this config loaded"
            raise InputError(f"{problem}; remove this key to take them as they are now", (*at, "checksum"))
        return weights.replace(checkpoint=path, checksum=checksum)

    experiment = with_pretrained_weights(without_other_starts(experiment) if experiment.init else experiment, pin)
    if experiment.init:
        experiment = with_defaults_of(source_runs[experiment.init.checkpoint].experiment, experiment)
    return experiment, source_runs


def pretrained_layers(network: Network, source_runs: dict[str, Checkpoint]) -> list[PretrainedLayer]:
    models = {path: Model.restore(checkpoint) for path, checkpoint in source_runs.items()}
    layers = []
    for node in network.nodes:
        if weights := node.layer.pretrained_weights:
            model = models[weights.checkpoint]
            try:
                source_node = model.network.node(weights.layer or node.name)
            except InputError as error:
                raise InputError(str(error), (*node.at, "init")) from None
            layers.append(PretrainedLayer(node, model, source_node, source_runs[weights.checkpoint]))
    return layers
