"""From rows in any form to a model's columns, whether it takes them one by one or as series."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nnctl.data.readers.given import collected
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.errors import InputError
from nnctl.events import Listener
from nnctl.heads.base import Columns
from nnctl.model.trained import Model
from nnctl.prediction.inputs import from_files, from_python, from_rows
from nnctl.prediction.passes import ForwardPasses
from nnctl.prediction.predictor import Predictor


class RowSource(NamedTuple):
    """Rows from Python, or else files, or else a split of the run's own data with the samples that it is made of."""

    x: Any = None
    paths: Sequence[str] = ()
    key: str | None = None
    keep: Sequence[str] = ()
    own: tuple[Rows, Samples] | None = None
    most_steps: int | None = None  # that the files' series may have once they are filled in and padded


def predicted_blocks(
    model: Model,
    source: RowSource,
    passes: ForwardPasses,
    emit: Listener,
    layer: str | None = None,
    *,
    stretches: bool = False,
) -> Iterator[Columns]:
    x, paths, key, keep, own, most_steps = source
    x = collected(x)
    data = model.experiment.data
    if stretches and (layer or not (model.reconstructs and data.window)):
        raise InputError("stretches are the anomalies that an autoencoder with a data.window finds; leave them out")
    if not data.is_series:
        predictor = Predictor(model, layer, passes)
        if own:
            return predictor.run(from_rows(own[0], keep))
        return predictor.run(from_files(model, paths, key, keep, emit) if paths else from_python(model, x, emit))
    if keep:
        raise InputError("predictions for series come with their names and times, so join on those without --keep")
    from nnctl.prediction import series

    if own:
        rows = series.SeriesRows(*own)
    elif paths:
        rows = series.series_in_files(model, paths, key, emit, most_steps)
    else:
        rows = series.series_in_python(model, x, emit)
    count, length, *_ = rows.rows.x.shape
    if most_steps and data.is_padded and count * length > most_steps:
        raise InputError(
            f"{count:,} series, each padded to the longest, pass the limit of {most_steps:,} steps; "
            "give the long ones apart"
        )
    return series.predict_series(model, rows, layer, emit, passes, stretches=stretches)
