"""Settings that point at files, and the one walk that moves their paths."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import Field, model_validator

from nnctl.errors import KeyPath
from nnctl.settings import Settings, Text, expecting, named

T = TypeVar("T")

DownloadName = Literal["mnist", "fashion-mnist"]
Paths = Annotated[Text | Annotated[list[Text], Field(min_length=1)], expecting("a path or a list of paths")]
Names = Annotated[Text | Annotated[list[Text], Field(min_length=1)], expecting("a name or a list of names")]
PATH_KEYS = ("path", "checkpoint")
STANDARD_INPUT = "-"


def listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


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


class Borrowed(Settings):
    """A layer of another run, to take weights from."""

    checkpoint: Text = Field(description="A checkpoint or a run folder, relative to the config.")
    layer: Text | None = Field(default=None, description="Its name there, if that differs.")


def moved(settings: T, move: Callable[[str, KeyPath], str], at: KeyPath = ()) -> T:
    """With `move` applied to every path at any depth. It is also given the path's key."""
    value: Any = settings
    if isinstance(value, Settings):
        value = value.replace(**{key: moved(item, move, (*at, key)) for key, item in value})
    elif isinstance(value, list):
        value = [moved(item, move, (*at, index)) for index, item in enumerate(value)]
    elif isinstance(value, str) and value != STANDARD_INPUT and any(key in PATH_KEYS for key in at[-2:]):
        value = move(value, at)
    result: T = value
    return result
