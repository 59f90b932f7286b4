"""Reading and writing configs. In memory, their paths are relative to the working folder."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnctl.config.document import MOST_BYTES, Document
from nnctl.config.experiment import Experiment
from nnctl.config.resolved import ResolvedExperiment
from nnctl.config.validation import validated
from nnctl.errors import InputError, KeyPath
from nnctl.file_settings import STANDARD_INPUT, moved
from nnctl.settings import check_plugin_names
from nnctl.system.files import relative_path

Config = str | Path | Mapping[str, Any]


def config_name(config: Config) -> str:
    return "python" if isinstance(config, Mapping) else "stdin" if str(config) == STANDARD_INPUT else Path(config).stem


def _plain(value: Any) -> Any:
    if hasattr(value, "columns") or getattr(value, "ndim", 0) > 1:
        raise InputError("a config names its data by a path; pass data in memory as nnctl.train(config, data=...)")
    return value.tolist() if hasattr(value, "tolist") else str(value)


def read_document(path: Config, overrides: Sequence[str] = ()) -> Document:
    if isinstance(path, Mapping):
        document = Document(json.dumps(path, default=_plain, ensure_ascii=False).encode(), "the config")
    elif str(path) == STANDARD_INPUT:
        document = Document(sys.stdin.buffer.read(MOST_BYTES + 1), "<stdin>")
    else:
        try:
            with Path(path).open("rb") as file:
                document = Document(file.read(MOST_BYTES + 1), str(path))
        except OSError as error:
            raise InputError(f"cannot read the config {path}: {error.strerror}") from None
    for assignment in overrides:
        document.override(assignment)
    return document


def validate(document: Document, folder: Path) -> Experiment:
    """The file's paths start from `folder`."""

    def anchor(path: str, at: KeyPath) -> str:
        from_command_line = any(at[: len(key)] == key for key in document.overridden)
        return _shortened((Path() if from_command_line else folder) / Path(path).expanduser())

    return moved(validated(Experiment, document), anchor)


def _shortened(path: Path) -> str:
    """Without `..`, where no symbolic link makes that another file."""
    short = os.path.normpath(path)
    return short if Path(short).resolve() == path.resolve() else str(path)


def load_config(path: Config, overrides: Sequence[str] = ()) -> tuple[Experiment, Document]:
    check_plugin_names()
    document = read_document(path, overrides)
    return validate(document, Path() if isinstance(path, Mapping) else Path(path).parent), document


def portable(experiment: Experiment, folder: Path) -> dict[str, Any]:
    """The config as plain values, with its paths relative to `folder`."""

    def from_folder(path: str, at: KeyPath) -> str:
        return relative_path(Path(path).parent.resolve() / Path(path).name, folder.resolve())

    return moved(experiment, from_folder).model_dump(exclude_none=True)


def from_portable(values: dict[str, Any], folder: Path) -> ResolvedExperiment:
    return moved(ResolvedExperiment.model_validate(values), lambda path, at: _shortened(folder / path))
