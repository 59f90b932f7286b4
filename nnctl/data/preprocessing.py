"""A fitted encoder and head, in the form that a checkpoint stores."""

from dataclasses import dataclass, field
from typing import Literal

from nnctl.data.conformal import ConformalScores
from nnctl.data.label_lists import LabelLists
from nnctl.data.labels import Label
from nnctl.data.outliers import InputRange
from nnctl.data.readers.base import READER_VERSION
from nnctl.data.readers.given import LabelType
from nnctl.data.scaling import Scaling
from nnctl.data.tables.encoding import Encoding
from nnctl.ops.arrays import Shape

Threshold = float | Literal["f1"]


@dataclass(frozen=True)
class SeriesInputs:
    padded: bool  # whether a row is a whole series, with a last channel that marks its real steps
    frequency: str | None = None  # of the steps of windows
    forecast_columns: int = 0  # the first channels
    longest_runs: dict[str, int] = field(default_factory=dict)  # of one value, past which a column is frozen
    is_relative: bool = False  # whether the network forecasts inside a reversible_norm


@dataclass(frozen=True)
class Preprocessing:
    task: str
    input_shape: Shape
    output_shape: Shape
    inputs: Scaling
    targets: Scaling
    classes: list[Label] | None
    encoding: Encoding | None = None
    stored_shape: Shape = ()
    reader_version: int = READER_VERSION
    boolean_targets: bool = False
    label_lists: LabelLists | None = None
    label_type: LabelType | None = None
    input_range: InputRange | None = None
    baseline: list[float] | None = None
    class_weights: list[float] | None = None
    threshold: Threshold | None = None
    f1_threshold: float | None = None
    conformal_scores: list[ConformalScores] | None = None
    series: SeriesInputs | None = None
    season: int | None = None
    step_errors: list[list[float]] | None = None
    heads: dict[str, "Preprocessing"] = field(default_factory=dict)  # of each of several targets, without inputs
