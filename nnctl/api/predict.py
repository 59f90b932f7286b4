from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nnctl.config.experiment import DEVICES
from nnctl.data.labels import Label
from nnctl.data.settings import Csv
from nnctl.errors import InputError
from nnctl.events import Listener, warn
from nnctl.execution.executor import require_device
from nnctl.file_settings import paths_in
from nnctl.heads.base import Columns
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array
from nnctl.prediction.inputs import from_files, from_python
from nnctl.prediction.predictor import Predictor, with_rows
from nnctl.runs.checkpoint import open_checkpoint
from nnctl.runs.overwriting import check_output
from nnctl.system.files import atomically
from nnctl.wording import require_suffix, suggest

HDF5_SUFFIXES = (".h5", ".hdf5")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


class TrainedModel:
    """A checkpoint, loaded. Each method takes raw rows, in any of these forms:

    an array with rows first; a data frame, a mapping of columns or a list of mappings; or the path of a file.
    """

    def __init__(
        self, checkpoint: str | Path, listener: Listener = warn, csv: Csv | None = None, *, device: str = "cpu"
    ) -> None:
        if device not in DEVICES:
            raise InputError(f"there is no device {device!r}; {suggest(device, DEVICES)}")
        require_device(device, listener)
        self.path, stored = open_checkpoint(Path(checkpoint), listener)
        self._model = model = Model.restore(stored, csv, device=device)
        self._head = model.head.for_python(model.reader_version)
        self._listener = listener
        self.task: str = self._head.task
        self.classes: Sequence[Label] | None = self._head.labels
        self.detects_anomalies: bool = self._head.reconstructs
        self.threshold: float | None = stored.progress["anomaly_threshold"]

    def _gathered(self, x: Any, layer: str | None, prefix: str) -> dict[str, Array]:
        predictor = Predictor(replace(self._model, head=self._head), layer, self.threshold)
        blocks = [
            {name: column for name, column in block.items() if name.startswith(prefix)}
            for block in with_rows(predictor.run(from_python(self._model, x, self._listener)))
        ]
        if not blocks:
            raise InputError("the input has no rows")
        return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}

    def columns(self, x: Any, layer: str | None = None) -> dict[str, Array]:
        """All that `nnctl predict` gives, by column."""
        return self._gathered(x, layer, "")

    def predict(self, x: Any) -> Array:
        """Labels, values in the targets' units, 0 or 1 for each of several labels, or reconstruction errors."""
        return self._head.answer(list(self._gathered(x, None, self._head.answer_prefix).values()))

    def probabilities(self, x: Any) -> Array:
        """(rows, classes), in the order of `classes`."""
        if not self._head.predicts_labels:
            raise InputError(f"a model for {self.task} gives no probabilities")
        return np.stack(list(self._gathered(x, None, "p_").values()), axis=1)

    def features(self, x: Any, layer: str) -> Array:
        """(rows, values): a layer's outputs."""
        return self.columns(x, layer)[layer]

    def stream(self, data: Sequence[str], key: str | None, keep: Sequence[str], layer: str | None) -> Iterator[Columns]:
        """Columns for each block of the files' rows, as it is read."""
        inputs = from_files(self._model, data, key, keep, self._listener)
        return Predictor(self._model, layer, self.threshold).run(inputs)

    def check_output(self, output: Path, data: Sequence[str], *, force: bool) -> None:
        inputs = [str(self.path), *data, *paths_in(self._model.experiment)]
        check_output(output, inputs, force=force or output.suffix.lower() not in HDF5_SUFFIXES)
        require_suffix(output, ".csv", ".jsonl", ".h5", also=(*HDF5_SUFFIXES, *JSON_SUFFIXES, ".txt", ".out", ""))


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
