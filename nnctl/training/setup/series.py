"""Where setting up a run on series differs: its rows are made of steps, and its statistics come from those."""

from dataclasses import replace

from nnctl.data.preprocessing import Preprocessing, SeriesInputs
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.series.patterns import level_wanders
from nnctl.data.series.windows import as_rows, training_sample
from nnctl.data.settings import Data, SplitName, Window
from nnctl.data.tables.encoding import Encoding
from nnctl.encoders import InputEncoder, encoder_for
from nnctl.encoders.series import SeriesEncoder
from nnctl.encoders.table import training_rows
from nnctl.errors import InputError
from nnctl.events import Listener, Notice, Status
from nnctl.model.trained import build_network
from nnctl.nn.activations import UNBOUNDED
from nnctl.nn.layers import Layer, WeightedLayer, flattened
from nnctl.nn.layers.forecasting import ReversibleNorm
from nnctl.training.setup.design import Design

SHORTEST_RELATIVE = 8  # steps of a window; fewer tell too little of their own level and deviation


def with_earlier_frequency(data: Data, earlier: Preprocessing | None) -> Data:
    if not (data.window and earlier and earlier.series):
        return data
    return data.replace(window=data.window.replace(frequency=data.window.frequency or earlier.series.frequency))


def _check_order_of_sources(by_split: dict[SplitName, Samples], emit: Listener) -> None:
    """A held-out source may begin with a window's length of the training steps, as its history."""
    train = by_split["train"].timeline
    assert train
    for name, steps in by_split.items():
        held = steps.timeline
        if name != "train" and held and held.window:
            targets = (held.bounds[:-1] + held.window.length)[held.lengths > held.window.length]
            if len(targets) and held.times[first := targets[held.times[targets].argmin()]] <= train.times.max():
                finding = f"the {name} source has targets from {held.moment(first)} on"
                end = train.moment(int(train.times.argmax()))
                emit(Notice(f"{finding}, but training runs to {end}, which flatters its scores"))


def series_rows(
    by_split: dict[SplitName, Samples],
    data: Data,
    encoding: Encoding | None,
    earlier: Preprocessing | None,
    emit: Listener,
) -> tuple[dict[SplitName, Samples], InputEncoder]:
    """From encoded steps. Whole series are all padded to one length, which is at least that of an `earlier` run."""
    lengths = [int(steps.timeline.lengths.max()) for steps in by_split.values() if steps.timeline]
    length = max([*lengths, earlier.input_shape[0] if earlier and earlier.series else 0])
    if data.forecasts and data.time:
        _check_order_of_sources(by_split, emit)
    by_split = {name: as_rows(steps, length, emit) for name, steps in by_split.items()}
    train = by_split["train"]
    forecast_columns = train.y.shape[-1] if data.forecasts and train.y is not None else 0
    shape = train.x.shape[1:]
    series = SeriesInputs(data.is_padded, data.window.frequency if data.window else None, forecast_columns)
    return by_split, encoder_for(shape, shape, encoding, series)


def _reads_plain_values(layer: Layer) -> bool:
    """Pretrained weights were fitted to values that are not relative."""
    return isinstance(layer, WeightedLayer) and bool(layer.pretrain or not isinstance(layer.init, str))


def _needs_relative_values(design: Design, window: Window, earlier: Preprocessing | None) -> bool:
    """Without them, a network loses to the last value on any trend. With them, it cannot see a steady series' level."""
    if window.relative is not None:
        return window.relative
    if earlier and earlier.series:
        return earlier.series.is_relative
    if window.length < SHORTEST_RELATIVE or any(map(_reads_plain_values, flattened(design.experiment.layers))):
        return False
    if not (sample := training_sample(design.by_split["train"], design.experiment.data)):
        return False
    x, y = sample
    return level_wanders(x[..., : y.shape[2]])


def relative_to_last_value(design: Design, earlier: Preprocessing | None, emit: Listener) -> Design:
    """With a forecast's layers inside a reversible_norm, where they need one."""
    experiment, encoder, window = design.experiment, design.encoder, design.experiment.data.window
    if not (window and window.horizon and design.bounds == UNBOUNDED):  # the head refuses a bound, naming the layer
        return design
    if not any(isinstance(layer, ReversibleNorm) for layer in flattened(experiment.layers)):
        if not _needs_relative_values(design, window, earlier):
            return design
        emit(Status("the layers go inside a reversible_norm, to forecast the change from the last value"))
        around = ReversibleNorm(layers=experiment.layers, centre="last", shape=list(design.head.shape))
        experiment = experiment.replace(layers=[around])
    assert isinstance(encoder, SeriesEncoder)
    encoder = replace(encoder, series=replace(encoder.series, is_relative=True))
    return replace(design, experiment=experiment, encoder=encoder, network=build_network(experiment, encoder.shape))


def training_steps(design: Design) -> Rows | None:
    steps = design.by_split["train"].steps
    return training_rows(steps, design.experiment.data, design.head) if steps else None


def watching_for_frozen(encoder: InputEncoder, design: Design) -> InputEncoder:
    """An autoencoder of windows learns how long each sensor may stand still."""
    if not (isinstance(encoder, SeriesEncoder) and design.head.reconstructs and design.experiment.data.window):
        return encoder
    steps, rows = design.by_split["train"].steps, training_steps(design)
    assert steps
    assert rows
    return encoder.watching_for_frozen(steps, rows.keep)


def no_training_windows(design: Design) -> InputError:
    window, steps = design.experiment.data.window, training_steps(design)
    assert window
    assert steps
    return InputError(
        f"no window of {window.span:,} steps fits into the {steps.count:,} that are not held out; "
        "shorten it, or hold out a smaller share",
        ("data", "window"),
    )
