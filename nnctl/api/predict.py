import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from nnctl.api.opening import OpenedModel, open_model
from nnctl.data.labels import Label
from nnctl.data.preprocessing import Threshold
from nnctl.data.readers.given import as_standard_input, given_for
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.settings import Csv, SplitName
from nnctl.errors import InputError
from nnctl.events import Listener, warn
from nnctl.file_settings import STANDARD_INPUT, paths_in
from nnctl.heads.base import Columns, Head
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array
from nnctl.prediction.inputs import as_paths, from_python
from nnctl.prediction.passes import ForwardPasses
from nnctl.prediction.predictor import with_rows
from nnctl.prediction.sources import RowSource, predicted_blocks
from nnctl.runs.checkpoint import save_checkpoint
from nnctl.runs.overwriting import check_output
from nnctl.system.files import atomically
from nnctl.wording import require_suffix, suggest

HDF5_SUFFIXES = (".h5", ".hdf5")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


class TrainedModel:
    """A checkpoint, loaded. It keeps its compiled code, can be pickled, and lets several threads take turns.

    Each method takes raw rows: an array with rows first, a data frame, a mapping of columns, a list of mappings, or
    the path of a file.
    """

    def __init__(
        self, checkpoint: str | Path, listener: Listener = warn, csv: Csv | None = None, *, device: str = "cpu"
    ) -> None:
        self._take(open_model(Path(checkpoint), listener, csv, device), listener)

    def _take(self, opened: OpenedModel, listener: Listener) -> None:
        self.path, stored, model = opened
        self._checkpoint = replace(stored, tensors=model.network.named(model.network.values))
        self._model = model
        self._head = model.head.for_python(model.reader_version)
        self._listener = listener
        self._passes = ForwardPasses(model)
        self._lock = threading.RLock()
        self.task: str = self._head.task
        self.classes: Sequence[Label] | None = self._head.labels
        self.detects_anomalies: bool = self._head.reconstructs
        self.threshold: Threshold | None = self._head.threshold

    def __getstate__(self) -> tuple[Any, ...]:
        return self.path, self._checkpoint, self._model.csv, self._model.device, self.threshold

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        path, checkpoint, csv, device, threshold = state
        self._take(OpenedModel(path, checkpoint, Model.restore(checkpoint, csv, device=device)), warn)
        self.threshold = threshold

    def save(self, path: str | Path) -> None:
        """Write it as a checkpoint."""
        save_checkpoint(self._checkpoint, Path(path))

    def _deciding(self, head: Head, layer: str | None, threshold: Threshold | None, interval: float | None) -> Model:
        if layer and (threshold is not None or interval is not None):
            raise InputError("a layer's outputs have no threshold and no interval; leave out one or the other")
        if layer:
            self._model.network.node(layer)
        return replace(self._model, head=head).deciding(self.threshold if threshold is None else threshold, interval)

    def _own_rows(self, split: SplitName | None) -> tuple[Rows, Samples] | None:
        if split is None:
            return None
        from nnctl.api.evaluate import own_rows

        if split not in (names := get_args(SplitName)):
            raise InputError(f"there is no split {split!r}; {suggest(split, names)}")
        return own_rows(self._model, self._checkpoint, split, self._listener)[1:]

    def _gathered(self, x: Any, prefix: str, threshold: Threshold | None = None) -> dict[str, Array]:
        model = self._deciding(self._head, None, threshold, None)
        with self._lock:
            return _joined(predicted_blocks(model, RowSource(x), self._passes, self._listener), prefix)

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
        source = RowSource(x, own=self._own_rows(split))
        with self._lock:
            blocks = predicted_blocks(model, source, self._passes, self._listener, layer, stretches=stretches)
            return next(blocks) if stretches else _joined(blocks)

    def predict(self, x: Any, *, threshold: Threshold | None = None) -> Array:
        """Labels, values in the targets' units, 0 or 1 for each of several labels, or reconstruction errors."""
        return self._head.answer(list(self._gathered(x, self._head.answer_prefix, threshold).values()))

    def evaluate(self, data: Any = None, **options: Any) -> dict[str, Any]:
        """The result of `nnctl eval`, whose options it takes.

        `data` is a file, a table with its targets, or a pair of inputs and targets. By default it is the run's own.
        """
        from nnctl.api.evaluate import evaluate

        return self._on_data(evaluate, data, options)

    def explain(self, data: Any = None, **options: Any) -> dict[str, Any]:
        """The result of `nnctl explain`, for `data` as `evaluate` takes it."""
        from nnctl.api.explain import explain

        return self._on_data(explain, data, options)

    def _on_data(self, command: Callable[..., dict[str, Any]], data: Any, options: dict[str, Any]) -> dict[str, Any]:
        given, paths = None, [] if data is None else as_paths(data)
        if data is not None and not paths:
            encoding = self._model.encoder.encoding
            given, paths = given_for(encoding.schema if encoding else None, data), [STANDARD_INPUT]
        opened = OpenedModel(self.path, self._checkpoint, self._deciding(self._model.head, None, None, None))
        with self._lock, as_standard_input(given):
            return command(opened, paths, listener=self._listener, **options)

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
        source = RowSource(None, data, key, keep, self._own_rows(split))
        return predicted_blocks(model, source, ForwardPasses(model), self._listener, layer, stretches=stretches)

    def answer_lines(
        self,
        data: Sequence[str],
        key: str | None,
        keep: Sequence[str],
        layer: str | None,
        *,
        threshold: Threshold | None = None,
        interval: float | None = None,
    ) -> Iterator[bytes]:
        """JSON Lines with one answer for each line of the files: a prediction, or an error object."""
        from nnctl.prediction.line_answers import answer_each_line

        model = self._deciding(self._model.head, layer, threshold, interval)
        return answer_each_line(model, data, key, keep, layer, self._listener)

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
    save_text(as_text(blocks, form or ("jsonl" if output.suffix.lower() in JSON_SUFFIXES else "csv")), output)


def save_text(pieces: Iterable[bytes], output: Path) -> None:
    with atomically(output) as partial, partial.open("wb") as file:
        file.writelines(pieces)
