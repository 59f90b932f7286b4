"""The `sweep` block of a config."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, Tag, model_validator

from nnctl.config.scores import SCORES, named_score
from nnctl.settings import BY_FORM, MAPPING, PLAIN, Count, Positive, Settings, Switch, Text, named

# Changing these would move rows between the splits, so that trials saw test rows or were scored on different ones.
FIXED_KEYS = (
    "sweep",
    "task",
    *(f"data.{key}" for key in ("path", "name", "y", "classes", "validation", "test", "split", "split_seed", "fold")),
)


class Range(Settings):
    """Whole numbers if both ends are."""

    min: int | float
    max: int | float
    log: Switch = Field(default=False, description="Spread the values evenly in their logarithm.")
    step: int | Positive | None = None

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min >= self.max or (self.step is not None and self.step <= 0):
            raise ValueError("min must be less than max, and step above 0")
        if self.log and (self.min <= 0 or self.step):
            raise ValueError("a logarithmic range needs a min above 0, and takes no step")
        return self

    @property
    def is_whole(self) -> bool:
        return all(isinstance(number, int) for number in (self.min, self.max, self.step or 1))


def _may_vary(key: str) -> str:
    if any(f"{fixed}.".startswith(f"{key}.") or key.startswith(f"{fixed}.") for fixed in FIXED_KEYS):
        raise ValueError(f"{key} cannot be swept: every trial must be scored on the same rows, and none on test rows")
    return key


Values = Annotated[Annotated[list[Any], Field(min_length=1), Tag(PLAIN)] | Annotated[Range, Tag(MAPPING)], BY_FORM]


class Sweep(Settings):
    """What `nnctl sweep` tries. `nnctl train` passes over it."""

    parameters: dict[Annotated[Text, AfterValidator(_may_vary)], Values] = Field(
        default={}, description="Choices or a range for each dotted key."
    )
    search: Annotated[Literal["grid", "random", "tpe"], named("grid", "random", "tpe")] | None = Field(
        default=None, description="Default: grid if there are only choices, and otherwise tpe."
    )
    trials: Count | None = Field(default=None, description="Default: the whole grid, or 20.")
    folds: Annotated[Count, Field(ge=2, le=100)] | None = Field(default=None, description="Cross-validate each trial.")
    metric: Annotated[Text, named_score(*SCORES)] | None = Field(
        default=None, description="Default: val_accuracy or val_rmse."
    )
    prune: Switch | None = Field(
        default=None, description="End trials that lag behind the median. Default: only for tpe."
    )

    @model_validator(mode="after")
    def _grid_has_steps(self) -> Self:
        for key, values in self.parameters.items():
            if (
                self.search == "grid"
                and isinstance(values, Range)
                and not (values.step or (values.is_whole and not values.log))
            ):
                raise ValueError(f"a grid needs a list of choices, or a step, for {key}")
        return self
