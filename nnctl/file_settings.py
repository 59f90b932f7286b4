"""Settings that point at files, and the one walk that changes them."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import Field, model_validator

from nnctl.errors import KeyPath
from nnctl.settings import Settings, Text, expecting, named

T = TypeVar("T")

DownloadName = Literal["mnist", "fashion-mnist"]
Paths = Annotated[Text | Annotated[list[Text], Field(min_length=1)], expecting("a path or a list of paths")]
Names = Annotated[Text | Annotated[list[Text], Field(min_length=1)], expecting("a name or a list of names")]
PATH_KEYS = ("path", "checkpoint", "weights")
STANDARD_INPUT = "-"


def listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


def one_or_list(names: Sequence[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else list(names)


class Source(Settings):
    """Where rows are: files, and the keys of their inputs and targets."""

    path: Paths | None = Field(default=None, description="Relative to the config. A list or a glob joins files.")
    x: Names | None = Field(default=None, description="An array's key, or a table's columns. Default: all the others.")
    y: Names | None = Field(default=None, description="An array's key, or a table's column or columns.")

    @property
    def paths(self) -> list[str]:
        return listed(self.path)


class Selection(Source):
    """Rows from files or from a download, perhaps of some classes only."""

    name: Annotated[DownloadName, named(*get_args(DownloadName))] | None = Field(
        default=None, description="A data set to download, in place of a path."
    )
    classes: Annotated[list[Text], Field(min_length=1)] | None = Field(
        default=None, description="Keep only the rows with these labels."
    )

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if self.path and self.name:
            raise ValueError("give either `path` or `name`, not both")
        return self


class PretrainedWeights(Settings):
    """Another run, or a layer of it, to take weights from."""

    checkpoint: Text = Field(description="A checkpoint or a run folder, relative to the config.")
    layer: Text | None = Field(default=None, description="Its name there, if that differs.")
    checksum: Text | None = Field(
        default=None, description="Of its weights. A run's own config has it, so that changed ones are refused."
    )


def changed(settings: T, change: Callable[[Any, KeyPath], Any], at: KeyPath = ()) -> T:
    """With `change` applied to every value at any depth, the innermost first. It is also given the value's key."""
    value: Any = settings
    if isinstance(value, Settings):
        value = value.replace(**{key: changed(item, change, (*at, key)) for key, item in value})
    elif isinstance(value, list):
        value = [changed(item, change, (*at, index)) for index, item in enumerate(value)]
    result: T = change(value, at)
    return result


def moved(settings: T, move: Callable[[str, KeyPath], str]) -> T:
    """With `move` applied to every path."""

    def change(value: object, at: KeyPath) -> object:
        is_named_so = any(key in PATH_KEYS for key in at[-2:])
        return move(value, at) if is_named_so and isinstance(value, str) and value != STANDARD_INPUT else value

    return changed(settings, change)


def paths_in(settings: object) -> list[str]:
    paths: list[str] = []

    def note(path: str, at: KeyPath) -> str:
        paths.append(path)
        return path

    moved(settings, note)
    return paths


def with_pretrained_weights(settings: T, change: Callable[[PretrainedWeights, KeyPath], PretrainedWeights]) -> T:
    return changed(settings, lambda value, at: change(value, at) if isinstance(value, PretrainedWeights) else value)
