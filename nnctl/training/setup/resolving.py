"""Settling what a config leaves to its data: the task, the loss, and the shapes of inputs and outputs."""

from nnctl.config.experiment import Experiment
from nnctl.config.resolved import ResolvedExperiment, ResolvedTrain, resolve_train
from nnctl.data.arrangement import looks_channels_first
from nnctl.data.preprocessing import Preprocessing
from nnctl.data.readers.base import READER_VERSION, ReadOptions
from nnctl.data.samples import Samples
from nnctl.data.settings import Data, SplitName
from nnctl.data.sources import Opener, open_splits
from nnctl.data.tables.encoding import Encoding
from nnctl.encoders import InputEncoder, encoder_for
from nnctl.encoders.series import for_steps
from nnctl.encoders.table import fit_table
from nnctl.errors import InputError
from nnctl.events import Listener, Status
from nnctl.heads import HEADS, Head, lists_labels, needs_targets
from nnctl.heads.choosing import head_for_config
from nnctl.model.trained import build_network, last_activation, output_index
from nnctl.nn.layers.backbone import backbone_size
from nnctl.nn.network import reads_feature_maps, reads_sequences
from nnctl.nn.optimizers import Lbfgs
from nnctl.ops.arrays import Shape, describe_shape
from nnctl.system.ranks import ALONE, World
from nnctl.training.setup.checks import check_design
from nnctl.training.setup.continuing import check_targets_are_no_inputs, continued_encoding, continued_head
from nnctl.training.setup.design import Design
from nnctl.training.setup.image_tables import with_layer_for_images
from nnctl.training.setup.series import relative_to_last_value, series_rows, with_earlier_frequency
from nnctl.training.setup.tokens import fitted_to_tokens, takes_tokens, with_layer_for_text
from nnctl.wording import some_of


def resolve(
    written: Experiment,
    emit: Listener,
    earlier: Preprocessing | None = None,
    opener: Opener = open_splits,
    reader_version: int = READER_VERSION,
    world: World = ALONE,
) -> Design:
    """A table is read as it was in the `earlier` run. Under the config's `init`, that run's head is kept too."""
    continued = earlier if written.init else None
    if continued:
        check_targets_are_no_inputs(continued, written.data)
    settings = resolve_train(written.train, world)
    options = _read_options(written, settings, earlier, reader_version, emit)
    by_split, data = opener(options, with_targets=needs_targets(written.task))
    source = by_split["train"]
    written = with_layer_for_text(written, source.schema, emit)
    _announce_arrays(written, source, emit)
    if _validates_on_folds(written, by_split):
        data = data.replace(validation=0.0)

    head_type = _head_type(written, source, emit)
    head = continued_head(continued, source) if continued else head_type.for_samples(source, data)
    written = written.replace(data=_with_layout(data, source, written))
    _check_first_layer(written, head)
    encoding = _encoding(written, source, head, earlier, emit)
    written = with_layer_for_images(written, encoding, reconstructs=head.reconstructs)
    by_split, encoder = _encoded_rows(written, by_split, encoding, earlier, emit)
    return relative_to_last_value(_design(written, settings, by_split, encoder, head), earlier, emit)


def _read_options(
    written: Experiment, settings: ResolvedTrain, earlier: Preprocessing | None, version: int, emit: Listener
) -> ReadOptions:
    size = backbone_size(written.layers)
    return ReadOptions(
        with_earlier_frequency(written.data, earlier),
        settings.memory_bytes,
        emit,
        earlier.encoding.schema if earlier and earlier.encoding else None,
        version=version,
        backbone_size=size,
        finds_images=bool(size),
        finds_text=takes_tokens(written),
        lists_labels=lists_labels(written.task),
    )


def _announce_arrays(written: Experiment, source: Samples, emit: Listener) -> None:
    """Those that were chosen for the user, unless they have the usual names."""
    if not (written.data.x or source.schema or source.keys.x in ("x", "train/x")):
        emit(Status(f"inputs: {source.keys.x}" + (f", targets: {source.keys.y}" if source.keys.y else "")))


def _validates_on_folds(written: Experiment, by_split: dict[SplitName, Samples]) -> bool:
    """An ensemble's folds take the place of the default share."""
    has_default_share = written.data.validation is None and "validation" not in by_split
    return written.train.ensemble > 1 and has_default_share and written.data.split != "tail"


