"""The `data` block of a config."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, Tag, model_validator

from nnctl.origins import DownloadName, Selection, Source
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
    named,
)

Task = Literal["classification", "multilabel", "regression", "autoencoder"]
SplitName = Literal["train", "validation", "test"]
Layout = Literal["channels_last", "channels_first"]
HELD_OUT: tuple[SplitName, ...] = ("validation", "test")


class Scale(Settings):
    """Multiply every input by one number."""

    scale: Positive


Normalize = Annotated[
    Annotated[Literal["auto", "none", "standard", "minmax"], named("auto", "none", "standard", "minmax"), Tag(PLAIN)]
    | Annotated[Scale, Tag(MAPPING)],
    BY_FORM,
]
HeldOut = Annotated[Annotated[Fraction, Tag(PLAIN)] | Annotated[Source, Tag(MAPPING)], BY_FORM]


class Augment(Settings):
    """Random changes to each training image, afresh at every step."""

    flip: Switch = Field(default=False, description="Mirror half of them left to right.")
    shift: Natural = Field(default=0, description="Move them by up to so many pixels each way.")


class Data(Selection):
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
    def _has_an_origin(self) -> Self:
        if not (self.path or self.name):
            raise ValueError(f"give `path`, or the `name` of a download: {', '.join(get_args(DownloadName))}")
        return self

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if sum(share for share in (self.validation, self.test) if isinstance(share, float)) >= 1:
            raise ValueError("the validation and test shares leave no rows to train on")
        return self
