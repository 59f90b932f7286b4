"""One pass over a split, keeping its worst rows and an even sample of the rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnctl.data.rows import Rows
from nnctl.data.samples import Samples
from nnctl.data.tables.text_encoding import texts_of
from nnctl.heads.metrics import or_ones
from nnctl.model.evaluation import evaluator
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


def review(model: Model, rows: Rows) -> Review:
    head = model.head
    step = -(-rows.count // SAMPLED)
    done = 0
    numbers = rows.numbers()
    worst: list[tuple[float, dict[str, Any]]] = []
    samples = []
    label_step = -(-rows.count * head.size // MOST_PROBABILITIES)
    labels = [(np.empty(0), np.empty(0, bool), np.empty(0))]
    weights = or_ones(rows.kept_weights, rows.count)
    with evaluator(model, rows) as scorer:
        for x, inferred, targets in scorer.outputs():
            outputs = inferred.predictions
            errors = head.row_errors(outputs, targets)
            for row in np.argsort(-errors)[: min(WORST, np.count_nonzero(errors))]:
                facts = head.describe_mistake(outputs[row : row + 1], targets[row : row + 1], float(errors[row]))
                worst.append((errors[row], {"row": int(numbers[done + row]), "facts": facts, "x": x[row].copy()}))
            worst = sorted(worst, key=lambda pair: -pair[0])[:WORST]
            some = slice(-done % step, None, step)
            own_units = (
                model.encoder.scaling.undo(x[some]),
                *map(head.scaling.undo, (outputs[some], targets[some])),
            )
            samples.append([errors[some], *(values[:, 0].copy() for values in own_units)])
            if head.predicts_labels:
                some = slice(-done % label_step, None, label_step)
                probabilities, outcomes = head.probabilities_and_outcomes(outputs[some], targets[some])
                own_weights = weights[done : done + len(x)][some].repeat(outcomes.shape[1])
                labels.append((probabilities.flatten(), outcomes.flatten(), own_weights))
            done += len(x)
    pooled = (np.concatenate(parts) for parts in zip(*labels, strict=True))
    return Review([mistake for _, mistake in worst], *np.concatenate(samples, axis=1), *pooled)
