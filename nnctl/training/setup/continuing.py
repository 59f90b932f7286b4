"""What a run that starts from a whole model takes over from it, and what its config and data must agree on."""

from nnctl.config.experiment import Experiment
from nnctl.data.preprocessing import Preprocessing
from nnctl.data.samples import Samples
from nnctl.data.settings import Data
from nnctl.data.tables.encoding import Encoding
from nnctl.data.tables.growth import grown, new_values
from nnctl.data.tables.schema import Schema
from nnctl.encoders.table import training_rows
from nnctl.errors import InputError, KeyPath
from nnctl.events import Listener, Notice, Status
from nnctl.file_settings import changed, listed
from nnctl.heads import HEADS, Head
from nnctl.nn.layers import Layer, WeightedLayer
from nnctl.nn.layers.dense import Dense
from nnctl.nn.layers.dropout import Dropout
from nnctl.nn.layers.embedding import TokenLayer
from nnctl.nn.layers.noise import GaussianNoise
from nnctl.wording import some_of

REGULARIZERS = Dropout | GaussianNoise  # which do nothing to a prediction
OTHER_TARGETS = "to learn other targets, train a new model, whose hidden layers may `init` from that run"


def without_other_starts(experiment: Experiment) -> Experiment:
    """The model's weights take the place of pretrained ones."""

    def change(value: object, at: KeyPath) -> object:
        if isinstance(value, Layer) and value.pretrained_weights:
            value = value.replace(init=type(value).model_fields["init"].default)
        return value.replace(pretrain=None) if isinstance(value, WeightedLayer) else value

    return changed(experiment, change)


def with_defaults_of(source: Experiment, experiment: Experiment) -> Experiment:
    """What the data would otherwise decide anew."""
    if experiment.task not in (None, source.task):
        raise InputError(f"the run to start from is for {source.task}; {OTHER_TARGETS}", ("task",))
    data = experiment.data.replace(image=experiment.data.image or source.data.image)
    (first, *rest), theirs = experiment.layers, source.layers[0]
    if isinstance(first, TokenLayer) and isinstance(theirs, TokenLayer) and not first.vocabulary:
        experiment = experiment.replace(layers=[first.replace(vocabulary=theirs.vocabulary), *rest])
    return experiment.replace(task=source.task, loss=experiment.loss or source.loss, data=data)


def check_targets_are_no_inputs(stored: Preprocessing, data: Data) -> None:
    """Before the table is read, which would fail on them for a lesser reason."""
    if (
        stored.encoding
        and not data.forecasts
        and any(field.name in listed(data.y) for field in stored.encoding.schema.inputs)
    ):
        _check_target_names(stored.encoding.schema, listed(data.y))


def _check_target_names(before: Schema, names: list[str]) -> None:
    theirs = ", ".join(repr(field.name) for field in before.targets) or "its inputs"
    ours = ", ".join(map(repr, names))
    if ours != theirs:
        raise InputError(f"the run to start from predicts {theirs}, not {ours}; {OTHER_TARGETS}", ("data", "y"))


def continued_head(stored: Preprocessing, train: Samples) -> Head:
    """The new rows need not have every class."""
    head = HEADS[stored.task].restore(stored)
    if train.y is not None:
        if stored.encoding and train.schema:
            _check_target_names(stored.encoding.schema, [field.name for field in train.schema.targets])
        try:
            head.check_targets(train.y)
            head.encode(train.y, train.keep)
        except InputError as error:
            raise InputError(
                f"the run to start from has other targets: {error}; {OTHER_TARGETS}", ("data", "y")
            ) from None
    return head


def _can_grow(experiment: Experiment, head: Head) -> bool:
    """Whether a new input can be given weights that change no prediction."""
    first = next((layer for layer in experiment.layers if not isinstance(layer, REGULARIZERS)), None)
    has_rows = isinstance(first, Dense | TokenLayer) or experiment.layers[0].takes_indices
    return has_rows and not (head.reconstructs or experiment.data.shape or experiment.data.is_series)


def continued_encoding(
    stored: Preprocessing, train: Samples, experiment: Experiment, head: Head, emit: Listener
) -> Encoding | None:
    before, data = stored.encoding, experiment.data
    if not train.schema:
        return before
    if not before:
        raise InputError(
            f"the run to start from took an array, but {train.x} is a table; give it an array too", ("data",)
        )
    if train.new_columns:
        names = some_of([repr(name) for name in train.new_columns], 30)
        emit(
            Notice(
                f"columns that the run to start from did not have are left out: {names}; only a new model can use them"
            )
        )
    if not _can_grow(experiment, head):
        return before
    after = grown(before, train.schema, training_rows(train, data, head), data.max_categories)
    if counts := new_values(before, after):
        emit(Status(f"new categories get inputs: {some_of([f'{name} ({n:,})' for name, n in counts.items()], 20)}"))
    return after