def _check_first_layer(written: Experiment, head: Head) -> None:
    if not (written.layers[0].takes_indices or takes_tokens(written)):
        return
    if head.reconstructs:
        raise InputError("an autoencoder must see its inputs as they are, so remove this layer", ("layers", 0))
    if written.data.is_series:
        raise InputError("this layer takes the rows of a table, not series; remove it", ("layers", 0))


def _encoding(
    written: Experiment, source: Samples, head: Head, earlier: Preprocessing | None, emit: Listener
) -> Encoding | None:
    """Of a table's columns: as the `earlier` run had it, or else fitted to the training rows."""
    encoding = earlier.encoding if earlier else None
    if earlier and written.init:
        encoding = continued_encoding(earlier, source, written, head, emit)
    encoding = encoding or fit_table(source, written.data, head, written.layers[0], reconstructs=head.reconstructs)
    return for_steps(encoding) if encoding and written.data.is_series else encoding


def _encoded_rows(
    written: Experiment,
    by_split: dict[SplitName, Samples],
    encoding: Encoding | None,
    earlier: Preprocessing | None,
    emit: Listener,
) -> tuple[dict[SplitName, Samples], InputEncoder]:
    prepared = {name: samples.prepared(written.data, encoding, emit) for name, samples in by_split.items()}
    if written.data.is_series:
        return series_rows(prepared, written.data, encoding, earlier, emit)
    shape = _input_shape(prepared["train"].x.shape[1:], written)
    return prepared, encoder_for(shape, by_split["train"].x.shape[1:], encoding)


def _design(
    written: Experiment, settings: ResolvedTrain, by_split: dict[SplitName, Samples], encoder: InputEncoder, head: Head
) -> Design:
    """With the loss, and with the sizes that the first and the last layer take from the data."""
    train = by_split["train"]
    activation = last_activation(written.layers)
    loss = head.completed_loss(written.loss or head.default_loss(activation), activation)
    target_shape = (train.y.shape[1:] or (1,)) if train.y else encoder.shape
    needed_shape = head.needed_shape(target_shape, loss)
    layers = list(written.layers)
    if encoder.encoding:
        layers[0] = layers[0].with_indices([lookup.size for lookup in encoder.encoding.lookups])
    layers[0], encoder = fitted_to_tokens(layers[0], encoder, train, settings.memory_bytes)
    last = output_index(layers)
    has_flags = written.data.is_padded and head.reconstructs  # which the network passes on by itself
    layers[last] = layers[last].sized((needed_shape[0], needed_shape[1] - 1) if has_flags else needed_shape)

    experiment = ResolvedExperiment.model_construct(**dict(written)).replace(
        task=head.task,
        sweep=None,
        loss=loss,
        layers=layers,
        schedule=written.schedule.spanning(settings.epochs),
        train=settings.replace(batch_size="full") if isinstance(written.optimizer, Lbfgs) else settings,
    )
    network = build_network(experiment, encoder.shape)
    design = Design(experiment, by_split, encoder, network, head.sized(network.output_shape, loss))
    check_design(design, needed_shape)
    return design


def _head_type(written: Experiment, train: Samples, emit: Listener) -> type[Head]:
    if train.y is None and needs_targets(written.task):
        columns = f" (its columns are {some_of(train.schema.columns, 30)})" if train.schema else ""
        raise InputError(
            f"found no targets for {train.x}{columns}; name them with data.y, "
            "or set `task: autoencoder` to learn without any",
            ("data",),
        )
    if written.task:
        return HEADS[written.task]
    assert train.y is not None
    head = head_for_config(train.y, written.data, written.loss)
    emit(Status(f"task: {head.task}, going by the targets"))
    return head


def _with_layout(data: Data, train: Samples, experiment: Experiment) -> Data:
    stored = tuple(data.shape or train.x.shape[1:])
    has_channels = len(stored) == (2 if reads_sequences(experiment.layers) else 3)
    looks_first = has_channels and looks_channels_first(stored)
    if data.layout is None and looks_first and (reads_feature_maps(experiment.layers) or data.augment):
        raise InputError(
            f"the rows of {train.x} are {describe_shape(stored)}, which looks as if channels come first; "
            "set `data.layout: channels_first`, or channels_last if they do not",
            ("data",),
        )
    return data.replace(layout=data.layout if data.layout and has_channels else "channels_last")


def _input_shape(stored: Shape, experiment: Experiment) -> Shape:
    """With an axis for channels where an image or a sequence lacks one."""
    lacks_channels = len(stored) == (1 if reads_sequences(experiment.layers) else 2)
    return (*stored, 1) if lacks_channels or not stored else stored
