"""The `data` block of a config."""

from collections.abc import Callable
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, Tag, model_validator

from nnctl.settings import (
    BY_FORM,
    MAPPING,
    PLAIN,
    Count,
    Fraction,
    Natural,
    Positive,
    Settings,
    Switch,
    Text,
    expecting,
    named,
)

Task = Literal["classification", "multilabel", "regression", "autoencoder"]
SplitName = Literal["train", "validation", "test"]
Layout = Literal["channels_last", "channels_first"]
DownloadName = Literal["mnist", "fashion-mnist"]
HELD_OUT: tuple[SplitName, ...] = ("validation", "test")


class Scale(Settings):
    """Multiply every input by one number."""

    scale: Positive


Normalize = Annotated[
    Annotated[Literal["auto", "none", "standard", "minmax"], named("auto", "none", "standard", "minmax"), Tag(PLAIN)]
    | Annotated[Scale, Tag(MAPPING)],
    BY_FORM,
]
Paths = Annotated[Text | Annotated[list[Text], Field(min_length=1)], expecting("a path or a list of paths")]


class Source(Settings):
    """Where rows are: files, and the keys of their inputs and targets."""

    path: Paths | None = Field(
        default=None, description="Relative to the config. A list or a glob joins several files."
    )
    x: Text | None = None
    y: Text | None = None

    @property
    def paths(self) -> list[str]:
        return [self.path] if isinstance(self.path, str) else self.path or []

    def moved(self, move: Callable[[str], str]) -> Self:
        """With `move` applied to every path."""
        paths = [move(path) for path in self.paths]
        return self.replace(path=paths[0] if isinstance(self.path, str) else paths or None)


HeldOut = Annotated[Annotated[Fraction, Tag(PLAIN)] | Annotated[Source, Tag(MAPPING)], BY_FORM]


class Augment(Settings):
    """Random changes to each training image, afresh at every step."""

    flip: Switch = Field(default=False, description="Mirror half of them left to right.")
    shift: Natural = Field(default=0, description="Move them by up to so many pixels each way.")


class Data(Source):
    name: Annotated[DownloadName, named(*get_args(DownloadName))] | None = Field(
        default=None, description="A data set to download, in place of a path."
    )
    validation: HeldOut | None = Field(
        default=None, description="A share or a source. Default: the file's own, or 0.1."
    )
    test: HeldOut | None = Field(default=None, description="A share or a source. Default: the file's own, or none.")
    split_seed: Natural = 0
    normalize: Normalize = "auto"
    layout: Annotated[Layout, named(*get_args(Layout))] | None = Field(
        default=None, description="Default: channels_last."
    )
    shape: Annotated[list[Count], Field(min_length=1, max_length=3)] | None = Field(
        default=None, description="One row's shape as it is stored, for files that hold images flat."
    )
    augment: Augment | None = None

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.path is None) == (self.name is None):
            raise ValueError(f"give either `path`, or the `name` of a download: {', '.join(get_args(DownloadName))}")
        return self

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if sum(share for share in (self.validation, self.test) if isinstance(share, float)) >= 1:
            raise ValueError("the validation and test shares leave no rows to train on")
        return self

    def moved(self, move: Callable[[str], str]) -> Self:
        held_out = {name: getattr(self, name) for name in HELD_OUT}
        sources = {name: source.moved(move) for name, source in held_out.items() if isinstance(source, Source)}
        return super().moved(move).replace(**sources)
