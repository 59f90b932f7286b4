from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np

from nnctl.api.opening import open_model
from nnctl.data.labels import Label
from nnctl.data.preprocessing import Threshold
from nnctl.data.settings import Csv, SplitName
from nnctl.errors import InputError
from nnctl.events import Listener, warn
from nnctl.file_settings import paths_in
from nnctl.heads.base import Columns, Head
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array
from nnctl.prediction.inputs import from_files, from_python, from_rows
from nnctl.prediction.predictor import Predictor, with_rows
from nnctl.runs.overwriting import check_output
from nnctl.system.files import atomically
from nnctl.wording import require_suffix, suggest

if TYPE_CHECKING:
    from nnctl.api.evaluate import SelectedRows

HDF5_SUFFIXES = (".h5", ".hdf5")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


class _Given(NamedTuple):
    """Rows from Python, or else files, or else a split of the run's own data."""

    x: Any = None
    paths: Sequence[str] = ()
    key: str | None = None
    keep: Sequence[str] = ()
    split: SplitName | None = None


class TrainedModel:
    """A checkpoint, loaded. Each method takes raw rows, in any of these forms:

    an array with rows first; a data frame, a mapping of columns or a list of mappings; or the path of a file.
    """

    def __init__(
        self, checkpoint: str | Path, listener: Listener = warn, csv: Csv | None = None, *, device: str = "cpu"
    ) -> None:
        self.path, stored, model = open_model(Path(checkpoint), listener, csv, device)
        self._model = model
        self._head = model.head.for_python(model.reader_version)
        self._listener = listener
        self.task: str = self._head.task
        self.classes: Sequence[Label] | None = self._head.labels
        self.detects_anomalies: bool = self._head.reconstructs
        self.threshold: Threshold | None = self._head.threshold
        self._checkpoint = replace(stored, tensors={})

    def _deciding(self, head: Head, layer: str | None, threshold: Threshold | None, interval: float | None) -> Model:
        if layer and (threshold is not None or interval is not None):
            raise InputError("a layer's outputs have no threshold and no interval; leave out one or the other")
        if layer:
            self._model.network.node(layer)
        if (threshold := self.threshold if threshold is None else threshold) is not None:
            head = head.with_threshold(threshold)
        if interval is not None:
            head = head.with_interval(interval)
        return replace(self._model, head=head)

    def _own_rows(self, split: SplitName) -> "SelectedRows":
        from nnctl.api.evaluate import own_rows

        if split not in (names := get_args(SplitName)):
            raise InputError(f"there is no split {split!r}; {suggest(split, names)}")
        return own_rows(self._model, self._checkpoint, split, self._listener)

    def _blocks(self, model: Model, given: _Given, layer: str | None, *, stretches: bool = False) -> Iterator[Columns]:
        x, paths, key, keep, split = given
        data, emit = model.experiment.data, self._listener
        if stretches and (layer or not (model.reconstructs and data.window)):
            raise InputError("stretches are the anomalies that an autoencoder with a data.window finds; leave them out")
        if not data.is_series:
            predictor = Predictor(model, layer)
            if split:
                return predictor.run(from_rows(self._own_rows(split).rows, keep))
            return predictor.run(from_files(model, paths, key, keep, emit) if paths else from_python(model, x, emit))
        if keep:
            raise InputError("predictions for series come with their names and times, so join on those without --keep")
        from nnctl.prediction import series

        if split:
            rows = series.SeriesRows(*self._own_rows(split)[1:])
        else:
            rows = series.series_in_files(model, paths, key, emit) if paths else series.series_in_python(model, x, emit)
        return series.predict_series(model, rows, layer, emit, stretches=stretches)

    def _gathered(self, x: Any, prefix: str, threshold: Threshold | None = None) -> dict[str, Array]:
        return _joined(self._blocks(self._deciding(self._head, None, threshold, None), _Given(x), None), prefix)

    def columns(
        self,
        x: Any = None,
        layer: str | None = None,
        *,
        threshold: Threshold | None = None,
        interval: float | None = None,
        split: SplitName | None = None,
        stretches: bool = False,
    ) -> dict[str, Array]:
        """All that `nnctl predict` gives, by column: for `x`, or for a `split` of the run's own data."""
        if (x is None) == (split is None):
            raise InputError("give either rows or a split of the run's own data")
        model = self._deciding(self._head, layer, threshold, interval)
        blocks = self._blocks(model, _Given(x, split=split), layer, stretches=stretches)
        return next(blocks) if stretches else _joined(blocks)

    def predict(self, x: Any, *, threshold: Threshold | None = None) -> Array:
        """Labels, values in the targets' units, 0 or 1 for each of several labels, or reconstruction errors."""
        return self._head.answer(list(self._gathered(x, self._head.answer_prefix, threshold).values()))

    def explain(self, data: str | Path | None = None, **options: Any) -> dict[str, Any]:
        """The result of `nnctl explain`, for a file or for the run's own data. `options` are the command's."""
        from nnctl.api.explain import explain

        paths = [str(data)] if data else []
        model = self._model
        return explain(self.path, paths, listener=self._listener, csv=model.csv, device=model.device, **options)

    def probabilities(self, x: Any) -> Array:
        """(rows, classes), in the order of `classes`."""
        if not self._head.predicts_labels:
            raise InputError(
                f"a model for {self.task} gives no probabilities as one array; `columns` has all that it gives"
            )
        return np.stack(list(self._gathered(x, "p_").values()), axis=1)

    def features(self, x: Any, layer: str) -> Array:
        """(rows, values): a layer's outputs."""
        return self.columns(x, layer)[layer]

    def tokens(self, x: Any) -> Array:
        """(rows, length): the indices that the rows' text becomes, as an exported ONNX file takes them."""
        encoding = self._model.encoder.encoding
        if not (encoding and encoding.text):
            raise InputError("this model takes no text, so its rows have no tokens")
        blocks = from_python(self._model, x, self._listener)
        return np.concatenate([block.x[:, encoding.first_token :] for block in blocks]).astype(np.int64)

    def stream(
        self,
        data: Sequence[str],
        key: str | None,
        keep: Sequence[str],
        layer: str | None,
        *,
        threshold: Threshold | None = None,
        interval: float | None = None,
        split: SplitName | None = None,
        stretches: bool = False,
    ) -> Iterator[Columns]:
        """Columns for each block of the files' rows as it is read, or of a `split` of the run's own data."""
        model = self._deciding(self._model.head, layer, threshold, interval)
        return self._blocks(model, _Given(None, data, key, keep, split), layer, stretches=stretches)

    def check_output(self, output: Path, data: Sequence[str], *, force: bool) -> None:
        inputs = [str(self.path), *data, *paths_in(self._model.experiment)]
        check_output(output, inputs, force=force or output.suffix.lower() not in HDF5_SUFFIXES)
        require_suffix(output, ".csv", ".jsonl", ".h5", also=(*HDF5_SUFFIXES, *JSON_SUFFIXES, ".txt", ".out", ""))


def _joined(blocks: Iterable[Columns], prefix: str = "") -> dict[str, Array]:
    """The columns whose names begin with `prefix`."""
    kept = [{name: column for name, column in block.items() if name.startswith(prefix)} for block in with_rows(blocks)]
    if not kept:
        raise InputError("the input has no rows")
    return {name: np.concatenate([block[name] for block in kept]) for name in kept[0]}


def as_text(blocks: Iterable[Columns], form: str | None) -> Iterator[bytes]:
    from nnctl.prediction.writers import csv_text, jsonl_text

    return jsonl_text(blocks) if form == "jsonl" else csv_text(blocks)


def save(blocks: Iterable[Columns], output: Path, form: str | None, layer: str | None) -> None:
    """The format follows the name, unless `form` is given."""
    from nnctl.prediction.writers import write_hdf5

    if output.suffix.lower() in HDF5_SUFFIXES and not form:
        write_hdf5(blocks, output, layer)
        return
    with atomically(output) as partial, partial.open("wb") as file:
        file.writelines(as_text(blocks, form or ("jsonl" if output.suffix.lower() in JSON_SUFFIXES else "csv")))
