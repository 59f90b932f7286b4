"""One pass over a split, keeping its worst rows and an even sample of the rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.tables.text_encoding import texts_of
from nnctl.heads.metrics import or_ones
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array

WORST, SAMPLED = 16, 1500
MOST_PROBABILITIES = 1_000_000
LONGEST_QUOTE = 300  # characters


@dataclass(frozen=True)
class Review:
    worst: list[dict[str, Any]]
    errors: Array  # of the sampled rows; and their first input, prediction and target, in the data's own units
    inputs: Array
    predictions: Array
    targets: Array
    probabilities: Array  # of labels, for far more rows; and whether each came true
    outcomes: Array
    weights: Array


def texts_in_row(source: Samples, row: int) -> list[str]:
    """The start of each of its text cells."""
    texts = texts_of(source.schema.inputs, source.x[row : row + 1]) if source.schema else []
    return [cell[:LONGEST_QUOTE] + "…" * (len(cell) > LONGEST_QUOTE) for [cell] in texts]


class Reviewer:
    """Give `add` the micro-batches of the rows, in order."""

    def __init__(self, model: Model, rows: Rows) -> None:
        self._model = model
        self._count = rows.count
        self._numbers = rows.numbers()
        self._weights = or_ones(rows.kept_weights, rows.count)
        self._done = 0
        self._worst: list[tuple[float, dict[str, Any]]] = []
        self._samples: list[list[Array]] = []
        self._labels: list[tuple[Array, Array, Array]] = [(np.empty(0), np.empty(0, bool), np.empty(0))]

    def _evenly(self, most: int) -> slice:
        """This micro-batch's part of so many rows."""
        step = -(-self._count // max(most, 1))
        return slice(-self._done % step, None, step)

    def add(self, x: Array, outputs: Array, targets: Array) -> None:
        head, done = self._model.head, self._done
        errors = head.row_errors(outputs, targets)
        for row in np.argsort(-errors)[: min(WORST, np.count_nonzero(errors))]:
            facts = head.describe_mistake(outputs[row : row + 1], targets[row : row + 1], float(errors[row]))
            mistake = {"row": int(self._numbers[done + row]), "facts": facts, "x": x[row].copy()}
            self._worst.append((errors[row], mistake))
        self._worst = sorted(self._worst, key=lambda pair: -pair[0])[:WORST]
        some = self._evenly(SAMPLED)
        own_units = self._model.encoder.scaling.undo(x[some]), *map(head.scaling.undo, (outputs[some], targets[some]))
        self._samples.append([errors[some], *(values[:, 0].copy() for values in own_units)])
        if head.predicts_labels:
            some = self._evenly(MOST_PROBABILITIES // head.size)
            probabilities, outcomes = head.probabilities_and_outcomes(outputs[some], targets[some])
            weights = self._weights[done : done + len(x)][some].repeat(outcomes.shape[1])
            self._labels.append((probabilities.flatten(), outcomes.flatten(), weights))
        self._done += len(x)

    def review(self) -> Review:
        pooled = (np.concatenate(parts) for parts in zip(*self._labels, strict=True))
        return Review([mistake for _, mistake in self._worst], *np.concatenate(self._samples, axis=1), *pooled)
