"""The `data` block of a config."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import Field, Tag, model_validator

from nnctl.settings import BY_FORM, MAPPING, PLAIN, Fraction, Natural, Positive, Settings, Text, expecting, named

Task = Literal["classification", "multilabel", "regression", "autoencoder"]
SplitName = Literal["train", "validation", "test"]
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


class Data(Source):
    path: Paths = Field(description="Relative to the config. A list or a glob joins several files.")
    validation: HeldOut | None = Field(
        default=None, description="A share or a source. Default: the file's own, or 0.1."
    )
    test: HeldOut | None = Field(default=None, description="A share or a source. Default: the file's own, or none.")
    split_seed: Natural = 0
    normalize: Normalize = "auto"

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if sum(share for share in (self.validation, self.test) if isinstance(share, float)) >= 1:
            raise ValueError("the validation and test shares leave no rows to train on")
        return self

    def moved(self, move: Callable[[str], str]) -> Self:
        held_out = {name: getattr(self, name) for name in HELD_OUT}
        sources = {name: source.moved(move) for name, source in held_out.items() if isinstance(source, Source)}
        return super().moved(move).replace(**sources)
