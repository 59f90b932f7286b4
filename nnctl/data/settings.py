"""The `data` block of a config."""

from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, Tag, model_validator

from nnctl.data.frequency import Frequency
from nnctl.file_settings import DownloadName, Names, Selection, Source, listed
from nnctl.settings import (
    BY_FORM,
    MAPPING,
    PLAIN,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Settings,
    Switch,
    Text,
    expecting,
    named,
)

SplitName = Literal["train", "validation", "test"]
Layout = Literal["channels_last", "channels_first"]
HELD_OUT: tuple[SplitName, ...] = ("validation", "test")


LONGEST_SIDE = 4096
Side = Annotated[Count, Field(le=LONGEST_SIDE)]


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"there is no encoding {name!r}; usual ones are utf-8, utf-16 and cp1252") from None
    return name


def _tab_by_name(delimiter: object) -> object:
    return "\t" if delimiter in ("tab", r"\t") else delimiter


class Scale(Settings):
    """Multiply every input by one number."""

    scale: Positive


NormalizeName = Literal["auto", "none", "standard", "robust", "minmax"]
Normalize = Annotated[
    Annotated[NormalizeName, named(*get_args(NormalizeName)), Tag(PLAIN)] | Annotated[Scale, Tag(MAPPING)],
    BY_FORM,
]
HeldOut = Annotated[Annotated[Fraction, Tag(PLAIN)] | Annotated[Source, Tag(MAPPING)], BY_FORM]


class Augment(Settings):
    """Random changes to each training image, afresh at every step."""

    flip: Switch = Field(default=False, description="Mirror half of them left to right.")
    shift: Natural = Field(default=0, description="Move them by up to so many pixels each way.")
    crop: Annotated[Positive, Field(le=1)] = Field(
        default=1.0, description="Enlarge a random part of each, of at least this share of its area."
    )
    rotate: Annotated[NonNegative, Field(le=180)] = Field(
        default=0.0, description="Turn them by up to so many degrees each way."
    )
    brightness: Fraction = Field(default=0.0, description="Make them brighter or darker by up to this share.")
    contrast: Fraction = Field(default=0.0, description="Raise or lower their contrast by up to this share.")
    cutout: Fraction = Field(default=0.0, description="Blank a patch of each, of this share of its height and width.")

    @property
    def distorts(self) -> bool:
        """Whether it does more than flip and shift."""
        return self.crop < 1 or any((self.rotate, self.brightness, self.contrast, self.cutout))


class Csv(Settings):
    """How a table is written, for where nnctl cannot tell."""

    delimiter: Annotated[str, Field(pattern=r"^[\t !#-~]$"), BeforeValidator(_tab_by_name)] | None = Field(
        default=None, description='One character, or tab. " " is any run of spaces.'
    )
    decimal: Literal[".", ","] | None = Field(default=None, description="The decimal mark, which settles 2.500.")
    day_first: Switch | None = Field(default=None, description="Whether 01/02/2024 is the first of February.")
    header: Switch | None = Field(default=None, description="Whether the first row names the columns.")
    missing: Names | None = Field(default=None, description="Further cells that mean a gap, such as -9999.")
    encoding: Annotated[Text, AfterValidator(_known_encoding)] | None = Field(
        default=None, description="Any that Python knows, such as cp1250."
    )
    sheet: Text | None = Field(default=None, description="Which sheet of a workbook, or table of an HDF5 file.")


class ImageSettings(Settings):
    """What image files are brought to. By default all of it follows from the training images."""

    size: (
        Annotated[
            Side | Annotated[list[Side], Field(min_length=2, max_length=2)],
            expecting(f"a side of at most {LONGEST_SIDE:,}, or [height, width]"),
        ]
        | None
    ) = None
    mode: Annotated[Literal["grey", "rgb"], named("grey", "rgb")] | None = None
    depth: Annotated[Literal[8, "mixed", "full"], expecting("8, mixed or full")] | None = Field(
        default=None,
        description="8 is bytes; full is the values as stored; mixed is floats on the scale of bytes, 0 to 255.",
    )
    white: Positive | None = Field(
        default=None, description="The value in deeper images that stands for an 8-bit image's 255."
    )

    @property
    def height_and_width(self) -> list[int]:
        assert self.size
        return self.size if isinstance(self.size, list) else [self.size] * 2

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.height_and_width, 1 if self.mode == "grey" else 3

    @property
    def dtype(self) -> str:
        return "float32" if self.depth in ("mixed", "full") else "uint8"


class Fold(Settings):
    """Validate on one of several equal parts of the training rows, counting from 0."""

    index: Natural
    of: Annotated[Count, Field(ge=2)]

    @model_validator(mode="after")
    def _exists(self) -> Self:
        if self.index >= self.of:
            raise ValueError(f"{self.of} folds are numbered from 0 to {self.of - 1}")
        return self


def _known_frequency(text: str) -> str:
    return str(Frequency.parse(text))


class Window(Settings):
    """Consecutive steps of a series make one row."""

    length: Count = Field(description="The steps that the network sees.")
    horizon: Count | None = Field(default=None, description="The steps after them that a forecast predicts.")
    stride: Count = Field(default=1, description="The steps from one window to the next.")
    season: Count | None = Field(
        default=None, description="In steps, for the seasonal baseline. Default: from the calendar or the values."
    )
    frequency: Annotated[Text, AfterValidator(_known_frequency)] | None = Field(
        default=None, description="The time between steps, such as 15 minutes or 1 month. Default: the usual one."
    )
    gaps: Annotated[Literal["auto", "fill", "ignore"], named("auto", "fill", "ignore")] = Field(
        default="auto",
        description="For times that have no row: auto fills short gaps and lets no window cross long ones, "
        "fill fills all, and ignore takes the rows as consecutive.",
    )
    relative: Switch | None = Field(
        default=None,
        description="Put a forecast's layers inside a reversible_norm. Default: if the series' level wanders.",
    )

    @property
    def span(self) -> int:
        return self.length + (self.horizon or 0)

    @property
    def calendar_seasons(self) -> list[int]:
        """None hold where gaps are ignored."""
        return Frequency.parse(self.frequency).seasons if self.frequency and self.gaps != "ignore" else []

    @model_validator(mode="after")
    def _holds_a_season(self) -> Self:
        if self.season and self.season > self.length:
            raise ValueError(f"a window of {self.length} steps does not hold a season of {self.season}; lengthen it")
        return self


