"""What the rows of a table held that the training rows did not."""

from collections.abc import Callable

from nnctl.data.lazy_arrays import Named
from nnctl.data.tables.encoder import Encoder, Findings
from nnctl.encoders.range_check import RangeCheck
from nnctl.events import Notice
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array


class InputFindings:
    """For a model that was trained on a table, or on an array."""

    def __init__(self, model: Model, name: str) -> None:
        self._name = name
        self._rows = 0
        self._range_check = RangeCheck(model.encoder)
        self._in_columns: Findings | None = None
        if encoding := model.encoder.encoding:
            self._in_columns = Findings(Encoder(encoding, encoding.schema, len(encoding.schema.inputs), name))

    def add(self, rows: Array, place: Callable[[int], str]) -> None:
        """`rows` are a table's raw ones, or an array's once they are arranged."""
        if self._in_columns:
            self._in_columns.add(rows, place)
        else:
            self._range_check.update(rows, Named(rows, self._name), self._rows)
        self._rows += len(rows)

    def notices(self) -> list[Notice]:
        if self._in_columns:
            return [Notice(f"{self._name}: {each}") for each in self._in_columns.notices()]
        return self._range_check.notices()
