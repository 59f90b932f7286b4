"""Windows of a series, or whole series, as (steps, channels). Each channel has one scale, from the training steps."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.preprocessing import SeriesInputs
from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.scaling import Scaling, Statistics
from nnctl.data.series.patterns import longest_usual_run, run_lengths
from nnctl.data.settings import Normalize
from nnctl.data.tables.encoding import Encoding
from nnctl.encoders.base import InputEncoder
from nnctl.encoders.table import FILL_ROUNDING
from nnctl.errors import InputError
from nnctl.ops.arrays import Array, Shape


def for_steps(encoding: Encoding) -> Encoding:
    """Series may trend, so nothing is clipped. A number is one channel, since its gaps are filled from its past."""
    codes = [replace(code, missing=0) if field.kind == "number" else code for field, code in encoding.columns]
    return replace(encoding, codes=codes, clips=False)


@dataclass(frozen=True, kw_only=True)
class SeriesEncoder(InputEncoder):
    series: SeriesInputs

    @classmethod
    def takes(cls, shape: Shape, encoding: Encoding | None) -> bool:
        """Only a config can tell."""
        return False

    @property
    def padded(self) -> bool:
        return self.series.padded

    @property
    def channel_count(self) -> int:
        return self.shape[1] - self.padded

    @property
    def channels(self) -> dict[str, slice]:
        """Those of each column."""
        if not self.encoding:
            return {str(index): slice(index, index + 1) for index in range(self.channel_count)}
        starts = self.encoding.starts
        return {each.name: slice(*starts[index : index + 2]) for index, each in enumerate(self.encoding.schema.inputs)}

    def check_inputs(self, x: LazyArray) -> None:
        if x.shape[2] != self.shape[1]:
            raise InputError(f"{x} has {x.shape[2] - self.padded} channels, but the model takes {self.channel_count}")

    def statistics(self, rows: Rows) -> Statistics:
        """`rows` are steps, except in pretraining."""
        return Statistics(lambda: (x for x, _ in rows.blocks()), rows.x.shape[1:], rows.x.dtype)

    def _restricted(self, scaling: Scaling) -> Scaling:
        """Flags stay as they are."""
        numbers = self.encoding.is_number if self.encoding else np.ones(self.channel_count, bool)
        return Scaling(np.where(numbers, scaling.offset, 0).tolist(), np.where(numbers, scaling.factor, 1).tolist())

    def _constant(self, inputs: Statistics, normalize: Normalize) -> Array:
        is_forecast = np.arange(self.channel_count) < self.series.forecast_columns
        return np.asarray(inputs.is_constant(FILL_ROUNDING) & ~is_forecast)

    def fit(self, inputs: Statistics, scaling: Scaling) -> Self:
        offset, factor = (np.resize(each, self.channel_count).tolist() for each in (scaling.offset, scaling.factor))
        encoder = super().fit(inputs, Scaling(offset, factor))
        return replace(encoder, scaling=Scaling([*offset, 0.0], [*factor, 1.0])) if self.padded else encoder

    def watching_for_frozen(self, steps: Samples, keep: Array | None) -> Self:
        """With how long each number may stand still, going by the steps that `keep` marks."""
        assert steps.timeline
        runs = run_lengths(steps.x, steps.timeline, keep)
        kinds = {each.name: each.kind for each in self.encoding.schema.inputs} if self.encoding else {}
        numbers = {name: own.start for name, own in self.channels.items() if kinds.get(name, "number") == "number"}
        limits = {name: limit for name, index in numbers.items() if (limit := longest_usual_run(runs[index]))}
        return replace(self, series=replace(self.series, longest_runs=limits))

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"series": self.series}