class Grouped(Settings):
    """Rows that share a value of this column, or of this array, stay in one split."""

    group: Text


Split = Annotated[
    Annotated[Literal["stratified", "tail"], named("stratified", "tail"), Tag(PLAIN)]
    | Annotated[Grouped, Tag(MAPPING)],
    BY_FORM,
]
ColumnKindName = Literal["number", "category", "boolean", "date", "text", "image", "ignore"]
ColumnKind = Annotated[ColumnKindName, named(*get_args(ColumnKindName))]


class Data(Selection):
    validation: HeldOut | None = Field(
        default=None, description="A share or a source. Default: the file's own, or 0.1."
    )
    test: HeldOut | None = Field(default=None, description="A share or a source. Default: the file's own, or none.")
    split: Split = Field(default="stratified", description="How shares are drawn: stratified, tail or {group: name}.")
    time: Names | None = Field(
        default=None,
        description="The column that orders rows. The latest are held out. Series may have several, as [year, month].",
    )
    series: Names | None = Field(
        default=None, description="The column, or columns, that tell series apart. Without a window, each is one row."
    )
    window: Window | None = None
    until: Text | None = Field(default=None, description="For series: leave out the rows from this time on.")
    weight: Text | None = Field(default=None, description="The column or array of row weights.")
    fold: Fold | None = None
    split_seed: Natural = 0
    normalize: Normalize = "auto"
    layout: Annotated[Layout, named(*get_args(Layout))] | None = Field(
        default=None, description="Default: channels_last."
    )
    shape: Annotated[list[Count], Field(min_length=1, max_length=3)] | None = Field(
        default=None, description="One row's shape as it is stored, for files that hold images flat."
    )
    augment: Augment | None = None
    columns: dict[Text, ColumnKind] | None = Field(default=None, description="Kinds for a table's columns, by name.")
    max_categories: Count = Field(default=50, description="A column's rarer categories share one input.")
    clip: Switch = Field(default=True, description="Hold a table's numbers near the range of the training rows.")
    csv: Csv | None = None
    image: ImageSettings | None = None

    @property
    def all_paths(self) -> list[str]:
        sources = [source for source in (self, self.validation, self.test) if isinstance(source, Source)]
        return [path for source in sources for path in source.paths]

    @property
    def table(self) -> Csv:
        return self.csv or Csv.model_construct()

    @property
    def is_series(self) -> bool:
        return bool(self.window or self.series)

    @property
    def is_padded(self) -> bool:
        """Whether each row is a whole series."""
        return bool(self.series and not self.window)

    @property
    def unit(self) -> str:
        """What the network's rows are called."""
        return "windows" if self.window else "series" if self.series else "rows"

    @property
    def forecasts(self) -> bool:
        return bool(self.window and self.window.horizon)

    @property
    def time_of_split(self) -> str | None:
        return self.first_time if self.split == "tail" or self.is_series else None

    @property
    def first_time(self) -> str | None:
        """The column of the times, or the first of several."""
        return next(iter(listed(self.time)), None)

    @property
    def finer_times(self) -> list[str]:
        return listed(self.time)[1:]

    @property
    def group(self) -> str | None:
        return self.split.group if isinstance(self.split, Grouped) else None

    @model_validator(mode="before")
    @classmethod
    def _splits_by_time(cls, keys: object) -> object:
        if isinstance(keys, dict) and (keys.get("window") or (keys.get("time") and not keys.get("series"))):
            return {"split": "tail"} | keys
        return keys

    @model_validator(mode="after")
    def _suits_series(self) -> Self:
        if self.window and self.split == "stratified" and not self.series:
            raise ValueError("windows overlap, so a random split would train on held-out steps; use `split: tail`")
        if self.is_series and (self.shape or self.layout == "channels_first"):
            raise ValueError("each row of a series is one step, so remove `shape` and `layout`")
        if self.is_padded and self.augment:
            raise ValueError("flips and shifts would move a series into its padding; remove `augment`")
        if self.until and not (self.is_series and self.time):
            raise ValueError("`until` is a time of a series, so it needs `time`, and `window` or `series`")
        if self.finer_times and not self.is_series:
            raise ValueError("only series take their time from several columns; name one, or add `window` or `series`")
        if both := set(listed(self.series)) & {*listed(self.time), *listed(self.y)}:
            raise ValueError(f"{both.pop()!r} tells the series apart, so it is neither their time nor a target")
        return self

    @model_validator(mode="after")
    def _has_an_origin(self) -> Self:
        if not (self.path or self.name):
            raise ValueError(f"give `path`, or the `name` of a download: {', '.join(get_args(DownloadName))}")
        return self

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.fold and not (isinstance(self.validation, float) and self.validation):
            raise ValueError("a fold takes the place of a validation share, so set validation to one too")
        if not self.fold and sum(share for share in (self.validation, self.test) if isinstance(share, float)) >= 1:
            raise ValueError("the validation and test shares leave no rows to train on")
        return self
